"""Code that the LangChain and LlamaIndex vector stores share."""

import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bitsieve._convert import PathLike, Where, as_list, as_path
from bitsieve._database import Database
from bitsieve._embedder_verification import TextBuilder
from bitsieve._errors import InvalidArgument, NotFound
from bitsieve._model_binding import (
    CONFIRMED,
    EmbedderCandidate,
    ModelBinding,
    get_required_agreement,
)
from bitsieve._model_loading import resolve_model_name
from bitsieve._models import Embedder
from bitsieve._open import open
from bitsieve._results import Id, Report


class LazyDatabase:
    """A database that may not exist until the first write determines its dimension.

    `initial_settings` are the database's settings when the store first opened it.
    """

    initial_settings: Report

    def __init__(self, database: Database | PathLike, settings: dict[str, Any]) -> None:
        self._lock = threading.Lock()
        if not isinstance(database, Database):
            # The working directory can change before the first write creates the database.
            if (path := os.fsdecode(as_path(database))) and not os.path.isabs(path):
                database = os.path.join(os.getcwd(), path)
            settings = settings | {
                name: resolve_model_name(os.fspath(settings[name]))
                for name in ("model", "embedder")
                if isinstance(settings.get(name), str | os.PathLike)
            }
        self._database_or_path = database
        self._settings = settings
        self._db: Database | None = None
        self._is_closed = False
        model = settings.get("model")
        self.is_confirmed = model is not None or not settings.get("verify_embedder", True)
        if isinstance(database, Database):
            if names := [name for name in settings if name not in ("model", "verify_embedder")]:
                raise InvalidArgument(f"{', '.join(names)} cannot apply to an open database")
            self.initial_settings = database.get_settings()
            if model not in (None, stored_name := self.initial_settings["model"]):
                raise InvalidArgument(f"the database's model is {stored_name!r}, not {model!r}")
        self.open_if_exists()

    def create_binding(
        self, db: Database, embedder: Embedder, text_builders: Sequence[TextBuilder] = ()
    ) -> ModelBinding:
        """Binds the framework's `embedder` to the model that the store first opened."""
        settings = self.initial_settings
        required = CONFIRMED if self.is_confirmed else get_required_agreement(settings)
        return ModelBinding(
            db._core, EmbedderCandidate(embedder, required, settings), None, text_builders
        )

    def open_if_exists(self) -> Database | None:
        """Returns None if there is no database yet. Another handle may create it at any time."""
        try:
            return self._open()
        except NotFound:
            if self._settings.get("readonly"):
                raise
            return None

    def open_or_create(self, dim: int) -> Database:
        return self._open(dim=dim)

    def _open(self, **defaults: Any) -> Database:
        with self._lock:
            if isinstance(self._database_or_path, Database):
                return self._database_or_path
            if self._is_closed:
                raise InvalidArgument("the store is closed")
            if self._db is None:
                db = open(self._database_or_path, **(defaults | self._settings))
                self.initial_settings, self._db = db.get_settings(), db
            return self._db

    def close(self) -> None:
        """Closes the database, unless the caller passed an open one."""
        with self._lock:
            self._is_closed = True
            if self._db is not None:
                self._db.close()


def to_database_ids(db: Database, ids: Iterable[str]) -> list[Id]:
    """Converts the frameworks' string ids to integers if `db` has integer ids."""
    id_list = as_list(ids, "ids")
    if db.get_settings()["id_kind"] != "integer":
        return id_list
    return [int(id_) if re.fullmatch(r"0|-?[1-9][0-9]*", str(id_)) else id_ for id_ in id_list]


def evaluate_constant_filter(where: Where) -> bool | None:
    """Returns the result of `where` if its empty lists fix it for every row, and otherwise None.

    The engine rejects a malformed filter, for which the result here is arbitrary.
    """
    if not isinstance(where, Mapping):
        return None
    results: list[bool | None] = []
    for key, operand in where.items():
        if key in ("$and", "$or") and isinstance(operand, list | tuple):
            results.append(_combine_results(map(evaluate_constant_filter, operand), key == "$or"))
        elif key in ("$in", "$nin"):
            is_empty = hasattr(operand, "__len__") and len(operand) == 0
            results.append(key == "$nin" if is_empty else None)
        else:
            result = evaluate_constant_filter(operand)
            results.append(not result if key == "$not" and result is not None else result)
    return _combine_results(results, False)


def _combine_results(results: Iterable[bool | None], is_disjunction: bool) -> bool | None:
    distinct_results = set(results)
    if is_disjunction in distinct_results:
        return is_disjunction
    return None if None in distinct_results else not is_disjunction


def to_similarity(score: float, metric: str) -> float:
    """Converts `score` to a value that is higher for a better hit under every `metric`."""
    return 1 / (1 + score) if metric == "l2" else score
