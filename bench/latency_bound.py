"""Query latency versus its memory-access lower bound: cache lines read times cost per line."""

import subprocess
from collections.abc import Sequence
from math import ceil

import numpy as np

import bitsieve
from bench.data.datasets import load_dataset
from bench.databases import copy_database, get_cached_database, measure_recall
from bench.engines.base import K
from bench.measure import NATIVE_BINARY_DIRECTORY, measure_interleaved, print_table
from bench.sweep import EF_VALUES

DATASET_NAMES = ("mpnet", "fashion-mnist", "minilm", "pooled-tokens-1m")
CACHE_LINE_BYTES = 64
# Sizes from docs/file-format.md: the factors and the link list that follow a node's sign bits, and
# the header that precedes a row's int8 values.
FACTOR_BYTES, LINK_LIST_BYTES, HEADER_BYTES = 8, 88, 32


def estimate_read_cost(row_count: float, row_bytes: int, array_bytes: int) -> tuple[float, float]:
    """Returns the cache lines and nanoseconds needed to read `row_count` random rows.

    Each row has `row_bytes` bytes and is part of an array of `array_bytes` bytes.
    """
    lines_per_row = ceil(row_bytes / CACHE_LINE_BYTES)
    ns_per_line = subprocess.check_output(
        [NATIVE_BINARY_DIRECTORY / "bitsieve_line_cost", str(array_bytes), str(lines_per_row)]
    )
    return row_count * lines_per_row, row_count * lines_per_row * float(ns_per_line)


def measure_dataset(name: str) -> list[object]:
    dataset = load_dataset(name)
    row_count, dim = dataset.base.shape
    padded_dim = 128 * ceil(dim / 128)
    with bitsieve.open(copy_database(get_cached_database(dataset), "latency-bound")) as db:
        ef = next(ef for ef in EF_VALUES if ef >= K and measure_recall(db, dataset, ef=ef) >= 0.95)
        stats = [db.search(query, ef=ef).stats for query in dataset.queries]
        elapsed_s = measure_interleaved(
            {"": lambda query: db.search(query, ef=ef).ids}, dataset.queries
        )[""].mean()
    code_reads, rescore_reads, original_reads = (
        float(np.mean([query_stats[stage]["rows"] for query_stats in stats]))
        for stage in ("codes", "rescore", "originals")
    )
    graph_bytes = row_count * (padded_dim // 8 + FACTOR_BYTES + LINK_LIST_BYTES)
    line_count, lower_bound_ns = np.sum(
        [
            estimate_read_cost(code_reads, padded_dim // 8 + FACTOR_BYTES, graph_bytes),
            # Each expanded node needs one more cache line for the rest of its link list.
            estimate_read_cost(ef, CACHE_LINE_BYTES, graph_bytes),
            estimate_read_cost(rescore_reads, HEADER_BYTES + padded_dim, row_count * padded_dim),
            estimate_read_cost(original_reads, 4 * dim, row_count * 4 * dim),
        ],
        axis=0,
    )
    return [
        name,
        f"{code_reads:,.0f} / {rescore_reads:.0f} / {original_reads:.0f}",
        f"{line_count:,.0f}",
        f"{lower_bound_ns / line_count:.1f}",
        f"{lower_bound_ns / 1e3:.1f}",
        f"{elapsed_s * 1e6:.1f}",
        f"{elapsed_s * 1e9 / lower_bound_ns:.1f}x",
    ]


def run_benchmark(selection: Sequence[str]) -> None:
    header = [
        "Data set",
        "Rows read: 1-bit / int8 / fp32",
        "Cache lines",
        "ns/line",
        "Lower bound, µs",
        "Latency, µs",
    ]
    print_table([*header, "Ratio"], map(measure_dataset, selection or DATASET_NAMES))
