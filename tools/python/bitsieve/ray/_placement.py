"""Assigns shards to nodes. Each node stores its shards under the same path, on its own disk.

The shard directories are the only record of placement. A marker file next to them identifies
their database. It is written last, so an incomplete database never opens.

A node is identified by its node resource: a Ray custom resource that persists across restarts.
"""

import json
import os
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import bitsieve
from bitsieve._errors import (
    Corruption,
    InvalidArgument,
    IoError,
    NotFound,
    UnsupportedVersion,
    add_error_prefix,
)
from bitsieve.ray._files import replace_file, restrict_permissions, sync_path

MARKER_FILE_NAME = "shards.json"
FORMAT_VERSION = 1
MAX_SHARDS = 1024
_NODE_NAME_PREFIX = "bitsieve:"


class DirectoryListing(NamedTuple):
    """The contents of a database directory on one node."""

    names: list[str]
    marker: bytes | None
    # The machine's boot id, and the directory's device and inode numbers. It is equal for nodes
    # that share a machine and see the same directory.
    identity: tuple[str, int, int]


def get_shard_directory(path: Path, shard: int) -> Path:
    return path / f"shard-{shard:04}"


def live_homes() -> dict[str, str]:
    """Returns the node id for the node resource of each live node.

    The resource is the node's own `bitsieve:NAME`, or else the `node:ADDRESS` that Ray gives it.
    """
    return {node_resource: node_ids[-1] for node_resource, node_ids in _group_live_nodes().items()}


