"""Measures each engine's throughput at given recalls.

Recall is deterministic and timing is not, so they are measured separately. First, a search over
`ef` finds the two adjacent values whose recalls enclose each target. Then only those are timed.
"""

import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import log
from typing import Any

import numpy as np
import numpy.typing as npt

from bench.data.datasets import DataSet
from bench.data.truth import Ids, Matrix, exact_neighbours, recall
from bench.engines.base import FILTER_CARDINALITIES, Engine, K, compute_filter_values
from bench.measure import measure_latencies, run_timed_queries

TARGET_RECALLS = (0.95, 0.99)
# Adjacent values differ by 12%, or by 1. The sequence contains `K`.
EF_VALUES = tuple(sorted({round(K * 1.12**step) for step in range(-20, 54)}))
INDICES_PER_DOUBLING = 6
# A target is unreachable once the mean latency exceeds `MAX_LATENCY_S`, or once doubling an `ef`
# of at least `MIN_PLATEAU_EF` improves recall by less than `MIN_RECALL_GAIN`.
MAX_LATENCY_S = 0.02
MIN_PLATEAU_EF = 100
MIN_RECALL_GAIN = 0.0003
ROUND_COUNT = 3
# A setting with a higher mean latency is timed in the first round only.
MAX_REPEATED_LATENCY_S = 0.003
TIMED_QUERY_COUNT = 500
FILTERED_QUERY_COUNT = 500
TIMED_FILTERED_QUERY_COUNT = 200
# The number of queries that are timed to choose among an engine's `rescore_counts`.
SELECTION_QUERY_COUNT = 150


@dataclass(frozen=True)
class Workload:
    """Queries, their ground truth, and how they are sent."""

    queries: Matrix
    ground_truth: Ids
    timed_query_count: int = TIMED_QUERY_COUNT
    is_batch: bool = False
    # If set, query i matches the rows in which this field is i modulo the field's cardinality.
    filter_field: str | None = None

    def prepare_calls(self, engine: Engine, query_count: int) -> tuple[Callable[[Any], Any], Any]:
        """Returns a search function and the argument of each call, for `query_count` queries."""
        queries = self.queries[:query_count]
        if self.is_batch:
            return engine.batch_query, [queries]
        if self.filter_field is None:
            return engine.query, list(queries)
        cardinality = FILTER_CARDINALITIES[self.filter_field]

        def search_with_filter(argument: tuple[Matrix, Any]) -> Any:
            query, engine.filter = argument
            return engine.query(query)

        return search_with_filter, [
            (query, engine.create_filter(self.filter_field, index % cardinality))
            for index, query in enumerate(queries)
        ]


def create_single_workload(dataset: DataSet) -> Workload:
    return Workload(dataset.queries, dataset.ground_truth)


def create_batch_workload(dataset: DataSet) -> Workload:
    return Workload(dataset.queries, dataset.ground_truth, len(dataset.queries), is_batch=True)


def create_filtered_workload(dataset: DataSet, filter_field: str) -> Workload:
    queries = dataset.queries[:FILTERED_QUERY_COUNT]
    row_values = compute_filter_values(np.arange(len(dataset.base)))[filter_field]
    cardinality = FILTER_CARDINALITIES[filter_field]
    ground_truth = np.empty((len(queries), K), np.int64)
    for value in range(cardinality):
        rows = np.flatnonzero(row_values == value)
        ground_truth[value::cardinality] = rows[
            exact_neighbours(dataset.base[rows], queries[value::cardinality], dataset.metric, K)
        ]
    return Workload(queries, ground_truth, TIMED_FILTERED_QUERY_COUNT, filter_field=filter_field)


@dataclass(frozen=True)
class Setting:
    """An engine's query arguments, and the recall that they give on a workload."""

    engine: Engine
    ef: int
    rescore_count: int | None
    recall: float

    def measure_latencies(self, workload: Workload, query_count: int) -> npt.NDArray[np.float64]:
        """Returns each query's latency in seconds. A batch gives one value: its time per query."""
        self.engine.configure(self.ef, self.rescore_count)
        search, arguments = workload.prepare_calls(self.engine, query_count)
        batch_size = len(arguments[0]) if workload.is_batch else 1
        return measure_latencies(search, arguments) / batch_size


@dataclass(frozen=True)
class Bracket:
    """The settings on either side of the recall `target`.

    They are equal if the smallest `ef` already reaches `target`.
    """

    target: float
    lower: Setting
    upper: Setting

    def interpolate(self, get_value: Callable[[Setting], float]) -> float:
        """Returns the value at `target`, interpolated log-linearly between the two settings."""
        recalls = [self.lower.recall, self.upper.recall]
        log_values = np.log([get_value(self.lower), get_value(self.upper)])
        return float(np.exp(np.interp(self.target, recalls, log_values)))


