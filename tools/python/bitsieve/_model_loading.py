"""Resolves the names of sentence-transformers models, loads each once, and serializes its use."""

import os
import re
import threading
from contextlib import AbstractContextManager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from bitsieve._errors import InvalidArgument
from bitsieve._extras import require_extra
from bitsieve._locks import FairLock

_MAX_CACHED_MODELS = 4
_CONFIGURATION_FILES = ("modules.json", "config.json")
# The attributes in which sentence-transformers, LangChain and LlamaIndex models keep their names.
_NAME_ATTRIBUTES = ("tokenizer.name_or_path", "model_card_data.base_model", "model_name", "model")

_cached_models: dict[tuple[str, str], Any] = {}
# One lock for all models, because transformers patches global PyTorch state during a load.
_load_lock = FairLock("loading a model")
# Keyed by id(model). An entry exists only while a thread uses the model, so the id is unique.
_model_locks: WeakValueDictionary[int, FairLock] = WeakValueDictionary()
_model_locks_mutex = threading.RLock()


def is_model_directory(name: str) -> bool:
    return bool(name) and any(os.path.isfile(Path(name, file)) for file in _CONFIGURATION_FILES)


def resolve_model_name(name: str) -> str:
    """Returns the absolute path if `name` is a model directory, and otherwise `name`."""
    return os.path.abspath(name) if is_model_directory(name) else name


def select_model_name(name: str, stored_name: str | None) -> str:
    """Returns the name to record for `name`, or `stored_name` if it may be the same directory.

    `stored_name` may be relative, or the path from before the directory was moved.
    """
    resolved_name = resolve_model_name(name)
    if stored_name is None:
        return resolved_name
    is_alias = is_model_directory(name) and Path(resolved_name).name == Path(stored_name).name
    return stored_name if is_alias or name == stored_name else resolved_name


def locate_stored_model(stored_name: str, database_path: str) -> str:
    """Resolves a relative directory against the working directory, then the database's parent."""
    sibling_path = str(Path(database_path).parent / stored_name)
    if stored_name and not is_model_directory(stored_name) and is_model_directory(sibling_path):
        return sibling_path
    return resolve_model_name(stored_name)


def load_model(class_name: str, name: str) -> Any:
    """Returns the process's instance of `sentence_transformers.<class_name>(name)`."""
    key = (class_name, name)
    if (model := _cached_models.get(key)) is not None:
        return model
    with _load_lock.acquire():
        if key not in _cached_models:
            _cached_models[key] = _construct_model(class_name, name)
            if len(_cached_models) > _MAX_CACHED_MODELS:
                del _cached_models[next(iter(_cached_models))]
        return _cached_models[key]


def _construct_model(class_name: str, name: str) -> Any:
    with require_extra("text"):
        import sentence_transformers
    try:
        return getattr(sentence_transformers, class_name)(name)
    except (OSError, ValueError) as error:
        raise InvalidArgument(
            f"cannot load {name!r} with sentence-transformers; pass the directory of a local "
            f"model, or a callable for another kind of model. {error}"
        ) from error


def lock_model(model: object) -> AbstractContextManager[None]:
    """Excludes other threads from `model`, whose tokenizer may not be thread-safe."""
    with _model_locks_mutex:
        return _model_locks.setdefault(id(model), FairLock("running the model")).acquire()


def find_declared_name(source: object) -> str | None:
    """Returns the model name or path that the embedder `source`, or its object, exposes."""
    model = getattr(source, "__self__", source)
    for attribute in _NAME_ATTRIBUTES:
        with suppress(AttributeError):
            name = attrgetter(attribute)(model)
            # "unknown" is the default `model_name` in LlamaIndex.
            if isinstance(name, str) and name not in ("", "unknown"):
                return name
    return None


def is_same_model_name(declared_name: str, stored_name: str) -> bool:
    """Compares the final components, so that an organization or a parent directory is ignored."""

    def get_base_name(name: str) -> str:
        cache_entry = re.search(r"models--[^/]*--([^/]+)/snapshots/", name)
        return (cache_entry[1] if cache_entry else Path(name).name).casefold()

    return get_base_name(declared_name) == get_base_name(stored_name)
