"""NDCG@10 of each storage setting, relative to exact fp32 search.

The task is to retrieve a WordNet definition, given one of its example sentences.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

import bitsieve
from bench.data.truth import Ids, Matrix, exact_neighbours
from bench.databases import copy_database, measure_build_seconds, prepare_temporary_path
from bench.measure import format_target_status, print_table
from tools.datasets.cache import get_cache_directory
from tools.datasets.corpus import read_wordnet_senses
from tools.datasets.embed import MINILM, embed_with_onnx

ROW_COUNT = 20_000
QUERY_COUNT = 3_000
BASELINE_OVERSAMPLING = 4
SETTINGS: list[dict[str, Any]] = [
    {"rescore": "int2", "originals": "fp16"},
    {"index_dim": 128},
    {"originals": "none"},
    {"originals": "none", "rescore": "int4"},
    {"originals": "none", "rescore": "int2"},
    {"originals": "none", "index_dim": 256},
    {"originals": "none", "index_dim": 256, "reduce": "truncate"},
    {"originals": "none", "index_dim": 128},
]


def load_retrieval_task() -> tuple[Matrix, Matrix]:
    """Returns the embeddings of the definitions and the queries. Definition i answers query i."""
    cache_path = get_cache_directory("data") / "wordnet-examples.npy"
    if not cache_path.exists():
        senses = [sense for sense in read_wordnet_senses() if sense.examples]
        sampled_senses = [
            senses[i] for i in np.random.default_rng(0).permutation(len(senses))[:ROW_COUNT]
        ]
        texts = [sense.passage for sense in sampled_senses] + [
            sense.examples[0] for sense in sampled_senses[:QUERY_COUNT]
        ]
        np.save(cache_path, embed_with_onnx(MINILM, texts))
    vectors = np.load(cache_path)
    return vectors[:ROW_COUNT], vectors[ROW_COUNT:]


def compute_ndcg(ranked_ids: npt.ArrayLike) -> float:
    """Returns the mean NDCG@10. Each query has one relevant row, so its ideal DCG is 1."""
    is_relevant = np.asarray(ranked_ids) == np.arange(QUERY_COUNT)[:, None]
    return float((is_relevant / np.log2(np.arange(2, 12))).sum() / QUERY_COUNT)


def search_binary_baseline(base: Matrix, queries: Matrix) -> Ids:
    """Returns the top 10 ids by the binary quantization method that Hugging Face published.

    It ranks all rows by the Hamming distance of their sign bits, then rescores the top candidates
    as int8 vectors against the float query.
    """
    sign_similarities = np.sign(queries) @ np.sign(base).T
    candidates = np.argpartition(-sign_similarities, 10 * BASELINE_OVERSAMPLING)[
        :, : 10 * BASELINE_OVERSAMPLING
    ]
    minimum, scale = base.min(axis=0), np.ptp(base, axis=0) / 255
    dequantized = np.round((base - minimum) / scale) * scale + minimum
    scores = np.einsum("qd,qcd->qc", queries, dequantized[candidates])
    return np.take_along_axis(candidates, np.argsort(-scores)[:, :10], axis=1)


def run_benchmark() -> None:
    base, queries = load_retrieval_task()
    ground_truth = exact_neighbours(base, queries, "cosine", 10)
    exact_ndcg = compute_ndcg(ground_truth)
    source_path = prepare_temporary_path("definitions")
    measure_build_seconds(source_path, base)

    def format_row(name: str, ranked_ids: npt.ArrayLike, row_bytes: str = "") -> list[object]:
        measured_recall = (
            (np.asarray(ranked_ids)[:, :, None] == ground_truth[:, None, :]).any(axis=2).mean()
        )
        return [
            name,
            f"{compute_ndcg(ranked_ids):.4f}",
            f"{compute_ndcg(ranked_ids) / exact_ndcg:.1%}",
            f"{measured_recall:.3f}",
            row_bytes,
        ]

    def measure_settings(name: str, settings: dict[str, Any], recall: float = 0.98) -> list[object]:
        with bitsieve.open(copy_database(source_path, "changed")) as db:
            if settings:
                db.rebuild(allow_loss=True, progress=False, **settings)
            ranked_ids = [hits.ids for hits in db.search_batch(queries, recall=recall)]
            if not settings:
                is_met = compute_ndcg(ranked_ids) >= 0.995 * exact_ndcg
                name += f" (target 99.5%: {format_target_status(is_met)})"
            return format_row(name, ranked_ids, f"{db.stats()['disk_bytes'] / ROW_COUNT:,.0f}")

    def measure_rows() -> Iterator[list[object]]:
        yield format_row("Exact fp32", ground_truth)
        yield format_row(
            "Hamming scan, int8 rescoring of the top 40", search_binary_baseline(base, queries)
        )
        yield measure_settings("Bitsieve's defaults", {})
        yield measure_settings("`recall=0.995`", {}, 0.995)
        for settings in SETTINGS:
            yield measure_settings(
                ", ".join(f"`{key}={value}`" for key, value in settings.items()), settings
            )

    print_table(
        ["Search", "NDCG@10", "Relative to fp32", "Recall@10", "Disk bytes/row"], measure_rows()
    )