@dataclass(frozen=True)
class CurvePoint:
    recall: float
    queries_per_second: float
    p99_s: float
    # The first setting that reaches the target recall.
    ef: int
    rescore_count: int | None


@dataclass
class Curve:
    """An engine's point at each target recall that it reaches."""

    max_recall: float
    points: dict[float, CurvePoint] = field(default_factory=dict)

    def get_throughput(self, target: float) -> float:
        """Returns the queries per second at recall `target`, or 0 if it is not reached."""
        return self.points[target].queries_per_second if target in self.points else 0

    def format_throughput(self, target: float) -> str:
        if target not in self.points:
            return f"max recall {self.max_recall:.3f}"
        return f"{self.get_throughput(target):,.0f}"


def _compute_log_error(recall_value: float) -> float:
    return log(max(1 - recall_value, 1e-4))


class BracketSearch:
    """Finds one engine's brackets on one workload, with few passes over the queries.

    A peer's recalls are cached in the directory of its index, which a new build deletes.
    """

    def __init__(self, engine: Engine, workload: Workload) -> None:
        self._engine, self._workload = engine, workload
        self._ef_values = sorted({min(max(ef, engine.min_ef), engine.max_ef) for ef in EF_VALUES})
        checksum = zlib.crc32(workload.ground_truth.tobytes())
        mode = "batch" if workload.is_batch else "single"
        self._cache_path = (
            engine.directory / f"recalls-{engine.name}-{engine.oversampling}-{mode}-{checksum}.json"
        )
        # Maps "ef/rescore_count" to the recall and the mean latency in seconds.
        self._results: dict[str, tuple[float, float]] = {}
        if engine.is_peer and self._cache_path.exists():
            self._results = json.loads(self._cache_path.read_text())

    def get_max_recall(self) -> float:
        return max(measured_recall for measured_recall, _ in self._results.values())

    def _evaluate(self, index: int, rescore_count: int | None) -> tuple[Setting, float]:
        """Returns the setting for the `ef` at `index`, and its mean latency in seconds."""
        engine, workload, ef = self._engine, self._workload, self._ef_values[index]
        key = f"{ef}/{rescore_count}"
        if key not in self._results:
            engine.configure(ef, rescore_count)
            search, arguments = workload.prepare_calls(engine, len(workload.queries))
            results, latencies = run_timed_queries(search, arguments)
            result_ids = np.full((len(workload.queries), K), -1)
            for row, ids in enumerate(results[0] if workload.is_batch else results):
                unique_ids = np.unique(ids)
                result_ids[row, : len(unique_ids)] = unique_ids
            self._results[key] = (
                recall(result_ids, workload.ground_truth),
                float(latencies.sum()) / len(result_ids),
            )
            if engine.is_peer:
                self._cache_path.write_text(json.dumps(self._results))
        measured_recall, latency_s = self._results[key]
        return Setting(engine, ef, rescore_count, measured_recall), latency_s

    def _find_bracket(
        self, target: float, rescore_count: int | None, first_index: int, max_index: int
    ) -> Bracket | None:
        """Returns None if no `ef` up to the one at `max_index` reaches `target`.

        This is a secant search: log(1 - recall) is nearly linear in log(ef).
        """
        settings: dict[int, Setting] = {}
        index = first_index
        while True:
            settings[index], latency_s = self._evaluate(index, rescore_count)
            errors = {i: _compute_log_error(setting.recall) for i, setting in settings.items()}
            upper = min((i for i in settings if settings[i].recall >= target), default=None)
            lower = max((i for i in settings if upper is None or i < upper), default=None)
            if upper == 0:
                return Bracket(target, settings[0], settings[0])
            if lower is not None and upper is not None:
                if upper == lower + 1:
                    return Bracket(target, settings[lower], settings[upper])
                fraction = (errors[lower] - log(1 - target)) / (errors[lower] - errors[upper])
                index = min(max(lower + round(fraction * (upper - lower)), lower + 1), upper - 1)
                continue
            has_plateaued = any(
                index - i >= INDICES_PER_DOUBLING
                and setting.ef >= MIN_PLATEAU_EF
                and settings[index].recall - setting.recall < MIN_RECALL_GAIN
                for i, setting in settings.items()
            )
            if upper is None and (index >= max_index or latency_s > MAX_LATENCY_S or has_plateaued):
                return None
            # The decrease of the log error per index: at first, that of an error of 1 / ef ** 1.3.
            slope = 0.15
            if len(settings) > 1:
                previous = list(settings)[-2]
                slope = max((errors[previous] - errors[index]) / (index - previous), 0.02)
            distance = round(abs(errors[index] - log(1 - target)) / slope)
            distance = min(max(distance, 1), 2 * INDICES_PER_DOUBLING)
            index = min(index + distance, max_index) if upper is None else max(index - distance, 0)

    def _find_alternatives(self, target: float, first_index: int) -> Iterator[Bracket]:
        """Yields a bracket for each of `rescore_counts`, from the largest.

        It stops at a count that needs over twice the `ef` of the largest one.
        """
        max_index = len(self._ef_values) - 1
        rescore_counts: list[int | None] = [*sorted(self._engine.rescore_counts, reverse=True)]
        for rescore_count in rescore_counts or [None]:
            bracket = self._find_bracket(target, rescore_count, first_index, max_index)
            if bracket is None:
                return
            yield bracket
            first_index = self._ef_values.index(bracket.upper.ef)
            max_index = min(max_index, first_index + INDICES_PER_DOUBLING)

    def find_brackets(self, targets: Sequence[float]) -> list[list[Bracket]]:
        """Returns the alternative brackets of each of the ascending `targets` that is reachable."""
        alternatives_by_target: list[list[Bracket]] = []
        first_index = self._ef_values.index(K)
        for target in targets:
            alternatives = list(self._find_alternatives(target, first_index))
            if not alternatives:
                break
            first_index = self._ef_values.index(alternatives[0].upper.ef)
            # A count cannot be the fastest if the next smaller one needs nearly the same `ef`.
            efs = [bracket.interpolate(lambda setting: setting.ef) for bracket in alternatives]
            alternatives_by_target.append(
                [
                    bracket
                    for bracket, ef, next_ef in zip(
                        alternatives, efs, [*efs[1:], np.inf], strict=True
                    )
                    if next_ef > 1.02 * ef
                ]
            )
        return alternatives_by_target


