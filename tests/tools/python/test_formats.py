"""Every database in tests/data must open with all its rows in every later version.

The tests use only the public API and the manifest's file header, whose layout is fixed. Expected
values come from the reference model in tests/data/specimens.py.
"""

import math
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest

import bitsieve
from tests.data.generate import find_databases, read_format_version, run_step
from tests.data.specimens import SPECIMENS, Delete, Migrate, Rebuild, ReferenceModel, Upsert

DATABASES = find_databases()
# Without originals: the maximum error of a vector, relative to the largest norm in the database.
ESTIMATE_TOLERANCES = {"int8": 0.005, "int4": 0.07, "int2": 0.14}
PCA_TOLERANCE = 0.03
FORMAT_1_MAX_NORM = 1e15
# These have no originals, and a scale that cannot represent a vector of ordinary length.
EXTREME_SCALE_SPECIMENS = ("tiny-first-row-only", "tiny-first-row-clamped")
# Each filter, with an equivalent predicate on a row's metadata.
FILTERS = [
    ({"tags": "red"}, lambda fields: "red" in fields.get("tags", [])),
    ({"tags": {"$nin": ["red", 7]}}, lambda fields: not {"red", 7} & set(fields.get("tags", []))),
    ({"even": True}, lambda fields: fields.get("even") is True),
    ({"common": "yes"}, lambda fields: "common" in fields),
    ({"common": {"$ne": "yes"}}, lambda fields: "common" not in fields),
    ({"rare": True}, lambda fields: "rare" in fields),
    ({"rare": {"$exists": False}}, lambda fields: "rare" not in fields),
    ({"n": {"$in": [0, 9, 10, 21.0, 22]}}, lambda fields: fields.get("n") in (0, 9, 10, 21, 22)),
    ({"n": {"$gte": 20, "$lt": 165}}, lambda fields: 20 <= fields.get("n", -1) < 165),
    ({"price": {"$lte": -0.25}}, lambda fields: fields.get("price", 0) <= -0.25),
    ({"large": {"$gt": 2**62 + 18}}, lambda fields: fields.get("large", 0) > 2**62 + 18),
    ({"date": {"$gte": "2024-07"}}, lambda fields: fields.get("date", "") >= "2024-07"),
    ({"mixed": None}, lambda fields: fields.get("mixed", 0) is None),
    ({"tags": {"$contains": "red"}}, lambda fields: "red" in fields.get("tags", [])),
    (
        {"$or": [{"revision": 1}, {"$not": {"tags": {"$contains": 7}}}]},
        lambda fields: fields.get("revision") == 1 or 7 not in fields.get("tags", []),
    ),
]


def parametrize_databases(name_suffix=""):
    parameters = [(version, name) for version, name in DATABASES if name.endswith(name_suffix)]
    assert parameters, f"no specimen name ends with {name_suffix!r}"
    return pytest.mark.parametrize(("version", "name"), parameters)


@pytest.fixture
def reference(path, version, name):
    """Copies the database to `path`, and returns its reference model."""
    source = DATABASES[version, name]
    if source.is_dir():
        shutil.copytree(source, path)
    else:
        path.mkdir()
        with tarfile.open(source) as archive:
            for member in archive:
                (path / member.name).write_bytes(archive.extractfile(member).read())
    assert read_format_version(path) == version

    model = ReferenceModel.from_specimen(SPECIMENS[name])
    for step in SPECIMENS[name].steps:
        model.apply_step(step)
    if (version, name) == (1, "tiny-first-row-clamped"):
        clamp_stored_norms(model)
    return model


def clamp_stored_norms(reference):
    """Clamps norms in `reference` as format 1 did after a first row with a very small norm."""
    first_norm = np.linalg.norm(reference.get_row(0).vector.astype(float))
    max_norm = FORMAT_1_MAX_NORM * 2.0 ** math.floor(math.log2(first_norm))
    for number in reference.last_upserts.keys() - {0}:
        exponent = math.log2(max_norm / np.linalg.norm(reference.get_row(number).vector))
        reference.last_upserts[number] = Upsert([number], exponent=exponent)


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def compute_stored_vector(vector, settings):
    """Returns what `get` returns for `vector`; without originals, what it estimates."""
    vector = vector.astype(float)
    if settings["originals"] == "fp16":
        scale = 2.0 ** (15 - math.frexp(np.abs(vector).max())[1])
        return np.clip(vector * scale, -32752, 32752).astype(np.float16).astype(float) / scale
    if settings["originals"] == "none" and settings["metric"] == "cosine":
        return vector / np.linalg.norm(vector)
    return vector


