import pickle
import threading
import tracemalloc

import numpy as np
import pytest

import bitsieve


def rank_by_brute_force(vectors, query, metric):
    float64_vectors = vectors.astype(np.float64)
    if metric == "l2":
        scores = np.linalg.norm(float64_vectors - query, axis=1)
        return np.argsort(scores), scores
    scores = float64_vectors @ query
    if metric == "cosine":
        scores /= np.linalg.norm(float64_vectors, axis=1) * np.linalg.norm(query.astype(np.float64))
    return np.argsort(-scores), scores


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_search_matches_brute_force_after_reopen(path, vectors, metric):
    with bitsieve.open(path, dim=8, metric=metric) as db:
        db.upsert(
            range(50), vectors, [f"text {i}" for i in range(50)], [{"n": i} for i in range(50)]
        )
    with bitsieve.open(path) as db:
        order, scores = rank_by_brute_force(vectors, vectors[3], metric)
        hits = db.search(vectors[3], k=5, exact=True)
        assert hits.ids == order[:5].tolist()
        assert hits.scores == pytest.approx(scores[order[:5]])
        assert hits.documents == [f"text {i}" for i in hits.ids]
        assert [hit.metadata for hit in hits] == [{"n": i} for i in hits.ids]
        assert db.search_batch(vectors, k=5, exact=True)[3].ids == hits.ids
        record, missing_record = db.get([7, 99])
        assert record.vector.tobytes() == vectors[7].tobytes()
        assert (record.id, record.document, record.metadata, missing_record) == (
            7,
            "text 7",
            {"n": 7},
            None,
        )
        assert (db.delete([7, 7, 99]), len(db)) == (1, 49)
        assert (7 in db, 8 in db, "8" in db) == (False, True, False)
        assert db.stats()["metric"] == metric


def test_every_query_method_applies_where(path, vectors):
    vectors[10] = vectors[2] * 3
    with bitsieve.open(path, dim=8) as db:
        db.upsert(
            np.arange(50),
            vectors,
            metadata=[{"n": np.int64(i), "odd": i % 2 == 1} for i in range(50)],
        )
        even_filter = {"odd": False}
        order = [i for i in rank_by_brute_force(vectors, vectors[4], "cosine")[0] if i % 2 == 0]
        assert db.search(vectors[4], 3, even_filter).ids == order[:3]
        assert db.search(vectors[4], 3, even_filter, scan=True).stats["plan"] == "scan"
        assert db.similar(4, 2, even_filter).ids == order[1:3]
        assert sorted(db.search_range(vectors[2], 0.999, even_filter).ids) == [2, 10]
        assert db.duplicates(0.999, even_filter) == [[2, 10]]
        assert len(db.search(vectors[4], group_by="odd")) == 2
        assert not {2, 10} <= set(db.search(vectors[2], 3, diversity=0.7).ids)
        assert db.tune(vectors)["tuned_queries"] == 50
        rows = db.scan({"n": {"$in": range(5)}}, batch_size=2)
        assert db.delete(where=even_filter) == 25
        assert sorted(row.id for row in rows) == [0, 1, 2, 3, 4]
        assert (db.count(), db.count({"n": {"$lt": 10.0}})) == (25, 5)


def test_results_support_equality_slicing_and_pickling(path, vectors):
    with bitsieve.open(path, dim=8) as db:
        db.upsert(range(50), vectors, documents=map(str, range(50)))
        hits = db.search(vectors[0], exact=np.True_)
        assert db.get([1]) == db.get([1]) != db.get([2])
    assert [hit.id for hit in hits[:2]] == hits.ids[:2]
    assert list(pickle.loads(pickle.dumps(hits))) == list(hits)


def test_duplicate_vectors_have_a_cosine_of_exactly_1(path, vectors):
    with bitsieve.open(path, dim=8) as db:
        db.upsert(range(100), np.vstack([vectors, vectors]))
        assert db.duplicates(1.0) == [[i, i + 50] for i in range(50)]
        assert {len(db.search_range(vector, 1.0)) for vector in vectors} == {2}


def copy_as_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert_array",
    [
        lambda a: a.astype(np.float64),
        lambda a: a.astype(np.float16),
        lambda a: a.astype(">f4"),
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: np.frombuffer(b"." + a.tobytes(), np.float32, offset=1).reshape(a.shape),
        np.asfortranarray,
        copy_as_read_only,
        np.ndarray.tolist,
        list,
    ],
)
def test_any_array_layout_matches_contiguous_float32(path, vectors, convert_array):
    expected_vectors = vectors.astype(np.float16).astype(np.float32)
    converted_vectors = convert_array(expected_vectors.copy())
    with bitsieve.open(path, dim=8) as db:
        db.upsert(np.arange(50, dtype=np.int32), converted_vectors)
        assert np.array_equal([row.vector for row in db.get(range(50))], expected_vectors)
        assert (
            db.search(convert_array(expected_vectors[1].copy())).ids
            == db.search(expected_vectors[1]).ids
        )
    assert np.array_equal(converted_vectors, expected_vectors)