def _time_brackets(
    brackets: Sequence[Bracket], workload: Workload, query_count: int, round_count: int
) -> list[CurvePoint]:
    """Returns the point of each of `brackets`, from each setting's fastest interleaved round."""
    # The two settings of a bracket are timed apart, so that one does not warm the CPU's caches
    # for the other.
    brackets_by_target = sorted(brackets, key=lambda bracket: bracket.target)
    settings = dict.fromkeys(
        [bracket.lower for bracket in brackets_by_target]
        + [bracket.upper for bracket in brackets_by_target]
    )
    measure = partial(Setting.measure_latencies, workload=workload, query_count=query_count)
    latencies = {setting: measure(setting) for setting in settings}
    for _ in range(round_count - 1):
        for setting in settings:
            if latencies[setting].mean() < MAX_REPEATED_LATENCY_S:
                latencies[setting] = min(latencies[setting], measure(setting), key=np.sum)
    return [
        CurvePoint(
            max(bracket.target, bracket.lower.recall),
            1 / bracket.interpolate(lambda setting: float(latencies[setting].mean())),
            bracket.interpolate(lambda setting: float(np.percentile(latencies[setting], 99))),
            bracket.upper.ef,
            bracket.upper.rescore_count,
        )
        for bracket in brackets
    ]


def _select_fastest(alternatives: Sequence[Bracket], workload: Workload) -> Bracket:
    if len(alternatives) == 1:
        return alternatives[0]
    points = _time_brackets(alternatives, workload, SELECTION_QUERY_COUNT, 2)
    return alternatives[int(np.argmax([point.queries_per_second for point in points]))]


def measure_curves(
    engines: Sequence[Engine], workload: Workload, targets: Sequence[float] = TARGET_RECALLS
) -> dict[Engine, Curve]:
    """Returns the curve of each of the loaded `engines`, at the ascending recalls `targets`."""
    curves: dict[Engine, Curve] = {}
    brackets: list[Bracket] = []
    for engine in engines:
        search = BracketSearch(engine, workload)
        brackets += [
            _select_fastest(alternatives, workload)
            for alternatives in search.find_brackets(targets)
        ]
        curves[engine] = Curve(search.get_max_recall())
    points = _time_brackets(brackets, workload, workload.timed_query_count, ROUND_COUNT)
    for bracket, point in zip(brackets, points, strict=True):
        curves[bracket.upper.engine].points[bracket.target] = point
    return curves
