"""The recall that `recall=` achieves on held-out queries, and its cost versus a tuned `ef`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

import bitsieve
from bench.build import build_index
from bench.data import datasets, edge_cases
from bench.data.datasets import DataSet
from bench.data.truth import exact_neighbours
from bench.databases import copy_database, get_cached_database, measure_recall
from bench.engines.bitsieve_adapter import Bitsieve
from bench.measure import format_target_status, measure_interleaved, measure_seconds, print_table
from tools.datasets.corpus import read_wordnet_senses
from tools.datasets.embed import MINILM, embed_with_onnx

TARGET_RECALLS = (0.9, 0.98, 0.995)
K_VALUES = (1, 10, 100)
MAX_EF = 4096
TIMED_QUERY_COUNT = 200
RECALL_TOLERANCE = 0.01
MIN_RELATIVE_THROUGHPUT = 0.75
MAX_CALIBRATION_OVERHEAD = 0.1


def measure_targets(db: bitsieve.Database, dataset: DataSet, k: int) -> Iterator[str]:
    """Yields one table cell for each of `TARGET_RECALLS`.

    A cell has the measured recall, and the throughput relative to the smallest `ef` that reaches
    the target. The throughput is omitted if no `ef` up to `MAX_EF` reaches it.
    """
    if k == 100:
        dataset = replace(
            dataset, queries=dataset.queries[:300], ground_truth=dataset.ground_truth[:300]
        )
    ef_values = sorted({int(k * 1.15**step) for step in range(70) if k * 1.15**step <= MAX_EF})
    measure_recall_at_index = cache(
        lambda index: measure_recall(db, dataset, k, ef=ef_values[index])
    )
    index = 0
    for target in TARGET_RECALLS:
        while index + 4 < len(ef_values) and measure_recall_at_index(index + 4) < target:
            index += 4
        while index < len(ef_values) and measure_recall_at_index(index) < target:
            index += 1
        measured_recall = measure_recall(db, dataset, k, recall=target)
        cell = (
            f"{measured_recall:.3f}"
            if measured_recall >= target - RECALL_TOLERANCE
            else f"**{measured_recall:.3f}**"
        )
        if index < len(ef_values):
            searches = {
                "recall_target": partial(db.search, k=k, recall=target),
                "tuned_ef": partial(db.search, k=k, ef=ef_values[index]),
            }
            times = measure_interleaved(searches, dataset.queries[:TIMED_QUERY_COUNT])
            relative_throughput = times["tuned_ef"].sum() / times["recall_target"].sum()
            cell += (
                f", {relative_throughput:.0%}"
                if relative_throughput >= MIN_RELATIVE_THROUGHPUT
                else f", **{relative_throughput:.0%}**"
            )
        yield cell


def measure_dataset(dataset: DataSet, reuse: bool) -> Iterator[list[object]]:
    build_s = build_index(Bitsieve, dataset, reuse)["build_s"]
    with bitsieve.open(copy_database(get_cached_database(dataset), "calibrated")) as db:
        calibration_s = measure_seconds(lambda: db.tune([]))
        cells = [cell for k in K_VALUES for cell in measure_targets(db, dataset, k)]
    overhead = calibration_s / (build_s - calibration_s)
    status = format_target_status(overhead <= MAX_CALIBRATION_OVERHEAD)
    yield [dataset.name, *cells, f"{overhead:.0%}: {status}"]


def measure_tuning() -> Iterator[list[object]]:
    """Yields the recall of short questions on the minilm passages, before and after `tune`."""
    nouns = sorted(
        {sense.word for sense in read_wordnet_senses() if sense.part_of_speech == "noun"}
    )
    sampled_nouns = np.random.default_rng(0).choice(nouns, 2000, replace=False)
    questions = embed_with_onnx(MINILM, [f"what is {noun}?" for noun in sampled_nouns])
    dataset = datasets.load_dataset("minilm")
    dataset = replace(
        dataset,
        queries=questions[1000:],
        ground_truth=exact_neighbours(dataset.base, questions[1000:], dataset.metric, 10),
    )
    with bitsieve.open(copy_database(get_cached_database(dataset), "tuned")) as db:
        yield [
            "Before `tune`",
            *(f"{measure_recall(db, dataset, recall=target):.3f}" for target in TARGET_RECALLS),
        ]
        db.tune(questions[:1000])
        yield [
            "After `tune` on 1,000 other questions",
            *(f"{measure_recall(db, dataset, recall=target):.3f}" for target in TARGET_RECALLS),
        ]


def run_benchmark(selection: Sequence[str], reuse: bool) -> None:
    def measure_datasets() -> Iterator[list[object]]:
        for name in selection or [*datasets.GENERATORS, *edge_cases.GENERATORS]:
            yield from measure_dataset(
                datasets.load_dataset(name)
                if name in datasets.GENERATORS
                else edge_cases.generate_dataset(name),
                reuse,
            )

    print(
        f"Targets: recall at most {RECALL_TOLERANCE} below the requested value, at least "
        f"{MIN_RELATIVE_THROUGHPUT:.0%} of the throughput of the smallest sufficient ef, and "
        f"calibration adding at most {MAX_CALIBRATION_OVERHEAD:.0%} to a build. "
        "A bold figure misses its target."
    )
    header = [f"k={k}, {target}" for k in K_VALUES for target in TARGET_RECALLS]
    print_table(["Data set", *header, "Calibration overhead"], measure_datasets())
    if not selection:
        print_table(["Recall target", *map(str, TARGET_RECALLS)], measure_tuning())
