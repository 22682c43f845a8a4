"""Builds one engine's index of one data set, and caches it with its build metrics."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

from bench.data.datasets import DataSet
from bench.engines.base import Engine
from tools.datasets.cache import get_cache_directory


def get_index_directory(engine_class: type[Engine], dataset: DataSet) -> Path:
    return get_cache_directory(
        "indexes", engine_class.shared_index_name or engine_class.name, dataset.name
    )


def create_engine(engine_class: type[Engine], dataset: DataSet) -> Engine:
    return engine_class(
        get_index_directory(engine_class, dataset), dataset.metric, dataset.base.shape[1]
    )


def load_engine(engine_class: type[Engine], dataset: DataSet) -> Engine:
    engine = create_engine(engine_class, dataset)
    engine.load()
    return engine


def build_index(engine_class: type[Engine], dataset: DataSet, reuse: bool) -> dict[str, float]:
    """Builds the index, and returns `build_s` (wall time), `build_cpu_s` and `disk_bytes`.

    If `reuse` is true and the cache has an index from the same engine version, row count and
    thread count, returns that index's metrics without building.
    """
    directory = get_index_directory(engine_class, dataset)
    engine = create_engine(engine_class, dataset)
    threads = len(os.sched_getaffinity(0))
    metrics_path = (
        directory / f"built-{engine.version}-{len(dataset.base)}-rows-{threads}-threads.json"
    )
    if not (reuse and metrics_path.exists()):
        print(f"building {engine_class.name} on {dataset.name}", file=sys.stderr)
        shutil.rmtree(directory)
        directory.mkdir()
        dataset.base.sum()  # Loads the input into the page cache before timing starts.
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        engine.fit(dataset.base, threads)
        metrics = {
            "build_s": time.perf_counter() - wall_start,
            "build_cpu_s": time.process_time() - cpu_start,
        }
        engine.save()
        metrics["disk_bytes"] = sum(
            file.stat().st_size for file in directory.rglob("*") if file.is_file()
        )
        metrics_path.write_text(json.dumps(metrics))
    return dict(json.loads(metrics_path.read_text()))