def _group_live_nodes() -> dict[str, list[str]]:
    """Returns the node ids for each node resource. Only unnamed nodes can share a resource."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    node_counts = Counter(name for node in nodes for name in node["Resources"])
    node_ids = defaultdict(list)
    for node in nodes:
        names = sorted(name for name in node["Resources"] if name.startswith(_NODE_NAME_PREFIX))
        unique_names = [name for name in names if node_counts[name] == 1]
        if names and not unique_names:
            addresses = [n["NodeManagerAddress"] for n in nodes if names[0] in n["Resources"]]
            raise InvalidArgument(
                f"the nodes at {' and '.join(addresses)} share the resource {names[0]}; "
                f"give each node its own {_NODE_NAME_PREFIX}NAME"
            )
        resource = unique_names[0] if names else f"node:{node['NodeManagerAddress']}"
        node_ids[resource].append(node["NodeID"])
    return dict(sorted(node_ids.items()))


def assign_nodes(shard_count: int) -> list[str]:
    """Returns a node resource for each new shard: round robin over named nodes, else CPU nodes."""
    check_count(shard_count, "shards", 1, MAX_SHARDS)
    node_ids = live_homes()
    cpu_node_ids = {node["NodeID"] for node in ray.nodes() if node["Resources"].get("CPU")}
    candidates = (
        [node_resource for node_resource in node_ids if node_resource.startswith(_NODE_NAME_PREFIX)]
        or [node_resource for node_resource, node in node_ids.items() if node in cpu_node_ids]
        or list(node_ids)
    )
    return [candidates[shard % len(candidates)] for shard in range(shard_count)]


def check_count(value: object, name: str, minimum: int, maximum: int) -> None:
    if type(value) is not int or not minimum <= value <= maximum:
        raise InvalidArgument(
            f"{name} must be an integer from {minimum} to {maximum}, got {value!r}"
        )


def _run_on_nodes(
    function: Callable[..., Any], jobs: Iterable[tuple[str, tuple[Any, ...]]]
) -> list[Any]:
    """Calls `function` once for each job, which is a node resource and the arguments."""
    nodes = live_homes()
    node_jobs = []
    for node_resource, arguments in jobs:
        if node_resource not in nodes:
            raise IoError(f"{node_resource} is not in the cluster")
        node_jobs.append((node_resource, nodes[node_resource], arguments))
    return _run_on_node_ids(function, node_jobs)


def _run_on_node_ids(
    function: Callable[..., Any], jobs: Iterable[tuple[str, str, tuple[Any, ...]]]
) -> list[Any]:
    """Calls `function` for each job: a node resource (for errors), a node id and arguments."""
    task = ray.remote(function)
    pending_replies = []
    for node_resource, node_id, arguments in jobs:
        affinity = NodeAffinitySchedulingStrategy(node_id, soft=False)
        call = task.options(num_cpus=0, max_retries=0, scheduling_strategy=affinity)
        pending_replies.append((node_resource, call.remote(*arguments)))
    ray.wait([reply for _, reply in pending_replies], num_returns=len(pending_replies))
    results = []
    for node_resource, reply in pending_replies:
        try:
            results.append(ray.get(reply))
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, bitsieve.Error):
                raise add_error_prefix(cause, f"on {node_resource}") from None
            error_type = type(cause) if isinstance(cause, TypeError) else IoError
            raise error_type(f"on {node_resource}: {cause}") from None
    return results


def _list_directory(path: Path) -> DirectoryListing | None:
    names = os.listdir(path) if path.exists() else []
    names = [name for name in names if name != "lost+found" and not name.startswith(".")]
    if not names:
        return None
    marker = (path / MARKER_FILE_NAME).read_bytes() if MARKER_FILE_NAME in names else None
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
    return DirectoryListing(names, marker, (boot_id, path.stat().st_dev, path.stat().st_ino))


def list_node_directories(path: Path) -> dict[str, DirectoryListing]:
    """Returns the listing of `path` for each node on which it is not empty."""
    groups = _group_live_nodes()
    jobs = [
        (node_resource, node_id, (path,))
        for node_resource in groups
        for node_id in groups[node_resource]
    ]
    listings: dict[str, DirectoryListing | None] = {}
    for (node_resource, _, _), listing in zip(
        jobs, _run_on_node_ids(_list_directory, jobs), strict=True
    ):
        other = listings.setdefault(node_resource, listing)
        if (other and other.identity) != (listing and listing.identity):
            raise InvalidArgument(
                f"several nodes have the resource {node_resource} but different directories "
                f"at {path}; give each node its own {_NODE_NAME_PREFIX}NAME"
            )
    return {node_resource: listing for node_resource, listing in listings.items() if listing}


def _count_shards(path: Path, listings: dict[str, DirectoryListing]) -> int:
    markers = {
        listing.marker: node_resource
        for node_resource, listing in listings.items()
        if listing.marker
    }
    if not markers:
        raise InvalidArgument(
            f"{path} on {', '.join(listings)} has no {MARKER_FILE_NAME}: it is not a sharded "
            "database, or its creation, backup or resharding did not finish"
        )
    if len(markers) > 1:
        raise Corruption(
            f"{path / MARKER_FILE_NAME} differs between {' and '.join(markers.values())}"
        )
    [(text, node_resource)] = markers.items()
    try:
        marker = json.loads(text)
        if marker["format"] > FORMAT_VERSION:
            raise UnsupportedVersion(f"{path / MARKER_FILE_NAME} was written by a newer Bitsieve")
        check_count(marker["shards"], "shards", 1, MAX_SHARDS)
        check_count(marker.get("next_id", 0), "next_id", 0, 2**63)
    except (ValueError, KeyError, TypeError) as error:
        raise Corruption(
            f"{path / MARKER_FILE_NAME} on {node_resource} is corrupt: {error}"
        ) from None
    return int(marker["shards"])


def locate_shards(path: Path, listings: dict[str, DirectoryListing]) -> list[str]:
    """Returns the node resource of each shard of an existing database."""
    shard_count = _count_shards(path, listings)
    if any(
        get_shard_directory(path, shard_count).name in listing.names
        for listing in listings.values()
    ):
        raise Corruption(
            f"{path / MARKER_FILE_NAME} is corrupt: there are more than {shard_count} shards"
        )
    node_resources = []
    for shard in range(shard_count):
        directory = get_shard_directory(path, shard)
        owner_nodes = [
            node_resource
            for node_resource, listing in listings.items()
            if directory.name in listing.names
        ]
        if not owner_nodes:
            raise NotFound(f"shard {shard} is missing: no node in the cluster has {directory}")
        if len({listings[node_resource].identity for node_resource in owner_nodes}) > 1:
            raise Corruption(
                f"{' and '.join(owner_nodes)} each have a {directory}: remove the stale one"
            )
        node_resources.append(owner_nodes[shard % len(owner_nodes)])
    return node_resources


def create_root_directories(path: Path, node_resources: list[str], permission_mask: int) -> None:
    """Creates the directory of a new database on each node. `path` must be unused."""
    if listings := list_node_directories(path):
        raise InvalidArgument(f"{path} already exists on {', '.join(listings)}, and is not empty")
    _run_on_nodes(
        _create_directory,
        [(node_resource, (path, permission_mask)) for node_resource in set(node_resources)],
    )


def _create_directory(path: Path, permission_mask: int) -> None:
    path.mkdir(mode=permission_mask, exist_ok=True)
    restrict_permissions(path, permission_mask)
    sync_path(path.parent)


def create_shards(
    path: Path, node_resources: list[str], settings: dict[str, Any], permission_mask: int = 0o777
) -> None:
    """Creates empty shards. No other code does, so a lost shard is never recreated empty."""
    create_root_directories(path, node_resources, permission_mask)
    jobs = [
        (node_resource, (get_shard_directory(path, shard), settings, permission_mask))
        for shard, node_resource in enumerate(node_resources)
    ]
    _run_on_nodes(_create_shard, jobs)


def _create_shard(directory: Path, settings: dict[str, Any], permission_mask: int) -> None:
    bitsieve.open(directory, **settings).close()
    for path in (directory, *directory.iterdir()):
        restrict_permissions(path, permission_mask)


def write_markers(path: Path, node_resources: list[str], next_id: int = 0) -> None:
    """Marks the database complete. `insert_rows` allocates no id below `next_id`."""
    marker = json.dumps(
        {
            "format": FORMAT_VERSION,
            "database": uuid.uuid4().hex,
            "shards": len(node_resources),
            "next_id": next_id,
        }
    )
    _run_on_nodes(
        replace_file,
        [
            (node_resource, (path / MARKER_FILE_NAME, marker))
            for node_resource in set(node_resources)
        ],
    )
