"""Timing, memory and reporting, shared by the benchmarks."""

import multiprocessing
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

SearchFunction = Callable[[Any], Any]
Key = TypeVar("Key")
Result = TypeVar("Result")

NATIVE_BINARY_DIRECTORY = Path(__file__).parents[1] / "build/pip/bench/native"
SPAWN_CONTEXT = multiprocessing.get_context("spawn")


def measure_seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_latencies(search: SearchFunction, queries: Iterable[Any]) -> npt.NDArray[np.float64]:
    """Runs `queries` sequentially, and returns the latency of each in seconds."""
    clock = time.perf_counter
    timestamps = [clock()]
    for query in queries:
        search(query)
        timestamps.append(clock())
    return np.diff(timestamps)


def run_timed_queries(search: SearchFunction, queries: Iterable[Any]) -> tuple[list[Any], Any]:
    """Runs `queries` sequentially, and returns their results and their latencies in seconds."""
    results: list[Any] = []
    return results, measure_latencies(lambda query: results.append(search(query)), queries)


def wait_until_idle() -> float:
    """Waits until this process uses under 5% of a core for 0.5 s. Returns the seconds of work."""
    interval_s, idle_duration_s = 0.05, 0.5
    start = last_busy_time = time.perf_counter()
    while time.perf_counter() - last_busy_time < idle_duration_s:
        cpu_start = time.process_time()
        time.sleep(interval_s)
        if time.process_time() - cpu_start > 0.05 * interval_s:
            last_busy_time = time.perf_counter()
    return last_busy_time - start


def measure_interleaved(
    searches: Mapping[Key, SearchFunction], queries: Iterable[Any], round_count: int = 3
) -> dict[Key, Any]:
    """Returns the per-query latencies, in seconds, of each search function's fastest round.

    Every round runs all of `searches`, so that system noise affects them equally.
    """
    rounds = [
        {key: measure_latencies(search, queries) for key, search in searches.items()}
        for _ in range(round_count)
    ]
    return {
        key: min((round_latencies[key] for round_latencies in rounds), key=np.sum)
        for key in searches
    }


def read_resident_bytes() -> int:
    """Returns this process's anonymous memory plus the proportional set size of its graph files.

    Other mapped files, such as the vectors read for rescoring, are excluded: they are page cache,
    which the kernel can reclaim.
    """
    total_bytes = 0
    for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text()):
        field = "Pss" if "/graph-" in mapping.partition("\n")[0] else "Anonymous"
        total_bytes += 1024 * int(re.findall(rf"\n{field}: +(\d+)", mapping)[0])
    return total_bytes


@contextmanager
def limit_memory(limit_bytes: int) -> Iterator[None]:
    """Limits new allocations of this process, including page cache, to `limit_bytes`.

    The process runs in a temporary cgroup until the context exits.
    """
    cgroups = dict(line.split(":")[1:3] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" not in cgroups:
        raise RuntimeError("this benchmark requires root and the cgroup v1 memory controller")
    parent = Path("/sys/fs/cgroup/memory" + cgroups["memory"])
    cgroup = parent / f"bitsieve-{os.getpid()}"
    cgroup.mkdir()
    try:
        (cgroup / "memory.limit_in_bytes").write_text(str(limit_bytes))
        (cgroup / "cgroup.procs").write_text("0")
        yield
    finally:
        (parent / "cgroup.procs").write_text("0")
        cgroup.rmdir()


def evict_from_page_cache(directory: Path) -> None:
    for file in filter(Path.is_file, directory.rglob("*")):
        with file.open() as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, SPAWN_CONTEXT) as pool:
        return pool.submit(function, *arguments).result()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table, flushing each row as soon as `rows` yields it."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def format_target_status(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def format_ratio_row(
    label: str, value: float, reference: float, unit: str, max_ratio: float
) -> list[object]:
    """Returns a table row that checks `value / reference` against the target `max_ratio`."""
    ratio = value / reference
    return [
        label,
        f"{value:,.4g} {unit}",
        f"{reference:,.4g} {unit}",
        f"{ratio:.2f}x",
        f"at most {max_ratio:.3g}x: {format_target_status(ratio <= max_ratio)}",
    ]