@pytest.mark.parametrize(
    "ids", [[0, -1, 2**53 + 1, 2**63 - 1], ["0", "日本語", "k" * 1000, "a\0b"]]
)
def test_ids_round_trip(path, vectors, ids):
    with bitsieve.open(path, dim=8) as db:
        db.upsert(ids, vectors[:4])
        assert [hits.ids[0] for hits in db.search_batch(vectors[:4])] == ids


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("scale", [1e30, 1e-41])
def test_search_matches_brute_force_for_huge_and_denormal_values(path, vectors, metric, scale):
    rows = np.float32(vectors.astype(np.float64) * scale)
    with bitsieve.open(path, dim=8, metric=metric) as db:
        db.upsert(range(50), rows)
        order, scores = rank_by_brute_force(rows, rows[3], metric)
        hits = db.search(rows[3].tolist(), 5)
        assert hits.ids == order[:5].tolist()
        assert hits.scores == pytest.approx(scores[order[:5]], rel=1e-6, abs=0)
        assert db.get([3])[0].vector.tobytes() == rows[3].tobytes()


ONES = np.ones((2, 8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda db: db.upsert([1, 2], np.ones((2, 7))),
            "row 0: the vector has 7 dimensions, but must have 8",
        ),
        (lambda db: db.upsert([1, 2], [[1] * 8, [1] * 9]), "row 1: the vector has 9 dimensions"),
        (lambda db: db.upsert([1, 2], [[1] * 8, [np.nan] * 8]), "row 1: the vector has NaN"),
        (lambda db: db.upsert([1, 2], [[1] * 8, [1e300] * 8]), "row 1: the vector has infinity"),
        (lambda db: db.upsert([1, 2], ONES * 1j), "real numbers"),
        (lambda db: db.upsert([1, 2], None), "real numbers"),
        (lambda db: db.upsert([1], ONES), "1 ids but 2 vectors"),
        (lambda db: db.upsert([1, 2**63], ONES), "row 1: the id must be"),
        (lambda db: db.upsert([1, 2.5], ONES), "row 1: the id must be"),
        (lambda db: db.upsert([1, True], ONES), "row 1: the id must be"),
        (lambda db: db.upsert(["a", "\ud800"], ONES), "row 1: the id must be"),
        (lambda db: db.upsert("ab", ONES), "ids must be a list"),
        (lambda db: db.upsert([1, 2], ONES, documents=[]), "2 ids but 0 documents"),
        (lambda db: db.upsert([1, 2], ONES, documents=["a", 5]), "row 1: the document must be"),
        (lambda db: db.upsert([1, 2], ONES, metadata=[{}, {"a": np.nan}]), "row 1: the metadata"),
        (
            lambda db: db.upsert([1, 2], ONES, metadata=[{}, "x"]),
            "row 1: the metadata is not a JSON object",
        ),
        (lambda db: db.upsert([1, 2], [[1] * 8, [0] * 8]), "row 1: the vector .*zero"),
        (lambda db: db.search(np.ones(7, "f4")), "the query has 7 dimensions, .* has 8"),
        (lambda db: db.search([1.0] * 9), "the query has 9 dimensions, .* has 8"),
        (lambda db: db.search([1.0] * 7 + [1e300]), "the query has infinity"),
        (lambda db: db.search(ONES[0] * np.nan), "the query has NaN"),
        (lambda db: db.search([1.0] * 7 + ["1"]), "real numbers"),
        (lambda db: db.search_batch(np.ones((4, 4))), "row 0: the query has 4 dimensions"),
        (lambda db: db.search(ONES), "search_batch takes several"),
        (lambda db: db.search(ONES[0], k=0), "k must be an integer of at least 1"),
        (lambda db: db.search(ONES[0], recall=98), "recall must be above 0 and at most 1"),
        (lambda db: db.search(ONES[0], where={"a": {"$like": 1}}), r"where.a.\$like: unknown"),
        (lambda db: db.upsert({1, 2}, ONES), "a set has no order"),
        (lambda db: db.upsert([1, 2], ONES, metadata=[{}, {1: 2}]), "row 1: .* must be text"),
        (lambda db: db.delete(), "either ids or where"),
    ],
)
def test_invalid_argument_is_reported_and_writes_nothing(path, call, message):
    with bitsieve.open(path, dim=8) as db:
        with pytest.raises(bitsieve.InvalidArgument, match=message):
            call(db)
        assert len(db) == 0


