"""Binds an embedder to a database's `model_version`, so that no call mixes two models."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from bitsieve import _core
from bitsieve._embedder_verification import (
    Agreement,
    TextBuilder,
    compare_embedder,
    list_prefix_builders,
    sample_rows,
)
from bitsieve._errors import InvalidArgument
from bitsieve._locks import FairLock, WriteGate
from bitsieve._model_loading import is_model_directory, locate_stored_model
from bitsieve._models import Embedder
from bitsieve._results import Report, parse_report

Result = TypeVar("Result")

# The required agreement if the caller has confirmed that the embedder is the database's model.
# It is the lowest level, so every embedder meets it.
CONFIRMED = Agreement.UNRELATED

_MISMATCH_REASONS = {
    Agreement.UNRELATED: "its vectors for stored documents are unrelated to the stored vectors",
    Agreement.UNKNOWN: "the database has no document to verify it with",
    Agreement.CORRELATED: "its vectors for stored documents differ from the stored vectors",
}


class EmbedderCandidate(NamedTuple):
    """An embedder, the agreement that it needs, and the settings when the caller passed it."""

    embedder: Embedder | None
    required_agreement: Agreement
    settings: Report


def get_required_agreement(settings: Report) -> Agreement:
    """Returns the agreement that an unconfirmed embedder needs.

    It is higher after a migration, because the previous model can resemble the new one.
    """
    return Agreement.REPRODUCED if settings["model_version"] else Agreement.UNKNOWN


def format_confirmation(settings: Report) -> str:
    """Returns the argument with which a caller confirms that it uses the database's model."""
    return "verify_embedder=False" if settings["model"] is None else f"model={settings['model']!r}"


def create_mismatch_error(agreement: Agreement, settings: Report) -> InvalidArgument:
    name = settings["model"]
    model = "the database's model" + ("" if name is None else f" {name!r}")
    history = ", which a migration has changed" if settings["model_version"] else ""
    confirmation = format_confirmation(settings)
    return InvalidArgument(
        f"the embedder cannot be verified as {model}{history}: {_MISMATCH_REASONS[agreement]}. "
        f"Pass the current model; if this is the current model, reopen with {confirmation} to "
        "confirm it"
    )


class ModelBinding:
    """Selects and verifies the embedder once for each `model_version`. It is thread-safe.

    With `database_path`, it loads the model that the database names if the candidate has no
    embedder, or if a migration has changed the name. `text_builders` give the other texts from
    which a row's vector may have been computed.
    """

    def __init__(
        self,
        core: _core.Database,
        candidate: EmbedderCandidate,
        database_path: str | None = None,
        text_builders: Sequence[TextBuilder] = (),
    ) -> None:
        self.write_gate = WriteGate()
        self._core = core
        self._candidate = candidate
        self._database_path = None if database_path is None else os.path.abspath(database_path)
        self._text_builders = text_builders
        self._lock = FairLock("verifying the embedder")
        self._committing_candidate: EmbedderCandidate | None = None
        self._verified_embedder: tuple[int, Embedder] | None = None
        # The model_version and row count at the last failure, and the agreement then.
        self._last_failure: tuple[tuple[int, int], Agreement] | None = None

    def run(self, operation: Callable[[Embedder, int], Result], *, is_write: bool) -> Result:
        """Calls `operation(embedder, model_version)`, again if a migration commits meanwhile."""
        while True:
            settings = self._get_settings()
            version = settings["model_version"]
            try:
                embedder = self._get_embedder(settings)
                result = operation(embedder, version)
            except InvalidArgument:
                if self._get_settings()["model_version"] == version:
                    raise
            else:
                if is_write:  # The first write to an empty database defines its model.
                    self._verified_embedder = (version, embedder)
                return result

    @contextmanager
    def replace_embedder(
        self, embedder: Embedder | None, required_agreement: Agreement
    ) -> Iterator[None]:
        """Wraps a migration's commit. Calls that see the new `model_version` use `embedder`."""
        self._committing_candidate = EmbedderCandidate(
            embedder, required_agreement, self._get_settings()
        )
        try:
            yield
            self._candidate = EmbedderCandidate(embedder, required_agreement, self._get_settings())
        finally:
            self._committing_candidate = None

    def _get_settings(self) -> Report:
        return parse_report(self._core.get_settings())

    def _get_embedder(self, settings: Report) -> Embedder:
        version = settings["model_version"]
        if (verified := self._verified_embedder) is not None and verified[0] == version:
            return verified[1]
        with self._lock.acquire():
            if (verified := self._verified_embedder) is not None and verified[0] == version:
                return verified[1]
            embedder, required_agreement, needs_evidence = self._select_embedder(settings)
            row_count = self._core.size()
            if row_count == 0 and not needs_evidence:
                return embedder
            if required_agreement != CONFIRMED or len(embedder.list_variants()) > 1:
                embedder = self._verify_embedder(embedder, required_agreement, settings, row_count)
            self._verified_embedder = (version, embedder)
            return embedder

    def _select_embedder(self, settings: Report) -> tuple[Embedder, Agreement, bool]:
        """Returns the embedder, its required agreement, and whether it may be another model."""
        version, name = settings["model_version"], settings["model"]
        committing = self._committing_candidate
        if committing is not None and committing.settings["model_version"] != version:
            embedder, required_agreement, initial_settings = committing._replace(settings=settings)
        else:
            embedder, required_agreement, initial_settings = self._candidate
        is_current = initial_settings["model_version"] == version
        if embedder is not None and is_current:
            if required_agreement != CONFIRMED and embedder.declares_other_model(name):
                return embedder, Agreement.REPRODUCED, True
            return embedder, required_agreement, False
        if name is not None and self._database_path is not None:  # noqa: SIM102
            if embedder is None or embedder.name == name or name != initial_settings["model"]:
                location = locate_stored_model(name, self._database_path)
                # A directory can hold another model than it did when the rows were written.
                is_ambiguous = is_model_directory(location)
                is_confirmed = not is_ambiguous or (is_current and required_agreement == CONFIRMED)
                return Embedder(location), CONFIRMED if is_confirmed else Agreement.UNKNOWN, False
        if embedder is None:
            raise InvalidArgument("this database names no model: pass embedder to open")
        return embedder, Agreement.REPRODUCED, True

    def _verify_embedder(
        self, embedder: Embedder, required_agreement: Agreement, settings: Report, row_count: int
    ) -> Embedder:
        state = (settings["model_version"], row_count)
        if self._last_failure is None or self._last_failure[0] != state:
            rows = sample_rows(self._core)
            builders = self._text_builders or (list_prefix_builders(rows[0]) if rows else ())
            variant, agreement = compare_embedder(
                embedder, rows, settings, required_agreement, builders
            )
            if agreement >= required_agreement:
                return variant
            self._last_failure = (state, agreement)
        raise create_mismatch_error(self._last_failure[1], settings)
