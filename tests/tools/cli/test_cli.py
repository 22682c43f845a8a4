import json

import numpy as np
import pytest

import bitsieve


def write_lines(file, rows, ending="\n"):
    file.write_bytes("".join(json.dumps(row) + ending for row in rows).encode())
    return file


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_import_allocates_ids_for_npy_rows(cli, path, tmp_path, vectors, dtype, order):
    vectors[0, 0] = 1e-6  # A denormal in float16.
    file = tmp_path / "rows.npy"
    np.save(file, vectors.astype(dtype, order=order))
    assert cli("import", path, file, "--json") == [{"imported": 50, "rows": 50}]
    assert cli("import", path, file, "--json") == [{"imported": 50, "rows": 100}]
    stored_vectors = [row["vector"] for row in cli("get", path, *range(50, 100))]
    assert np.array_equal(np.float32(stored_vectors), vectors.astype(dtype).astype("f4"))
    results = cli("search", path, "--queries", file, "-k", 2, "--json")
    assert [sorted(result["ids"]) for result in results] == [[i, i + 50] for i in range(50)]
    assert cli("dedup", path, "--threshold", 0.9999) == [{"ids": [i, i + 50]} for i in range(50)]


@pytest.mark.parametrize(
    "ids", [[0, -1, 2**53 + 1, 2**63 - 1], ["42", "日本語", "k" * 1000, '"\n']]
)
def test_import_preserves_json_lines_rows(cli, path, tmp_path, ids):
    rows = [
        {"id": id_, "vector": [0.1, i], "document": f"é\n{i}", "metadata": {"n": i, "tags": ["a"]}}
        for i, id_ in enumerate(ids)
    ]
    file = write_lines(tmp_path / "rows.JSONL", rows, "\r\n\r\n")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes())
    cli("import", path, file, "--metric", "l2", "--json")
    assert cli("get", path, "--", *ids) == rows
    [result] = cli(
        "search", path, "--queries", "-", "--where", '{"n":{"$gte":2}}', "--json", stdin="[0.1,0]"
    )
    assert (result["ids"], result["scores"]) == (ids[2:], [2, 3])
    assert result["documents"] == ["é\n2", "é\n3"]
    assert cli("delete", path, "--where", '{"n":3}', "--json") == [{"deleted": 1}]
    assert cli("delete", path, ids[0], "--json") == [{"deleted": 1}]
    assert cli("stats", path, "--json")[0]["rows"] == 2


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"id": 9, "vector": [1]}', "the vector has 1 dimensions, but the database has 2"),
        ('{"id": 9, "vector": [1, 1e300]}', "the vector has infinity at position 1"),
        ('{"id": 9, "vector": [1, null]}', "the vector has no number at position 1"),
        ('{"id": "a", "vector": [1, 2]}', "this database has integer ids, not string ids"),
        ('{"id": 1.5, "vector": [1, 2]}', "the id must be"),
        ('{"id": 9}', 'the row has no "vector"'),
        ('{"id": 9, "vector": [1, 2', "the line is not valid JSON"),
    ],
)
def test_import_rejects_the_batch_of_an_invalid_line(cli, path, tmp_path, line, reason):
    valid_file = write_lines(tmp_path / "good.jsonl", [{"id": 1, "vector": [1, 2]}])
    invalid_file = tmp_path / "bad.jsonl"
    invalid_file.write_text('{"id": 2, "vector": [1, 2]}\n\n' + line)
    error = cli("import", path, valid_file, invalid_file, status=1)
    assert f"bad.jsonl, line 3: {reason}" in error
    assert f"1 rows were imported, up to {valid_file}, line 1" in error
    assert len(bitsieve.open(path)) == 1


def test_exit_status_distinguishes_failures_from_usage_errors(cli, path, tmp_path, vectors):
    file = tmp_path / "rows.npy"
    np.save(file, vectors)
    file.write_bytes(file.read_bytes()[:-1])
    assert "rows.npy is truncated" in cli("import", path, file, status=1)
    assert "all zeros" in cli("import", path, "-", status=1, stdin="[0, 0]")
    assert "there is no database" in cli("stats", path, status=1)
    assert not path.exists()
    assert "is not a Bitsieve database" in cli("stats", tmp_path, status=1)
    for arguments in [
        [],
        ["stats"],
        ["search", path],
        ["delete", path],
        ["search", path, "--queries", file, "-k", -1],
    ]:
        cli(*arguments, status=2)


def test_maintenance_subcommands_print_their_reports(cli, path, tmp_path, vectors):
    np.save(tmp_path / "rows.npy", vectors)
    with bitsieve.open(path, dim=8) as db:
        db.upsert(range(50), vectors)
        assert cli("backup", path, tmp_path / "copy", "--json")[0]["rows"] == 50
        assert "already open for writing" in cli("compact", path, status=1)
    assert cli("tune", path, "--queries", tmp_path / "rows.npy", "--json")[0]["tuned_queries"] == 50
    assert cli("compact", path, "--json")[0]["segments"] == 1
    assert cli("verify", path, "--json")[0]["unreachable_rows"] == 0
    (path / "manifest").write_bytes(b"")
    assert "manifest is damaged" in cli("verify", path, status=1)
    assert cli("repair", path, tmp_path / "repaired", "--json")[0]["rows_saved"] == 50
