"""Opening, creating and repairing a database."""

import os
from contextlib import suppress
from typing import Literal

from bitsieve import _core
from bitsieve._convert import PathLike, as_path
from bitsieve._database import Database
from bitsieve._embedder_verification import Agreement
from bitsieve._errors import InvalidArgument, NotFound
from bitsieve._extras import MissingExtra
from bitsieve._model_binding import CONFIRMED, EmbedderCandidate, get_required_agreement
from bitsieve._model_loading import is_model_directory, select_model_name
from bitsieve._models import Embedder, EmbedderLike
from bitsieve._progress import ProgressCallback, ProgressReporter
from bitsieve._results import Report, parse_report
from bitsieve._sizing import Metric, Originals, Rescore


def open(
    path: PathLike,
    dim: int | None = None,
    metric: Metric | None = None,
    readonly: bool = False,
    durability: Literal["full", "process"] = "full",
    rescore: Rescore | None = None,
    originals: Originals | None = None,
    index_dim: int | None = None,
    model: str | None = None,
    threads: int | None = None,
    *,
    degree: int | None = None,
    write_buffer_bytes: int | None = None,
    rescore_memory: Literal["disk", "ram"] | int = "disk",
    result_cache_bytes: int = 0,
    embedder: EmbedderLike | None = None,
    verify_embedder: bool = True,
    remove_if_unused: bool = False,
) -> Database:
    """Opens the database in the directory `path`, or creates it if `dim` is given.

    `dim`, `metric` (cosine), `rescore` (int8), `originals` (fp32), `index_dim`, `model` and
    `degree` are stored in the database: an omitted setting takes the stored value, and a
    conflicting one is an error. One handle at a time may write; any number may be `readonly`. With
    `durability="process"`, writes survive a killed process but not a power failure.

    `rescore_memory` is "disk" to read the rescore vectors from disk, "ram" to load them all, or a
    budget in bytes for the most frequently read rows. `result_cache_bytes` is the size of a cache
    of search results, which every write clears.

    `embedder` is used by `add_texts` and `search_text`: a sentence-transformers model, its name, or
    a callable from a list of texts to their vectors. It defaults to the database's `model`. For a
    new database, its dimension, name and declared similarity are the defaults of `dim`, `model` and
    `metric`. The first text call verifies it against stored documents, unless `model` or
    `verify_embedder=False` confirms that it is the database's model.

    With `remove_if_unused=True`, closing removes a database that this call created and that was
    never written.
    """
    encoded_path = as_path(path)
    wrapped_embedder = None if embedder is None else Embedder(embedder)
    is_confirmed = model is not None or not verify_embedder
    if isinstance(model, str) and is_model_directory(model):
        model = select_model_name(model, (_find_settings(encoded_path) or {}).get("model"))
    if wrapped_embedder is not None and not readonly and _find_settings(encoded_path) is None:
        dim = len(wrapped_embedder.embed_query("dimensions")) if dim is None else dim
        model = wrapped_embedder.name if model is None else model
        with suppress(MissingExtra):
            metric = wrapped_embedder.get_declared_metric() if metric is None else metric
        is_confirmed = True
    settings = {
        "dim": dim,
        "metric": metric,
        "readonly": readonly,
        "durability": durability,
        "rescore": rescore,
        "originals": originals,
        "index_dim": index_dim,
        "model": model,
        "threads": threads,
        "degree": degree,
        "write_buffer_bytes": write_buffer_bytes,
        "rescore_memory": rescore_memory,
        "result_cache_bytes": result_cache_bytes,
        "remove_if_unused": remove_if_unused,
    }
    core = _core.open(encoded_path, settings)
    try:
        stored_settings = parse_report(core.get_settings())
        required_agreement = (
            CONFIRMED
            if is_confirmed
            else _get_required_agreement(wrapped_embedder, stored_settings)
        )
    except BaseException:
        core.close()
        raise
    return Database(
        core,
        os.fsdecode(encoded_path),
        EmbedderCandidate(wrapped_embedder, required_agreement, stored_settings),
    )


def _get_required_agreement(embedder: Embedder | None, settings: Report) -> Agreement:
    """Raises `InvalidArgument` if the name of `embedder` contradicts the database's `model`."""
    stored_name = settings["model"]
    if embedder is None or embedder.name is None or stored_name is None:
        return get_required_agreement(settings)
    if select_model_name(embedder.name, stored_name) != stored_name:
        raise InvalidArgument(
            f"the database's model is {stored_name!r}, but embedder is {embedder.name!r}; "
            f"if they are the same, also pass model={stored_name!r}"
        )
    if not is_model_directory(embedder.name):
        return CONFIRMED
    is_same_path = os.path.abspath(stored_name) == embedder.name
    return Agreement.UNKNOWN if is_same_path else Agreement.REPRODUCED


def read_settings(path: PathLike) -> Report:
    """Returns what `Database.get_settings` returns, without opening or locking the database.

    It reads only the manifest, so `id_kind` and `next_id` are those of the last checkpoint.
    Raises `NotFound` if there is no database at `path`.
    """
    return parse_report(_core.read_settings(as_path(path)))


def _find_settings(path: bytes) -> Report | None:
    """Returns None if there is no database at `path`."""
    try:
        return read_settings(path)
    except NotFound:
        return None


def repair(source: PathLike, destination: PathLike, *, progress: ProgressCallback = None) -> Report:
    """Copies every readable row of a corrupt database into a new one. `source` is only read.

    Returns `rows_saved`, `lost_ids`, and `problems`, which has one message for each error found.
    """
    with ProgressReporter(progress) as reporter:
        return parse_report(_core.repair(as_path(source), as_path(destination), reporter))
