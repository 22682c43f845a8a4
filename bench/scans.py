"""Exact search and the 1-bit scan versus Faiss IndexFlat, and duplicate detection."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import faiss
import numpy as np

import bitsieve
from bench.build import build_index
from bench.data.datasets import DataSet, load_dataset, split_selection
from bench.data.truth import exact_neighbours
from bench.databases import get_cached_database, measure_recall
from bench.engines.bitsieve_adapter import Bitsieve
from bench.measure import (
    SearchFunction,
    format_target_status,
    measure_interleaved,
    measure_seconds,
    print_table,
)

TableRow = list[object]
DUPLICATE_THRESHOLDS = {"minilm": (0.95, 0.85), "pooled-tokens-1m": (0.9,)}


def build_flat_index(dataset: DataSet) -> faiss.Index:
    faiss.omp_set_num_threads(1)
    index = (faiss.IndexFlatL2 if dataset.metric == "l2" else faiss.IndexFlatIP)(
        dataset.base.shape[1]
    )
    index.add(dataset.base)
    return index


def format_speedup_row(label: str, bitsieve_s: float, faiss_s: float, min_ratio: float) -> TableRow:
    ratio = faiss_s / bitsieve_s
    return [
        label,
        f"{bitsieve_s * 1e6:,.0f}",
        f"{faiss_s * 1e6:,.0f}",
        f"{ratio:.1f}x",
        f"{min_ratio}x: {format_target_status(ratio >= min_ratio)}",
    ]


def measure_exact_search(name: str) -> Iterator[TableRow]:
    dataset = load_dataset(name)
    index = build_flat_index(dataset)
    with bitsieve.open(get_cached_database(dataset), readonly=True) as db:
        assert measure_recall(db, dataset, exact=True) == 1
        times = measure_interleaved(
            {
                "bitsieve": partial(db.search, exact=True),
                "faiss": lambda query: index.search(query[None], 10),
            },
            dataset.queries[:30],
        )
        yield format_speedup_row(
            f"Exact, {name}", times["bitsieve"].mean(), times["faiss"].mean(), 1
        )
        batch_searches: dict[str, SearchFunction] = {
            "bitsieve": partial(db.search_batch, exact=True, threads=1),
            "faiss": lambda query: index.search(query, 10),
        }
        times = measure_interleaved(batch_searches, [dataset.queries], 2)
        yield format_speedup_row(
            f"Exact, {name}, batch of 1,000",
            times["bitsieve"][0] / len(dataset.queries),
            times["faiss"][0] / len(dataset.queries),
            1,
        )


def measure_code_scan(name: str, reuse: bool) -> TableRow:
    """Measures the 1-bit scan on the first 100,000 rows of the data set `name`.

    The rows are mapped to 1,024 dimensions by an orthonormal projection, which preserves angles.
    """
    dataset = load_dataset(name)
    gaussian = np.random.default_rng(0).standard_normal((1024, dataset.base.shape[1]))
    projection = np.linalg.qr(gaussian)[0].T.astype(np.float32)
    base, queries = dataset.base[:100_000] @ projection, dataset.queries[:200] @ projection
    dataset = replace(
        dataset,
        name=f"{dataset.name}-1024",
        base=base,
        queries=queries,
        ground_truth=exact_neighbours(base, queries, dataset.metric, 10),
    )
    build_index(Bitsieve, dataset, reuse)
    index = build_flat_index(dataset)
    with bitsieve.open(get_cached_database(dataset), readonly=True) as db:
        kernels = db.stats()["kernels"]
        measured_recall = measure_recall(db, dataset, scan=True, recall=0.95)
        times = measure_interleaved(
            {
                "bitsieve": partial(db.search, scan=True, recall=0.95),
                "faiss": lambda query: index.search(query[None], 10),
            },
            queries[:50],
        )
    return format_speedup_row(
        f"1-bit scan, {name}, {len(base):,} x 1,024, {kernels}, recall {measured_recall:.3f}",
        times["bitsieve"].mean(),
        times["faiss"].mean(),
        25,
    )


def measure_duplicates(name: str, thresholds: tuple[float, ...]) -> Iterator[TableRow]:
    """Yields the pair recall and run time of `duplicates` at each of `thresholds`.

    The ground truth is every pair that includes one of 3,000 sampled rows, found by brute force.
    """
    dataset = load_dataset(name)
    build_s = build_index(Bitsieve, dataset, reuse=True)["build_s"]
    sample = np.random.default_rng(0).choice(len(dataset.base), 3000, replace=False)
    pair_batches = []
    for sample_batch in np.array_split(sample, 15):
        scores = dataset.base[sample_batch] @ dataset.base.T
        left, right = np.nonzero(scores >= min(thresholds))
        pair_batches.append(np.stack([sample_batch[left], right, scores[left, right]], axis=1))
    pairs = np.concatenate(pair_batches)
    with bitsieve.open(get_cached_database(dataset), readonly=True) as db:
        for threshold in thresholds:
            groups: list[list[int | str]] = []
            elapsed_s = measure_seconds(lambda: groups.extend(db.duplicates(threshold)))  # noqa: B023
            group_ids = np.arange(len(dataset.base))
            for group in groups:
                group_ids[np.array(group)] = group[0]
            true_pairs = pairs[
                (pairs[:, 0] != pairs[:, 1]) & (pairs[:, 2] >= threshold), :2
            ].astype(int)
            pair_recall = (group_ids[true_pairs[:, 0]] == group_ids[true_pairs[:, 1]]).mean()
            yield [
                name,
                threshold,
                len(true_pairs),
                f"{pair_recall:.2%}",
                f"{elapsed_s:.1f}",
                f"{elapsed_s / build_s:.0%}",
                format_target_status(pair_recall >= 0.99 and elapsed_s < build_s),
            ]


def run_benchmark(selection: Sequence[str], reuse: bool) -> None:
    """`selection` may contain `exact`, `codes`, `duplicates` and data set names."""
    all_parts = ["exact", "codes", "duplicates"]
    parts, names = split_selection(selection, all_parts)
    parts = parts or all_parts

    def measure_searches() -> Iterator[TableRow]:
        if "exact" in parts:
            for name in names or ("minilm", "mpnet", "fashion-mnist"):
                yield from measure_exact_search(name)
        if "codes" in parts:
            for name in names or ("pooled-tokens-1m",):
                yield measure_code_scan(name, reuse)

    if "exact" in parts or "codes" in parts:
        print_table(
            ["Search, one thread", "Bitsieve, µs/query", "Faiss IndexFlat", "Speedup", "Target"],
            measure_searches(),
        )
    if "duplicates" not in parts:
        return
    header = [
        "Data set",
        "Threshold",
        "Sampled true pairs",
        "Pair recall",
        "Time, s",
        "Relative to build time",
        "Target: 99% recall, faster than the build",
    ]
    print_table(
        header,
        (
            row
            for name in names or DUPLICATE_THRESHOLDS
            for row in measure_duplicates(name, DUPLICATE_THRESHOLDS.get(name, (0.9,)))
        ),
    )
