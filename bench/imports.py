"""The throughput of `bitsieve import` for each input format, relative to .npy."""

import csv
import json
import shutil
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench.data.datasets import load_dataset
from bench.data.truth import Matrix
from bench.measure import format_target_status, print_table
from tools.datasets.cache import get_cache_directory

COMMAND = Path(sys.executable).with_name("bitsieve")
MIN_RELATIVE_THROUGHPUT = 0.7


def write_fvecs(file: Path, rows: Matrix) -> None:
    dims = np.full((len(rows), 1), rows.shape[1], np.int32)
    np.hstack([dims, rows.view(np.int32)]).tofile(file)


def write_fbin(file: Path, rows: Matrix) -> None:
    file.write_bytes(struct.pack("<II", *rows.shape) + rows.tobytes())


def write_json_lines(file: Path, rows: Matrix) -> None:
    """Writes each value as `json.dumps` formats a float64, with up to 17 digits."""
    with file.open("w") as output:
        for id_, row in enumerate(rows):
            print(json.dumps({"id": id_, "vector": row.tolist()}), file=output)


def format_pgvector(row: Matrix) -> str:
    return "[" + ",".join(map(str, row)) + "]"


def write_table(format_vector: Callable[[Matrix], str], file: Path, rows: Matrix) -> None:
    with file.open("w", newline="") as output:
        writer = csv.writer(output, delimiter="\t" if file.suffix == ".tsv" else ",")
        writer.writerow(["id", "embedding"])
        writer.writerows((id_, format_vector(row)) for id_, row in enumerate(rows))


def write_wide_table(file: Path, rows: Matrix) -> None:
    np.savetxt(
        file, rows, "%.8g", ",", header=",".join(map(str, range(rows.shape[1]))), comments=""
    )


WRITERS: dict[str, Callable[[Path, Matrix], None]] = {
    "base.npy": np.save,
    "base.fvecs": write_fvecs,
    "base.fbin": write_fbin,
    "python.jsonl": write_json_lines,
    "pgvector.csv": partial(write_table, format_pgvector),
    "pgvector.tsv": partial(write_table, format_pgvector),
    "pandas-lists.csv": partial(write_table, lambda row: str(row.tolist())),
    "pandas-columns.csv": write_wide_table,
}


def prepare_input_files(dataset_name: str, row_count: int) -> list[Path]:
    """Returns one input file per entry of `WRITERS`, writing those that are not cached."""
    directory = get_cache_directory("imports", f"{dataset_name}-{row_count}")
    for file_name, write in WRITERS.items():
        if not (directory / file_name).exists():
            temporary_path = directory / f"partial-{file_name}"
            write(temporary_path, np.array(load_dataset(dataset_name).base[:row_count]))
            temporary_path.rename(directory / file_name)
    return [directory / file_name for file_name in WRITERS]


def measure_import_seconds(file: Path) -> float:
    """Returns the wall time of one `bitsieve import` process that creates a new database."""
    database = get_cache_directory("scratch") / "imported"
    shutil.rmtree(database, ignore_errors=True)
    start = time.perf_counter()
    subprocess.run([COMMAND, "import", database, file], check=True, stdout=subprocess.DEVNULL)
    elapsed_s = time.perf_counter() - start
    shutil.rmtree(database)
    return elapsed_s


def measure_formats(files: list[Path], row_count: int, round_count: int) -> Iterator[list[object]]:
    """Yields one table row per file. The first file is the baseline.

    The formats are interleaved so that system noise affects all of them, and each one's fastest
    round is reported.
    """
    times = np.min(
        [[measure_import_seconds(file) for file in files] for _ in range(round_count)], axis=0
    )
    for file, elapsed_s in zip(files, times, strict=True):
        relative_throughput = times[0] / elapsed_s
        is_met = relative_throughput >= MIN_RELATIVE_THROUGHPUT
        yield [
            file.name,
            f"{file.stat().st_size / 1e6:,.0f}",
            f"{row_count / elapsed_s:,.0f}",
            f"{relative_throughput:.0%}",
            f"at least {MIN_RELATIVE_THROUGHPUT:.0%}: {format_target_status(is_met)}",
        ]


def run_benchmark(
    dataset_name: str = "pooled-tokens-1m", row_count: int = 100_000, round_count: int = 3
) -> None:
    files = prepare_input_files(dataset_name, row_count)
    header = [
        f"{row_count:,} rows of {dataset_name}",
        "MB",
        "Rows/s",
        "Relative to .npy",
        "Target",
    ]
    print_table(header, measure_formats(files, row_count, round_count))