def get_expected_rows(reference, numbers=None, settings=None):
    settings = settings or reference.settings
    numbers = reference.last_upserts if numbers is None else numbers
    rows = (reference.get_row(number, settings) for number in numbers)
    return {
        row.id: row._replace(vector=compute_stored_vector(row.vector, settings)) for row in rows
    }


def get_tolerance(settings):
    if settings["originals"] != "none":
        return 0
    return PCA_TOLERANCE if settings["reduce"] else ESTIMATE_TOLERANCES[settings["rescore"]]


def select_rows(rows, predicate):
    return {row_id: row for row_id, row in rows.items() if predicate(row.metadata or {})}


def check_settings(db, reference):
    stats = db.stats()
    expected = reference.settings | {
        "index_dim": reference.settings["index_dim"] or reference.settings["dim"]
    }
    assert {name: stats[name] for name in expected} == expected
    assert stats["calibration"]["tuned_queries"] == reference.tuned_query_count
    assert (stats["unfinished"] is None) == (reference.unfinished_step is None)
    used_ids = list(map(reference.get_id, [*reference.last_upserts, *reference.deleted_numbers]))
    if used_ids and isinstance(used_ids[0], int):
        assert stats["next_id"] == max(0, max(used_ids) + 1)


def check_rows(db, reference, rows):
    assert len(db) == len(rows)
    max_norm = max((np.linalg.norm(row.vector) for row in rows.values()), default=0)
    max_error = get_tolerance(reference.settings) * max_norm
    for records in (db.get(list(rows)), list(db.scan())):
        assert sorted(record.id for record in records) == sorted(rows)
        for record in records:
            expected = rows[record.id]
            assert (record.document, record.metadata) == (expected.document, expected.metadata)
            assert np.linalg.norm(record.vector - expected.vector) <= max_error, record.id
    for number in reference.deleted_numbers:
        assert db.get([reference.get_id(number)]) == [None]


def check_filters(db, rows):
    for where, predicate in FILTERS:
        expected_ids = select_rows(rows, predicate).keys()
        assert db.count(where) == len(expected_ids), where
        assert {record.id for record in db.scan(where)} == expected_ids, where


def compute_scores(vectors, query, metric):
    """Returns the scores by brute force, and their change for a relative vector error of 1."""
    norms, query_norm = np.linalg.norm(vectors, axis=1), np.linalg.norm(query)
    if metric == "l2":
        return np.linalg.norm(vectors - query, axis=1), max(norms.max(), query_norm)
    if metric == "dot":
        return vectors @ query, norms.max() * query_norm
    return vectors @ query / (norms * query_norm), 1


def measure_recall(searchable, queries, rows, settings, **options):
    """Returns the mean recall@10 against brute force on `rows`, and checks every hit's fields."""
    if not rows:
        assert searchable.search(queries[0], 10, **options).ids == []
        return 1
    vectors = np.array([row.vector for row in rows.values()])
    indexes = {row_id: index for index, row_id in enumerate(rows)}
    sign = 1 if settings["metric"] == "l2" else -1
    k = min(10, len(rows))
    is_correct = []
    for query in queries:
        scores, score_scale = compute_scores(vectors, query.astype(float), settings["metric"])
        # Only the component of the error along the query changes a score.
        tolerance = score_scale * (get_tolerance(settings) / 2 + 1e-6)
        hits = searchable.search(query, 10, **options)
        assert len(hits.ids) == len(set(hits.ids)) == k
        assert hits.documents == [rows[row_id].document for row_id in hits.ids]
        assert hits.metadata == [rows[row_id].metadata for row_id in hits.ids]
        assert hits.scores == sorted(hits.scores, reverse=sign < 0)
        expected_scores = scores[[indexes[row_id] for row_id in hits.ids]]
        np.testing.assert_allclose(hits.scores, expected_scores, rtol=0, atol=tolerance)
        is_correct.extend(sign * expected_scores <= np.sort(sign * scores)[k - 1] + tolerance)
    return np.mean(is_correct)


def check_searches(db, reference, rows):
    settings = reference.settings
    queries = reference.make_queries(12, offset=100)  # These are not among the tuned queries.
    assert measure_recall(db, queries, rows, settings, exact=True) == 1
    assert measure_recall(db, queries, rows, settings) >= 0.9
    assert measure_recall(db, queries, rows, settings, ef=100) >= 0.9
    where, predicate = FILTERS[0]
    assert measure_recall(db, queries, select_rows(rows, predicate), settings, where=where) >= 0.9


def check_database(db, reference):
    rows = get_expected_rows(reference)
    check_settings(db, reference)
    check_rows(db, reference, rows)
    check_filters(db, rows)
    check_searches(db, reference, rows)
    assert db.verify()["rows"] == len(rows)


def test_every_specimen_has_a_database():
    assert {name for _, name in DATABASES} == SPECIMENS.keys()


