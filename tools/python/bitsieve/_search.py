"""The search and evaluation methods of `Database` and `Migration`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy.typing as npt

from bitsieve import _core
from bitsieve._convert import Ids, PathLike, Where, as_filter, as_list, as_path
from bitsieve._errors import InvalidArgument
from bitsieve._models import RerankerLike, rerank
from bitsieve._progress import ProgressCallback, ProgressReporter
from bitsieve._results import Hits, Id, Report, parse_report


def build_options(
    k: int,
    where: Where | None,
    expected_model: int | None,
    /,
    recall: float = 0.98,
    ef: int | None = None,
    exact: bool = False,
    group_by: str | None = None,
    scan: bool = False,
    diversity: float = 0.0,
) -> "_core._Options":
    """Returns the engine's search options. `expected_model` is the query's `model_version`."""
    return (k, as_filter(where), recall, ef, exact, group_by, scan, diversity, expected_model)


class Searchable(ABC):
    """The queries that both `Database` and `Migration` support."""

    _core: _core.Database | _core.Migration

    @abstractmethod
    def _search_text(self, text: str, k: int, where: Where | None, **options: Any) -> Hits: ...

    @property
    def dim(self) -> int:
        """The dimension of vectors and queries."""
        return self._core.dim()

    def search(
        self,
        query: npt.ArrayLike,
        k: int = 10,
        where: Where | None = None,
        recall: float = 0.98,
        ef: int | None = None,
        exact: bool = False,
        group_by: str | None = None,
        *,
        scan: bool = False,
        diversity: float = 0.0,
    ) -> Hits:
        """Returns the best min(k, matching rows) rows for `query`.

        `where` filters on metadata, as in `{"lang": "en", "year": {"$gte": 2024}}`. `recall` is the
        target mean recall@k relative to exact search; `ef` overrides it with a beam width. `exact`
        reads every row, and `scan` every 1-bit code. `group_by` returns only the best row for each
        value of a field. `diversity`, from 0 to 1, favors hits that are dissimilar to each other.
        """
        options = build_options(k, where, None, recall, ef, exact, group_by, scan, diversity)
        return Hits(self._core.search(query, options))

    def search_text(
        self,
        text: str,
        k: int = 10,
        where: Where | None = None,
        *,
        reranker: RerankerLike | None = None,
        candidates: int = 50,
        **options: Any,
    ) -> Hits:
        """Runs `search` with `options` for the embedding of `text`.

        `reranker` is a cross-encoder, its name, or a callable `(query, documents) -> scores`. It
        reorders the best `candidates` (at least `k`) documents, and its scores replace the vector
        scores.
        """
        if reranker is None:
            return self._search_text(text, k, where, **options)
        if not all(isinstance(count, Integral) and int(count) > 0 for count in (k, candidates)):
            raise InvalidArgument(
                f"k and candidates must be at least 1, got {k!r} and {candidates!r}"
            )
        hits = self._search_text(text, max(k, candidates), where, **options)
        return rerank(reranker, text, hits, k)

    def evaluate(
        self,
        queries: npt.ArrayLike | None = None,
        k: int = 10,
        where: Where | None = None,
        recall: float = 0.98,
        ef: int | None = None,
        exact: bool = False,
        *,
        scan: bool = False,
        relevance: Iterable[Mapping[Any, float] | Ids] | None = None,
        labels: Iterable[object] | None = None,
        truth_cache: PathLike | None = None,
        progress: ProgressCallback = None,
    ) -> Report:
        """Measures recall@k against exact search, latency, and the cost of each search stage.

        `queries` defaults to a sample of stored rows. `relevance` adds NDCG@10: for each query, it
        has the relevant ids, or a gain for each id. `labels`, one for each query, adds the same
        measurements for each label under `groups`. The directory `truth_cache` caches the exact
        results between runs.
        """
        options = build_options(k, where, None, recall, ef, exact, scan=scan)
        gains = [
            dict(entry.items())
            if hasattr(entry, "items")
            else dict.fromkeys(as_list(entry, "a query's relevant ids"), 1.0)
            for entry in _as_per_query_list(relevance, "relevance")
        ]
        label_names = [str(label) for label in _as_per_query_list(labels, "labels")]
        cache_directory = None if truth_cache is None else as_path(truth_cache)
        with ProgressReporter(progress) as reporter:
            return parse_report(
                self._core.evaluate(queries, options, gains, label_names, cache_directory, reporter)
            )


def _as_per_query_list(entries: Iterable[Any] | None, name: str) -> list[Any]:
    if entries is None:
        return []
    if entry_list := as_list(entries, name):
        return entry_list
    raise InvalidArgument(f"{name} is empty, but needs one entry for each query")


class DatabaseQueries(Searchable):
    """The queries that only `Database` supports."""

    _core: _core.Database

    def _search_vector(
        self,
        query: npt.ArrayLike,
        k: int,
        where: Where | None,
        expected_model: int,
        options: Mapping[str, Any],
    ) -> Hits:
        return Hits(self._core.search(query, build_options(k, where, expected_model, **options)))

    def search(
        self,
        query: npt.ArrayLike,
        k: int = 10,
        where: Where | None = None,
        recall: float = 0.98,
        ef: int | None = None,
        exact: bool = False,
        group_by: str | None = None,
        *,
        scan: bool = False,
        diversity: float = 0.0,
        expected_model: int | None = None,
    ) -> Hits:
        options = build_options(
            k, where, expected_model, recall, ef, exact, group_by, scan, diversity
        )
        return Hits(self._core.search(query, options))

    search.__doc__ = f"""{Searchable.search.__doc__}
        `expected_model` is the `model_version` that `get_settings` returned before `query` was
        computed. The call raises `InvalidArgument` if a migration has committed since.
        """

    def search_batch(
        self,
        queries: npt.ArrayLike,
        k: int = 10,
        where: Where | None = None,
        recall: float = 0.98,
        ef: int | None = None,
        exact: bool = False,
        group_by: str | None = None,
        *,
        scan: bool = False,
        diversity: float = 0.0,
        expected_model: int | None = None,
        threads: int | None = None,
        progress: ProgressCallback = None,
    ) -> list[Hits]:
        """Runs `search` for each row of `queries` on one snapshot, using `threads` threads."""
        options = build_options(
            k, where, expected_model, recall, ef, exact, group_by, scan, diversity
        )
        with ProgressReporter(progress) as reporter:
            return list(map(Hits, self._core.search_batch(queries, options, threads, reporter)))

    def similar(
        self,
        id: Id,
        k: int = 10,
        where: Where | None = None,
        recall: float = 0.98,
        ef: int | None = None,
        exact: bool = False,
        group_by: str | None = None,
        *,
        scan: bool = False,
        diversity: float = 0.0,
    ) -> Hits:
        """Runs `search` for the vector of the row `id`, and excludes that row."""
        options = build_options(k, where, None, recall, ef, exact, group_by, scan, diversity)
        return Hits(self._core.similar([id], options))

    def search_range(
        self,
        query: npt.ArrayLike,
        threshold: float,
        where: Where | None = None,
        limit: int | None = None,
        *,
        recall: float = 0.98,
        exact: bool = False,
        expected_model: int | None = None,
    ) -> Hits:
        """Returns the rows that score at least `threshold` (at most, for l2), best first."""
        hits = self._core.search_range(
            query, threshold, as_filter(where), limit, recall, exact, expected_model
        )
        return Hits(hits)

    def duplicates(
        self, threshold: float, where: Where | None = None, *, progress: ProgressCallback = None
    ) -> list[list[Id]]:
        """Returns groups of ids connected by pairs of rows that score `threshold` or better."""
        with ProgressReporter(progress) as reporter:
            return self._core.duplicates(threshold, as_filter(where), reporter)

    def tune(
        self, queries: npt.ArrayLike, k: int = 10, *, progress: ProgressCallback = None
    ) -> Report:
        """Calibrates `recall` on `queries` for later searches, and returns the measurements.

        Up to 1,000 of the queries are stored. An empty list restores the default calibration.
        """
        with ProgressReporter(progress) as reporter:
            return parse_report(self._core.tune(queries, k, reporter))
