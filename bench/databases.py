"""Helpers that build, copy and evaluate the Bitsieve databases used by the benchmarks."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

import bitsieve
from bench.build import build_index, get_index_directory
from bench.data.datasets import DataSet
from bench.data.truth import Matrix
from bench.engines.bitsieve_adapter import Bitsieve, upsert_in_batches
from bench.measure import measure_seconds
from tools.datasets.cache import get_cache_directory


def get_cached_database(dataset: DataSet) -> Path:
    """Returns the path of the cached database of `dataset`, building it if necessary.

    The benchmarks share this database. To write to it, use `copy_database`.
    """
    build_index(Bitsieve, dataset, reuse=True)
    return get_index_directory(Bitsieve, dataset) / "index.db"


def prepare_temporary_path(name: str) -> Path:
    """Returns the path `name` in the cache's temporary directory, after deleting that path."""
    path = get_cache_directory("scratch") / name
    shutil.rmtree(path, ignore_errors=True)
    return path


def remove_temporary_files() -> None:
    """Deletes every path that `prepare_temporary_path` has returned."""
    shutil.rmtree(get_cache_directory("scratch"))


def copy_database(source: Path, name: str) -> Path:
    """Copies the database `source` to the temporary path `name`, and returns that path.

    Segment files are immutable, so they are hard-linked instead of copied.
    """
    path = prepare_temporary_path(name)
    path.mkdir()
    for file in source.iterdir():
        if file.name.startswith("segment-"):
            (path / file.name).hardlink_to(file)
        else:
            shutil.copy(file, path)
    return path


def measure_build_seconds(
    path: Path, rows: Matrix, metric: Any = "cosine", metadata: Any = None
) -> float:
    def create_database() -> None:
        with bitsieve.open(path, dim=rows.shape[1], metric=metric) as db:
            upsert_in_batches(db, rows, metadata)

    return measure_seconds(create_database)


def measure_recall(db: bitsieve.Database, dataset: DataSet, k: int = 10, **options: Any) -> float:
    """Returns the recall@k of `db.search_batch` with `options`.

    A hit counts as correct if its score is at least as good as that of the exact kth neighbour, so
    ties do not lower recall.
    """
    results = db.search_batch(dataset.queries, k, **options)
    kth_neighbours = np.asarray(dataset.base[dataset.ground_truth[:, k - 1]], np.float64)
    if dataset.metric == "l2":
        kth_scores = np.linalg.norm(kth_neighbours - dataset.queries, axis=1)[:, None]
        return float(
            (np.array([hits.scores for hits in results]) <= kth_scores * (1 + 1e-9)).mean()
        )
    kth_scores = np.einsum("ij,ij->i", kth_neighbours, dataset.queries)[:, None]
    if dataset.metric == "cosine":
        kth_scores /= (
            np.linalg.norm(kth_neighbours, axis=1)
            * np.linalg.norm(dataset.queries.astype(np.float64), axis=1)
        )[:, None]
    return float(
        (np.array([hits.scores for hits in results]) >= kth_scores - 1e-9 * abs(kth_scores)).mean()
    )