def test_each_failure_raises_its_exception_class(path, tmp_path, vectors):
    with pytest.raises(bitsieve.NotFound):
        bitsieve.open(path)
    with pytest.raises(ValueError, match="one of cosine, dot, l2"):
        bitsieve.open(path, dim=8, metric="ip")
    assert not path.exists()
    with bitsieve.open(path, dim=8) as db:
        db.upsert(range(50), vectors)
        db.backup(tmp_path / "copy")
        with pytest.raises(bitsieve.Locked):
            bitsieve.open(path)
    next(path.glob("graph-*")).unlink()
    with pytest.raises(bitsieve.Corruption, match=r"graph-.* is missing"):
        bitsieve.open(path)
    report = bitsieve.repair(path, tmp_path / "repaired")
    assert (report["rows_saved"], report["lost_ids"]) == (50, [])
    assert bitsieve.open(tmp_path / "copy").verify()["rows"] == 50


def test_upsert_does_not_copy_a_contiguous_float32_array(path):
    rows = np.random.default_rng(0).random((2000, 1024), np.float32)
    with bitsieve.open(path, dim=1024) as db:
        tracemalloc.start()
        db.upsert(np.arange(len(rows)), rows)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < rows.nbytes / 10


def test_search_batch_releases_the_gil(path):
    rows = np.random.default_rng(0).random((3000, 64), np.float32)
    with bitsieve.open(path, dim=64) as db:
        db.upsert(range(len(rows)), rows)
        search_thread = threading.Thread(
            target=db.search_batch, args=(rows,), kwargs={"threads": 1}
        )
        search_thread.start()
        query_counts = set()
        while search_thread.is_alive():
            query_counts.add(db.stats()["queries"]["count"])
    assert query_counts - {0, len(rows)}


def test_insert_rows_allocates_ids_above_every_earlier_id(path, vectors):
    with bitsieve.open(path, dim=8) as db:
        assert db.insert_rows(vectors[:2]) == [0, 1]
        db.upsert([9], vectors[:1])
        db.delete([9])
        assert db.insert_rows(vectors[2:4], iter("ab"), [None, {"n": 1}]) == [10, 11]
        assert db.get([11]) == [bitsieve.Record(11, vectors[3], "b", {"n": 1})]
        assert db.insert_rows([]) == []
        with pytest.raises(bitsieve.InvalidArgument, match="documents"):
            db.insert_rows(vectors[:2], ["a"])
        assert len(db) == 4


def test_validate_batch_raises_as_upsert_does_and_writes_nothing(path, vectors):
    with bitsieve.open(path, dim=8) as db:
        db.validate_batch([1], vectors[:1], ["a"], [{"n": 1}])
        assert (len(db), db.get_settings()["id_kind"]) == (0, db.stats()["id_kind"])
        db.upsert(["a"], vectors[:1])
        for batch in (([1], vectors[:1]), (["b"], np.zeros(8)), (["b"], vectors[:2])):
            errors = []
            for call in (db.validate_batch, db.upsert):
                with pytest.raises(bitsieve.InvalidArgument) as error:
                    call(*batch)
                errors.append(str(error.value))
            assert errors[0] == errors[1]


def test_get_settings_changes_model_version_only_at_a_migration(path, vectors):
    with bitsieve.open(path, dim=8, metric="dot", model="old") as db:
        db.insert_rows(vectors)
        db.rebuild()
        expected = {"dim": 8, "metric": "dot", "model": "old", "model_version": 0}
        assert expected.items() <= db.get_settings().items()
        migration = db.migrate(8)
        migration.put(migration.pending(), vectors)
        migration.commit()
        assert db.get_settings()["model_version"] != 0


def test_group_keys_are_equal_for_equal_values_in_different_databases(tmp_path, vectors):
    def get_group_key(name, metadata):
        with bitsieve.open(tmp_path / name, dim=8, durability="process") as db:
            db.insert_rows(vectors[:1], metadata=[metadata])
            assert db.search(vectors[0]).group_keys == [None]
            return pickle.loads(pickle.dumps(db.search(vectors[0], group_by="f"))).group_keys[0]

    values = [3, 3.0, "3", 1, True, None]
    keys = [get_group_key(str(index), {"f": value}) for index, value in enumerate(values)]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3, 4, 5]
    assert None not in keys
    assert get_group_key("absent", {"other": 3}) is None
