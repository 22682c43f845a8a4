"""Filtered versus unfiltered search on pooled-tokens-1m, at the same recall target."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

import bitsieve
from bench.data.datasets import load_dataset
from bench.data.truth import Matrix, recall
from bench.databases import measure_build_seconds, prepare_temporary_path
from bench.measure import format_target_status, measure_interleaved, print_table
from tools.datasets.cache import get_cache_directory

QUERY_COUNT = 200
TOPIC_COUNT = 100


def fit_topic_centroids(base: Matrix) -> Matrix:
    """Returns `TOPIC_COUNT` centroids, fitted by spherical k-means to the first 50,000 rows."""
    sample = np.array(base[:50_000])
    centroids = sample[:TOPIC_COUNT].copy()
    for _ in range(10):
        nearest = (sample @ centroids.T).argmax(axis=1)
        for topic in np.unique(nearest):
            mean = sample[nearest == topic].mean(axis=0)
            centroids[topic] = mean / np.linalg.norm(mean)
    return centroids


def run_benchmark(reuse: bool) -> None:
    dataset = load_dataset("pooled-tokens-1m")
    dataset = replace(dataset, queries=dataset.queries[:QUERY_COUNT])
    row_count = len(dataset.base)
    centroids = fit_topic_centroids(dataset.base)
    topic_ids = (dataset.base @ centroids.T).argmax(axis=1)
    timestamps = np.random.default_rng(0).permutation(row_count)  # Unique per row.
    path = get_cache_directory("indexes", "bitsieve") / "labelled.db"
    if not (reuse and path.exists()):
        temporary_path = prepare_temporary_path("labelled")
        metadata = [
            {"time": timestamp, "topic": topic_id}
            for timestamp, topic_id in zip(timestamps.tolist(), topic_ids.tolist(), strict=True)
        ]
        measure_build_seconds(temporary_path, dataset.base, metadata=metadata)
        if path.exists():
            path.rename(prepare_temporary_path("outdated"))
        temporary_path.rename(path)
    db = bitsieve.open(path, readonly=True)
    scores = dataset.queries @ dataset.base.T
    nearest_topics = np.argsort(-dataset.queries @ centroids.T, axis=1)

    def measure_filter(
        name: str,
        create_filter: Callable[[int], Any],
        compute_mask: Callable[[int], npt.NDArray[np.bool_]],
    ) -> list[object]:
        """Returns the table row for one kind of filter.

        Both callbacks take a query index. `create_filter` returns the `where` argument, and
        `compute_mask` returns which rows match it.
        """
        masks = [compute_mask(i) for i in range(QUERY_COUNT)]
        filters = [create_filter(i) for i in range(QUERY_COUNT)]
        ground_truth = np.array(
            [
                np.argpartition(np.where(mask, -query_scores, np.inf), 10)[:10]
                for mask, query_scores in zip(masks, scores, strict=True)
            ]
        )
        results = [db.search(query, where=filters[i]) for i, query in enumerate(dataset.queries)]
        measured_recall = recall([hits.ids for hits in results], ground_truth)
        searches = {
            "filtered": lambda i: db.search(dataset.queries[i], where=filters[i]),
            "unfiltered": lambda i: db.search(dataset.queries[i]),
        }
        times = measure_interleaved(searches, np.arange(QUERY_COUNT), 2)
        ratio = times["filtered"].sum() / times["unfiltered"].sum()
        graph_search_fraction = np.mean([hits.stats["plan"] == "walk" for hits in results])
        return [
            name,
            f"{np.mean([mask.mean() for mask in masks]):.2%}",
            f"{graph_search_fraction:.0%}",
            f"{measured_recall:.3f}",
            f"{times['filtered'].mean() * 1e6:,.0f}",
            f"{ratio:.2f}x",
            format_target_status(measured_recall >= 0.97 and ratio <= 10),
        ]

    def measure_range_filter(limit: int) -> list[object]:
        return measure_filter(
            "Range on a unique field",
            lambda _: {"time": {"$lt": limit}},
            lambda _: timestamps < limit,
        )

    def measure_topic_exclusion(excluded_count: int) -> list[object]:
        return measure_filter(
            f"Excludes the query's nearest {excluded_count} of {TOPIC_COUNT} topics",
            lambda i: {"topic": {"$nin": nearest_topics[i, :excluded_count].tolist()}},
            lambda i: ~np.isin(topic_ids, nearest_topics[i, :excluded_count]),
        )

    def measure_rows() -> Iterator[list[object]]:
        yield from (
            measure_range_filter(int(row_count * selectivity))
            for selectivity in (0.0001, 0.001, 0.01, 0.1, 0.3, 0.5, 0.9, 0.99)
        )
        yield from map(measure_topic_exclusion, (1, 10, 50, 90, 99))

    print_table(
        [
            "Filter",
            "Selectivity",
            "Graph searches",
            "Recall@10",
            "Latency, µs",
            "Relative to unfiltered",
            "Target: recall at least 0.97, latency at most 10x",
        ],
        measure_rows(),
    )