@parametrize_databases()
def test_read_only_open_returns_every_row(path, reference):
    with bitsieve.open(path, readonly=True) as db:
        check_rows(db, reference, get_expected_rows(reference))


@parametrize_databases()
def test_read_only_queries_match_the_reference_and_change_no_file(path, reference):
    original_files = read_files(path)
    with bitsieve.open(path, readonly=True) as db:
        check_database(db, reference)
    assert read_files(path) == original_files


@parametrize_databases()
def test_writable_open_keeps_every_row_through_writes_and_compaction(path, reference, name):
    with bitsieve.open(path) as db:
        check_database(db, reference)
        if name in EXTREME_SCALE_SPECIMENS:
            with pytest.raises(bitsieve.InvalidArgument, match="row 0: the vector has length"):
                db.upsert([reference.get_id(10)], np.ones((1, db.dim)))
            db.rebuild(allow_loss=True)
        run_step(db, reference, Upsert([10, 11, 12, *range(5000, 5040)], revision=9))
        run_step(db, reference, Delete([13, 22, 5001]))
        with bitsieve.open(path, readonly=True) as reader:
            check_database(reader, reference)

    with bitsieve.open(path) as db:
        match reference.unfinished_step:
            case Rebuild() as step:
                run_step(db, reference, replace(step, is_interrupted=False))
            case Migrate() as step:
                run_step(db, reference, replace(step, numbers=None))
        check_database(db, reference)
        db.compact()
        check_database(db, reference)

    with bitsieve.open(path) as db:
        check_database(db, reference)


@parametrize_databases("calibrated-graph")
def test_search_uses_the_stored_graph_and_calibration(path, reference):
    queries = reference.make_queries(50, offset=100)
    with bitsieve.open(path, readonly=True) as db:
        stats = db.stats()
        assert stats["unlinked_rows"] == 0
        assert stats["calibration"]["rows"] > 4096
        assert stats["calibration"]["points"]
        hits = db.search(queries[0], 10, ef=40)
        assert hits.stats["plan"] == "walk"
        assert hits.stats["codes"]["rows"] < len(db) / 4
        rows = get_expected_rows(reference)
        assert measure_recall(db, queries, rows, reference.settings, ef=40) >= 0.9


def read_graph_versions(directory):
    """Returns the format version in the header of each graph file, oldest first."""
    paths = sorted(directory.glob("graph-*"))
    return [int.from_bytes(path.read_bytes()[8:12], "little") for path in paths]


@pytest.mark.parametrize(("version", "name"), [(1, "large-graph")])
def test_a_writer_migrates_the_graph_and_keeps_its_rows_and_recall(path, reference):
    rows = get_expected_rows(reference)
    queries = reference.make_queries(100, offset=100) * np.float32(1.1)
    original_files = read_files(path)
    assert len(rows) >= 5000
    assert read_graph_versions(path) == [1, 1]
    with bitsieve.open(path, readonly=True) as reader:
        original_recall = measure_recall(reader, queries, rows, reference.settings, ef=40)
        original_code_bytes = reader.stats()["tier_bytes"]["codes"]
        assert original_recall >= 0.9
        assert read_files(path) == original_files

        bitsieve.open(path).close()
        assert read_graph_versions(path) == [2]
        with bitsieve.open(path) as writer:
            for db in (reader, writer):
                check_rows(db, reference, rows)
                recall = measure_recall(db, queries, rows, reference.settings, ef=40)
                assert recall >= original_recall - 0.01
                assert db.stats()["tier_bytes"]["codes"] < original_code_bytes
            assert writer.verify()["unreachable_rows"] == 0


@parametrize_databases("rebuild-in-progress")
def test_rebuild_resumes_with_the_rows_already_copied(path, reference):
    step = replace(reference.unfinished_step, is_interrupted=False)
    copied_count = sum(upsert.revision < 2 for upsert in reference.last_upserts.values())
    with bitsieve.open(path) as db:
        assert db.rebuild(**step.options)["resumed_rows"] == copied_count
        reference.apply_step(step)
        check_database(db, reference)


@parametrize_databases("migration-in-progress")
def test_migrate_resumes_with_the_vectors_already_stored(path, reference):
    options = reference.unfinished_step.options
    settings = reference.settings | options
    pending_numbers = reference.last_upserts.keys() - reference.migrated_numbers
    migrated_rows = get_expected_rows(reference, reference.migrated_numbers, settings)
    queries = [row.vector for row in migrated_rows.values()]
    with bitsieve.open(path) as db:
        migration = db.migrate(**options)
        assert migration.remaining == len(pending_numbers)
        assert set(migration.pending(len(db)).ids) == set(map(reference.get_id, pending_numbers))
        assert measure_recall(migration, queries, migrated_rows, settings, exact=True) == 1
