"""Definitions of the checked-in databases, and a reference model of their contents.

The databases are never written again, so no existing definition, and no value that a function here
returns, may change. Vectors come from SHAKE-256 and exact arithmetic, and so are the same on every
platform and NumPy version. This module does not import Bitsieve.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

DATA_DIRECTORY = Path(__file__).parent
DEFAULT_SETTINGS = {
    "dim": 24,
    "metric": "cosine",
    "rescore": "int8",
    "originals": "fp32",
    "index_dim": None,
    "reduce": None,
    "degree": None,
    "model": None,
}
CLUSTER_COUNT = 12
TINY_EXPONENT = -70
FIRST_QUERY_NUMBER = 1_000_000
WORDS = ("river", "running", "engines", "café", "the", "quiet", "harbor", "東京", "indexed", "maps")

Settings = dict[str, Any]
Vector = npt.NDArray[np.float32]


class Row(NamedTuple):
    id: int | str
    vector: Vector
    document: str | None
    metadata: dict[str, Any] | None


@dataclass(frozen=True)
class Upsert:
    """Writes one batch. Each `revision` gives other values; vectors are scaled by 2**`exponent`."""

    numbers: Sequence[int]
    revision: int = 0
    exponent: int = 0


@dataclass(frozen=True)
class Delete:
    numbers: Sequence[int]


@dataclass(frozen=True)
class Checkpoint:
    """If `is_failing`, the segment cannot be written, which leaves a closed log to replay."""

    is_failing: bool = False


@dataclass(frozen=True)
class Tune:
    query_count: int


@dataclass(frozen=True)
class Rebuild:
    """Calls `rebuild(**options)`. If `is_interrupted`, it raises once the rows are copied."""

    options: Settings
    is_interrupted: bool = False


@dataclass(frozen=True)
class Migrate:
    """Calls `migrate(**options)` and puts the rows `numbers`, or puts all rows and commits."""

    options: Settings
    numbers: Sequence[int] | None = None


Step = Upsert | Delete | Checkpoint | Tune | Rebuild | Migrate


def make_uniform_values(seed: str, count: int) -> npt.NDArray[np.float64]:
    """Returns `count` multiples of 2**-15 in [-1, 1)."""
    digest = hashlib.shake_256(seed.encode()).digest(2 * count)
    return np.frombuffer(digest, "<i2").astype(np.float64) / 32768


def make_vector(number: int, revision: int, settings: Settings) -> Vector:
    """Returns a clustered vector. Odd dimensions are small, so PCA and truncation differ."""
    dim, model = settings["dim"], settings["model"]
    center = make_uniform_values(f"{model} cluster {number % CLUSTER_COUNT}", dim)
    offset = make_uniform_values(f"{model} row {number} revision {revision}", dim)
    vector = (center + offset * 0.75) * (1 + number % 5 / 4)
    vector[1::2] /= 64
    return vector.astype(np.float32)


def make_document(number: int, revision: int) -> str | None:
    if number % 17 == 3:
        return None
    words = [WORDS[(number // divisor + revision) % len(WORDS)] for divisor in (1, 3, 10)]
    return "" if number == 4 else f"document {number}: {' '.join(words)}"


def make_metadata(number: int, revision: int) -> dict[str, Any] | None:
    """In a segment of 4,600 rows, `rare`, `even` and `common` each use another bitmap kind."""
    if number % 97 == 5:
        return None
    metadata: dict[str, Any] = {
        "n": number,
        "even": number % 2 == 0,
        "common": "yes",
        "revision": revision,
        "price": number % 40 / 4 - 2,
        "tags": [tag for bit, tag in enumerate(("red", "green", 7)) if number >> bit & 1],
        "mixed": ("red", ["red", "blue"], None, 3, [3.0, True])[number % 5],
    }
    if number % 34 == 0:
        metadata["rare"] = True
    if number % 9 == 0:
        metadata["date"] = f"2024-{number % 12 + 1:02}-15"
        metadata["large"] = 2**62 + number
        metadata["author"] = {"name": WORDS[number % 10], "posts": [{"year": 2000 + number % 4}]}
    if number % 50 == 1:
        metadata["author.name"] = "river"
    return metadata


def make_integer_row(number: int, revision: int, settings: Settings) -> Row:
    row_id = {1: -(2**63), 2: 2**53 + 1}.get(number, 7 * number - 300)
    vector = make_vector(number, revision, settings)
    return Row(row_id, vector, make_document(number, revision), make_metadata(number, revision))


def make_string_row(number: int, revision: int, settings: Settings) -> Row:
    row_id = {1: "clé/東京 🙂", 2: "long " * 40, 6: "123"}.get(number, f"row {number}")
    return make_integer_row(number, revision, settings)._replace(id=row_id)


def make_basic_row(number: int, revision: int, settings: Settings) -> Row:
    vector = np.array([number % 7 + 1, number % 11, number % 13, number % 400 / 8], np.float32)
    vector[0] += revision
    return Row(
        f"row {number}", vector, f"document {number}", {"n": number, "even": number % 2 == 0}
    )


def make_repeating_row(number: int, revision: int, settings: Settings) -> Row:
    """Has no text, and one of 1,300 vectors for each revision, so that archives compress well."""
    return Row(number, make_vector(number % 1300, revision, settings), None, None)


@dataclass(frozen=True)
class Specimen:
    """A database: the `options` of `open`, and the `steps` applied to it.

    Unless `is_closed`, the writer exits without closing, which leaves an unreplayed log.
    """

    options: Settings
    steps: Sequence[Step]
    make_row: Callable[[int, int, Settings], Row] = make_integer_row
    is_closed: bool = True


@dataclass
class ReferenceModel:
    """The state that a database must have after a sequence of steps."""

    make_row: Callable[[int, int, Settings], Row]
    settings: Settings
    last_upserts: dict[int, Upsert] = field(default_factory=dict)
    deleted_numbers: set[int] = field(default_factory=set)
    migrated_numbers: set[int] = field(default_factory=set)
    tuned_query_count: int = 0
    unfinished_step: Rebuild | Migrate | None = None

    @classmethod
    def from_specimen(cls, specimen: Specimen) -> "ReferenceModel":
        """Returns the model of the empty database, before `specimen.steps`."""
        reduction = {"reduce": "truncate"} if "index_dim" in specimen.options else {}
        return cls(specimen.make_row, DEFAULT_SETTINGS | specimen.options | reduction)

    def get_id(self, number: int) -> int | str:
        return self.make_row(number, 0, self.settings).id

    def get_row(self, number: int, settings: Settings | None = None) -> Row:
        """Returns the live row `number` as it was given, with its vector under `settings`."""
        upsert = self.last_upserts[number]
        row = self.make_row(number, upsert.revision, settings or self.settings)
        return row._replace(vector=row.vector * np.float32(2.0**upsert.exponent))

    def make_queries(self, count: int, offset: int = 0) -> Vector:
        numbers = range(FIRST_QUERY_NUMBER + offset, FIRST_QUERY_NUMBER + offset + count)
        return np.array([self.make_row(number, 0, self.settings).vector for number in numbers])

    def apply_step(self, step: Step) -> None:
        match step:
            case Upsert(numbers):
                self.last_upserts.update(dict.fromkeys(numbers, step))
                self.deleted_numbers.difference_update(numbers)
                self.migrated_numbers.difference_update(numbers)
            case Delete(numbers):
                for number in numbers:
                    self.last_upserts.pop(number, None)
                self.deleted_numbers.update(numbers)
                self.migrated_numbers.difference_update(numbers)
            case Tune(query_count):
                self.tuned_query_count = query_count
            case Rebuild(is_interrupted=True):
                self.unfinished_step = step
            case Rebuild(options):
                self.settings |= {name: options[name] for name in options.keys() - {"allow_loss"}}
                self.unfinished_step = None
            case Migrate(options, None):
                self.settings |= options | {"index_dim": None, "reduce": None}
                self.migrated_numbers.clear()
                self.tuned_query_count = 0
                self.unfinished_step = None
            case Migrate(_, numbers) if numbers is not None:
                self.migrated_numbers.update(self.last_upserts.keys() & set(numbers))
                self.unfinished_step = step


# Two segments, with deleted and replaced rows in the first.
EDIT_STEPS: list[Step] = [
    Upsert(range(160)),
    Checkpoint(),
    Delete(range(10, 160, 30)),
    Upsert([*range(20, 26), *range(160, 170)], revision=1),
]
LATER_EDIT_STEPS: list[Step] = [Upsert([7, 8, *range(170, 200)], revision=2), Delete([9, 21, 171])]
TINY_UPSERT = Upsert([0], exponent=TINY_EXPONENT)
MIGRATION_OPTIONS = {"dim": 20, "model": "second-model", "metric": "dot"}

SPECIMENS = {
    # In format 1, this is the directory format-1: a backup taken while the writer was open.
    "basic": Specimen(
        {"dim": 4, "metric": "l2", "model": "specimen"},
        [
            Upsert(range(290)),
            Delete([0]),
            Tune(20),
            Upsert(range(290, 295)),
            Delete([29]),
            Tune(20),
            Upsert(range(295, 300)),
        ],
        make_basic_row,
        is_closed=False,
    ),
    "empty": Specimen({}, []),
    "cosine-int8-fp32": Specimen({}, EDIT_STEPS),
    "cosine-int4-none": Specimen(
        {"rescore": "int4", "originals": "none"}, EDIT_STEPS, make_string_row
    ),
    "dot-int4-fp16": Specimen(
        {"metric": "dot", "rescore": "int4", "originals": "fp16", "degree": 16},
        EDIT_STEPS,
        make_string_row,
    ),
    "dot-int8-none": Specimen({"metric": "dot", "originals": "none"}, EDIT_STEPS),
    "l2-int2-none": Specimen({"metric": "l2", "rescore": "int2", "originals": "none"}, EDIT_STEPS),
    # The index is wider than the minimum of 256 dimensions, and is padded to 384.
    "wide": Specimen(
        {"dim": 301, "metric": "l2", "rescore": "int4", "originals": "fp16"}, [Upsert(range(40))]
    ),
    "truncated": Specimen({"index_dim": 16, "rescore": "int4"}, EDIT_STEPS, make_string_row),
    "pca": Specimen(
        {"metric": "l2"},
        [
            *EDIT_STEPS,
            Rebuild({"index_dim": 12, "reduce": "pca", "originals": "none", "allow_loss": True}),
            *LATER_EDIT_STEPS,
        ],
    ),
    "calibrated-graph": Specimen(
        {"rescore": "int2", "originals": "fp16"},
        [
            Upsert(range(4600)),
            Checkpoint(),
            Tune(60),
            Delete(range(10, 4600, 101)),
            Upsert([*range(20, 30), *range(4600, 4650)], revision=1),
            Checkpoint(),
            Upsert([4650]),  # Few enough links change that they are saved as a file of changes.
        ],
    ),
    # The graph has reclaimed nodes, reused row ids, nodes of deleted rows, and a delta file.
    "large-graph": Specimen(
        {"dim": 8, "metric": "l2"},
        [
            Upsert(range(5600)),
            Checkpoint(),
            Delete(range(3, 5600, 14)),
            Checkpoint(),
            Upsert(range(5600, 5700)),
            Delete(range(4, 5600, 140)),
            Checkpoint(),
            Upsert([5700]),
        ],
        make_repeating_row,
    ),
    "single-first-row": Specimen(
        {"metric": "l2", "originals": "none"}, [Upsert([0]), Checkpoint(), Upsert(range(1, 140))]
    ),
    "unreplayed-log": Specimen(
        {"metric": "dot", "rescore": "int2"},
        [*EDIT_STEPS, *LATER_EDIT_STEPS, Upsert([9], revision=3)],
        make_string_row,
        is_closed=False,
    ),
    "two-logs-no-segment": Specimen(
        {"rescore": "int4", "originals": "none"},
        [
            Upsert(range(270)),
            Checkpoint(is_failing=True),
            Delete([2, 30]),
            Upsert([31], revision=1),
        ],
        is_closed=False,
    ),
    "migration-finished": Specimen(
        {"model": "first-model", "rescore": "int2"},
        [*EDIT_STEPS, Migrate(MIGRATION_OPTIONS), *LATER_EDIT_STEPS],
    ),
    "migration-in-progress": Specimen(
        {"model": "first-model", "rescore": "int2"},
        [*EDIT_STEPS, Migrate(MIGRATION_OPTIONS, range(100)), *LATER_EDIT_STEPS],
    ),
    "unclosed-migration-in-progress": Specimen(
        {"model": "first-model", "rescore": "int2"},
        [*EDIT_STEPS, Migrate(MIGRATION_OPTIONS, range(100)), *LATER_EDIT_STEPS],
        make_string_row,
        is_closed=False,
    ),
    "rebuild-in-progress": Specimen(
        {"rescore": "int2"},
        [
            *EDIT_STEPS,
            Rebuild({"index_dim": 12, "reduce": "pca"}, is_interrupted=True),
            *LATER_EDIT_STEPS,
        ],
    ),
    # A rebuild that changes only the precision copies the graph.
    "precision-rebuild-in-progress": Specimen(
        {"metric": "l2", "rescore": "int2"},
        [
            *EDIT_STEPS,
            Rebuild({"originals": "fp16", "allow_loss": True}, is_interrupted=True),
            *LATER_EDIT_STEPS,
        ],
        make_string_row,
    ),
    # In format 1 the first write fixes the scale, and the norms of much longer vectors are clamped.
    "tiny-first-row-fp32": Specimen({"metric": "l2"}, [TINY_UPSERT, Upsert(range(1, 40))]),
    "tiny-first-row-only": Specimen({"metric": "l2", "originals": "none"}, [TINY_UPSERT]),
    "tiny-first-row-clamped": Specimen(
        {"metric": "l2", "originals": "none"}, [TINY_UPSERT, Upsert(range(1, 40))]
    ),
}
