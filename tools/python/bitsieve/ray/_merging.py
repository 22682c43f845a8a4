"""Merges the shards' results into the result of one database."""

import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from bitsieve._results import Hits, Id, Metadata, Report
from bitsieve.ray._fleet import ActorKey, Fleet, ShardDown
from bitsieve.ray._shard import HitDetails, Ranking, ResultId

_STAGES = ("filter", "codes", "rescore", "originals", "promoted")


def combine_reports(reports: Sequence[Report], summed_keys: Collection[str]) -> Report:
    """Sums the values of `summed_keys`. Any other key has the shards' common value, or None."""
    combined = {}
    for key, first in reports[0].items():
        values = [report[key] for report in reports]
        combined[key] = (
            _sum_values(values) if key in summed_keys else first if _are_equal(values) else None
        )
    return {**combined, "shards": list(reports)}


def _are_equal(values: list[Any]) -> bool:
    return values.count(values[0]) == len(values)


def _sum_values(values: list[Any]) -> Any:
    if isinstance(values[0], dict):
        return {key: _sum_values([value[key] for value in values]) for key in values[0]}
    return sum(values)


class MergedSearch:
    """The merged hits of a batch of queries. Initially it has only ids and scores.

    The shards retain the matching row versions under `result_id` until they are fetched or this
    object is destroyed.
    """

    def __init__(
        self, fleet: Fleet, result_id: ResultId, rankings: dict[ActorKey, Ranking]
    ) -> None:
        self.fleet = fleet
        self.result_id = result_id
        self.actor_keys = list(rankings)
        self.details: dict[ActorKey, list[HitDetails]] = {}
        # For each query: its hits as indices into the shards' concatenated lists, and the
        # lengths of those lists.
        self._selections: list[tuple[list[int], list[int]]] = []
        weakref.finalize(self, fleet.queue_release, result_id, self.actor_keys)

    def merge_rankings(
        self, rankings: Collection[Ranking], k: int | None, descending: bool
    ) -> list[Hits]:
        results: list[Hits] = []
        all_keys = [ranking.group_keys for ranking in rankings if ranking.group_keys is not None]
        all_ids = zip(*(ranking.ids for ranking in rankings), strict=True)
        all_scores = zip(*(ranking.scores for ranking in rankings), strict=True)
        for query, (id_lists, score_lists) in enumerate(zip(all_ids, all_scores, strict=True)):
            ids, scores = list(chain(*id_lists)), list(chain(*score_lists))
            order = sorted(range(len(ids)), key=scores.__getitem__, reverse=descending)
            if all_keys:
                group_keys = [key for shard_keys in all_keys for key in shard_keys[query]]
                order = _select_best_per_group(order, group_keys)
            order = order[:k]
            self._selections.append((order, list(map(len, id_lists))))
            hits = MergedHits(self, query, [ids[i] for i in order], [scores[i] for i in order])
            if all_keys:
                hits.group_keys = [group_keys[i] for i in order]
            results.append(hits)
        return results

    def get_sources(self, query: int) -> list[tuple[ActorKey, int]]:
        """Returns the actor that found each hit of `query`, and the hit's rank in that actor."""
        order, lengths = self._selections[query]
        concatenated = [
            (key, rank)
            for key, length in zip(self.actor_keys, lengths, strict=True)
            for rank in range(length)
        ]
        return [concatenated[index] for index in order]

    def get_missing_ranks(self) -> dict[ActorKey, list[list[int]]]:
        """Returns each query's selected ranks, for each actor whose details are not fetched."""
        ranks: dict[ActorKey, list[list[int]]] = {
            key: [[] for _ in self._selections] for key in self.actor_keys
        }
        for query in range(len(self._selections)):
            for actor_key, rank in self.get_sources(query):
                ranks[actor_key][query].append(rank)
        return {
            actor_key: selected_ranks
            for actor_key, selected_ranks in ranks.items()
            if actor_key not in self.details
        }

    def get_details(self, query: int) -> dict[ActorKey, HitDetails]:
        if len(self.details) < len(self.actor_keys) and self.fleet.actor_keys:
            fetch_details(self.fleet, [self])
        for actor_key in self.actor_keys:
            if actor_key not in self.details:
                raise ShardDown(
                    f"{self.fleet.describe_shard(actor_key[0])} no longer holds this result, "
                    "because it restarted or the result expired after an hour; search again"
                )
        return {actor_key: self.details[actor_key][query] for actor_key in self.actor_keys}


def _select_best_per_group(order: list[int], group_keys: list[bytes | None]) -> list[int]:
    best_indexes: dict[bytes | int, int] = {}
    for index in order:
        key = group_keys[index]
        best_indexes.setdefault(index if key is None else key, index)
    return list(best_indexes.values())


def fetch_details(fleet: Fleet, searches: Iterable[MergedSearch]) -> None:
    """Fetches the details of the final hits from the shards that still retain them."""
    searches_by_id = {search.result_id: search for search in searches}
    requested_ranks: dict[ActorKey, dict[ResultId, list[list[int]]]] = defaultdict(dict)
    for result_id, search in searches_by_id.items():
        for actor_key, ranks in search.get_missing_ranks().items():
            requested_ranks[actor_key][result_id] = ranks
    replies = fleet.call_once(
        "get_details", {actor_key: (ranks,) for actor_key, ranks in requested_ranks.items()}
    )
    for actor_key, reply in replies.items():
        if isinstance(reply, dict):
            for result_id, details in reply.items():
                searches_by_id[result_id].details[actor_key] = details
                fleet.queue_release(result_id, [actor_key])
        elif not isinstance(reply, ShardDown):
            raise reply


class MergedHits(Hits):
    """One query's merged hits.

    The first use of documents, metadata or stats fetches them for the whole batch of queries.
    """

    def __init__(
        self, search: MergedSearch, query: int, ids: list[Id], scores: list[float]
    ) -> None:
        self._search = search
        self._query = query
        self.ids = ids
        self.scores = scores

    def _get_column(self, index: int) -> list[Any]:
        details: dict[ActorKey, Any] = self._search.get_details(self._query)
        columns = {actor_key: iter(entry[index]) for actor_key, entry in details.items()}
        return [next(columns[actor_key]) for actor_key, _ in self._search.get_sources(self._query)]

    @cached_property
    def documents(self) -> list[str | None]:
        return self._get_column(0)

    @cached_property
    def metadata(self) -> list[Metadata | None]:
        return self._get_column(1)

    @cached_property
    def group_keys(self) -> list[bytes | None]:
        """`MergedSearch.merge_rankings` replaces this default in a search with `group_by`."""
        return [None] * len(self.ids)

    @cached_property
    def stats(self) -> Report:
        return combine_reports(
            [details[2] for details in self._search.get_details(self._query).values()], _STAGES
        )
