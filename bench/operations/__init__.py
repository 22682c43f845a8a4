"""The latency of every operation through every interface, at several database sizes."""

import json
import shutil
from collections.abc import Iterator, Sequence
from math import isnan
from pathlib import Path

import numpy as np

import bitsieve
from bench.data.synthetic import SyntheticGenerator
from bench.databases import prepare_temporary_path
from bench.measure import format_target_status, print_table
from bench.operations.interfaces import INTERFACES, time_command
from bench.operations.jobs import Job, create_metadata, create_operations, format_row_id

ROW_COUNTS = (1_000, 100_000, 1_000_000)
DIMS = (128, 1_536)
# The allowed growth beyond `Operation.expected_growth`: a larger database has more CPU cache
# misses, which alone can double a latency.
CACHE_MISS_FACTOR = 2

# Maps an operation's name to its expected growth and its seconds per item in each interface.
OperationTimes = dict[str, tuple[int, list[float]]]


def import_rows(path: Path, row_count: int, dim: int) -> float:
    """Creates the database `path` with `bitsieve import`, and returns the command's seconds."""
    vectors, table = path.with_name("base.npy"), path.with_name("base.jsonl")
    file = np.lib.format.open_memmap(vectors, "w+", np.float32, (row_count, dim))
    generator = SyntheticGenerator(dim)
    for start in range(0, row_count, 10_000):
        file[start : start + 10_000] = generator.generate_rows(
            start, min(10_000, row_count - start)
        )
    file.flush()
    with table.open("w") as output:
        for row in range(row_count):
            print(
                json.dumps(
                    {"id": format_row_id(row), "document": Job.document} | create_metadata(row)
                ),
                file=output,
            )
    elapsed_s = time_command("import", path, vectors, "--table", table)
    vectors.unlink()
    return elapsed_s


def measure_operations(row_count: int, dim: int) -> OperationTimes:
    directory = prepare_temporary_path("operations")
    directory.mkdir()
    path = directory / "rows.db"
    nan = float("nan")
    times: OperationTimes = {
        "Import, per row": (1, [nan, nan, nan, import_rows(path, row_count, dim) / row_count])
    }
    with bitsieve.open(path) as db:  # Choose a range search threshold that about 20 rows satisfy.
        results = db.search_batch(SyntheticGenerator(dim).generate_queries(50), 20)
        threshold = float(np.median([hits.scores[-1] for hits in results]))
    operations_by_interface = [
        create_operations(row_count, dim, interface_index, threshold, directory)
        for interface_index in range(len(INTERFACES))
    ]
    for equivalent_operations in zip(*operations_by_interface, strict=True):
        item_times = []
        for interface, operation in zip(INTERFACES.values(), equivalent_operations, strict=True):
            (directory / "backup").mkdir()
            item_times.append(interface(path, operation.job) / operation.item_count)
            shutil.rmtree(directory / "backup")
        times[equivalent_operations[0].name] = (
            equivalent_operations[0].expected_growth,
            item_times,
        )
    shutil.rmtree(directory)
    return times


def format_microseconds(duration_s: float) -> str:
    """Returns `duration_s` in microseconds to two significant digits, or "" for NaN."""
    return "" if isnan(duration_s) else f"{float(f'{duration_s * 1e6:.2g}'):,.10g}"


def format_table_rows(times_by_size: dict[int, OperationTimes]) -> Iterator[list[object]]:
    for name, (expected_growth, _) in next(iter(times_by_size.values())).items():
        cells = [
            " / ".join(format_microseconds(duration_s) or "-" for duration_s in times[name][1])
            for times in times_by_size.values()
        ]
        growth_cell = ""
        if ROW_COUNTS[1] in times_by_size and ROW_COUNTS[2] in times_by_size:
            ratio = np.nanmedian(
                np.divide(
                    times_by_size[ROW_COUNTS[2]][name][1], times_by_size[ROW_COUNTS[1]][name][1]
                )
            )
            max_ratio = expected_growth * CACHE_MISS_FACTOR
            status = format_target_status(ratio <= max_ratio)
            growth_cell = f"{ratio:.1f}x (at most {max_ratio}x: {status})"
        yield [name, *cells, growth_cell]


def run_benchmark(selection: Sequence[str]) -> None:
    """`selection` may contain values of `ROW_COUNTS` and `DIMS`."""
    numbers = set(map(int, selection))
    sizes = [size for size in ROW_COUNTS if size in numbers] or ROW_COUNTS
    for dim in [dim for dim in DIMS if dim in numbers] or DIMS:
        times_by_size = {row_count: measure_operations(row_count, dim) for row_count in sizes}
        title = f"{dim:,} dimensions; µs for {' / '.join(INTERFACES)}"
        print_table(
            [title, *(f"{row_count:,} rows" for row_count in sizes), "Growth"],
            format_table_rows(times_by_size),
        )
