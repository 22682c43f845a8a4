"""The fields of an exception: `row`, `reason` and `parameter_names`."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import bitsieve

VALID_VECTORS = [[1.0, 2.0]] * 3


@pytest.fixture
def db(path):
    with bitsieve.open(path, dim=2, embedder=lambda texts: np.ones((len(texts), 2))) as db:
        yield db


def get_fields(error):
    return type(error), str(error), error.reason, error.row, error.parameter_names


def import_table(db, **columns):
    db.upsert_table(pa.table({"vector": VALID_VECTORS} | columns), batch_size=2)


@pytest.mark.parametrize(
    "call",
    [
        lambda db: db.upsert(range(3), [[1, 2], [1, 2], [0, 0]]),
        lambda db: db.upsert(range(3), [[1, 2], [1, 2], [1]]),
        lambda db: db.upsert(range(3), [[1, 2], [1, 2], 1]),
        lambda db: db.upsert([0, 1, 0.5], VALID_VECTORS),
        lambda db: db.upsert([0, 1, "a"], VALID_VECTORS),
        lambda db: db.insert_rows(VALID_VECTORS, ["a", "b", 3]),
        lambda db: db.insert_rows(VALID_VECTORS, metadata=[{}, {}, {1: 2}]),
        lambda db: db.validate_batch(range(3), VALID_VECTORS, metadata=[{}, {}, {"a": b""}]),
        lambda db: db.add_texts(["a", "b", None]),
        lambda db: db.search_batch([[1, 2], [1, 2], [1, np.nan]]),
        lambda db: import_table(db, vector=[[1.0, 2.0], [1.0, 2.0], [0.0, 0.0]]),
        lambda db: import_table(db, vector=[[1.0, 2.0], [1.0, 2.0], None]),
        lambda db: import_table(db, metadata=["{}", "{}", "{"]),
        lambda db: import_table(db, metadata=["{}", "{}", "[]"]),
        lambda db: import_table(db, metadata=['{"a": 1}'] * 3, a=[1, 1, 2]),
        lambda db: import_table(db, image=[None, None, b"x"]),
    ],
)
def test_row_error_has_the_row_index_and_survives_pickling(db, call):
    with pytest.raises(bitsieve.InvalidArgument) as exception_info:
        call(db)
    error = exception_info.value
    assert (error.row, str(error)) == (2, f"row 2: {error.reason}")
    assert not error.reason.startswith("row ")
    assert get_fields(pickle.loads(pickle.dumps(error))) == get_fields(error)


def test_parameter_error_has_parameter_names_and_no_row(db):
    with pytest.raises(bitsieve.InvalidArgument) as exception_info:
        db.insert_rows(VALID_VECTORS, resume_token=("", "value"))
    error = pickle.loads(pickle.dumps(exception_info.value))
    assert (error.row, error.reason, error.parameter_names) == (None, str(error), ("resume_token",))


def test_row_is_not_parsed_from_the_message():
    assert bitsieve.InvalidArgument("row 3: a file name").row is None


@pytest.mark.parametrize("error_class", [bitsieve.Error, *bitsieve.Error.__subclasses__()])
def test_every_exception_class_survives_pickling(error_class):
    error = pickle.loads(pickle.dumps(error_class("reason", 4, ["dim"])))
    assert get_fields(error) == (error_class, "row 4: reason", "reason", 4, ("dim",))
