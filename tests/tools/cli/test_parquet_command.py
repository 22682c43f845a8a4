import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import bitsieve
from bitsieve_command import parquet as parquet_command


def write_parquet(file, **columns):
    pq.write_table(pa.table(columns), file)
    return file


def list_resume_tokens(path):
    with bitsieve.open(path, readonly=True) as db:
        return db.list_resume_tokens()


def test_export_then_import_preserves_rows_and_metric(cli, path, tmp_path, vectors):
    with bitsieve.open(path, dim=8, metric="l2", model="m") as db:
        db.upsert(map(str, range(50)), vectors, ["x"] * 50, [{"n": n} for n in range(50)])
        expected = db.get(map(str, range(20)))
    file, where = tmp_path / "ROWS.PARQUET", '{"n": {"$lt": 20}}'
    assert cli("export", path, file, "--where", where, "--json") == [{"exported": 20}]
    assert cli("import", tmp_path / "copy", "--json", file) == [{"imported": 20, "rows": 20}]
    with bitsieve.open(tmp_path / "copy", metric="l2", model="m") as copy:
        assert copy.get(map(str, range(20))) == expected


def test_import_selects_columns_by_flag(cli, path, tmp_path, vectors):
    file = write_parquet(
        tmp_path / "rows.bin", sku=[7], id=["x"], v=[vectors[0]], title=["t"], raw=[b""]
    )
    column_flags = ["--id-column", "sku", "--document-column=title", "--skip-columns", "raw"]
    cli("import", path, file, "--format", "parquet", "--metric", "dot", "--json", *column_flags)
    with bitsieve.open(path, metric="dot") as db:
        assert list(db.scan()) == [bitsieve.Record(7, vectors[0], "t", {"id": "x"})]


def test_import_resumes_without_duplicating_rows(cli, path, tmp_path):
    rows = np.random.default_rng(0).random((4200, 2), np.float32)
    invalid_rows = rows.copy()
    invalid_rows[4100] = np.nan
    first_file = write_parquet(tmp_path / "first.parquet", vector=[[1.0, 1.0]])
    file = write_parquet(tmp_path / "rows.parquet", vector=list(invalid_rows))
    error = cli("import", path, first_file, file, status=1)
    assert all(text in error for text in ("row 4100", "NaN", str(file), "first 4096 rows"))

    write_parquet(file, vector=list(rows[::-1]))
    assert "--no-resume" in cli("import", path, first_file, file, status=1)
    write_parquet(file, vector=list(rows))
    assert cli("import", path, first_file, file, "--json") == [{"imported": 4201, "rows": 4201}]
    with bitsieve.open(path) as db:
        assert np.array_equal([row.vector for row in db.get(range(1, 4201))], rows)
    assert cli("import", path, first_file, "--json") == [{"imported": 1, "rows": 4202}]


def test_import_resumes_from_a_renamed_file(cli, path, tmp_path):
    rows = np.random.default_rng(0).random((4200, 2), np.float32)
    invalid_rows = rows.copy()
    invalid_rows[4100] = np.nan
    # Without exact originals, only the resume token can distinguish two inputs.
    flags = "--originals", "none", "--json"
    cli(
        "import",
        path,
        write_parquet(tmp_path / "a.parquet", vector=list(invalid_rows)),
        *flags,
        status=1,
    )
    unrelated_file = write_parquet(tmp_path / "unrelated.parquet", vector=list(rows[::-1]))
    assert cli("import", path, unrelated_file, *flags)[0]["rows"] == 4096 + 4200
    renamed_file = write_parquet(tmp_path / "b.parquet", vector=list(rows))
    assert cli("import", path, renamed_file, *flags)[0]["rows"] == 2 * 4200
    assert not list_resume_tokens(path)


def test_import_with_no_resume_adds_all_rows_again(cli, path, tmp_path):
    file = write_parquet(tmp_path / "rows.parquet", vector=[[1.0, 2.0]])
    cli("import", path, file, tmp_path / "missing.parquet", status=1)
    renamed_file = file.rename(tmp_path / "renamed.parquet")
    assert cli("import", path, renamed_file, "--no-resume", "--json")[0]["rows"] == 2
    assert not list_resume_tokens(path)


def test_import_rejects_a_changed_or_truncated_prefix(cli, path, tmp_path):
    rows = np.random.default_rng(0).random((4200, 2), np.float32)
    file = write_parquet(tmp_path / "a.parquet", vector=list(rows))
    cli("import", path, file, tmp_path / "missing.parquet", status=1)
    for changed_rows in [*rows[:-1], rows[0]], list(rows[:4096]):
        changed_file = write_parquet(tmp_path / "b.parquet", vector=changed_rows)
        assert "does not begin with the 4200 rows" in cli("import", path, changed_file, status=1)
    assert cli("import", path, file, "--json")[0]["rows"] == 4200


def test_import_resumes_each_of_many_files_separately(cli, path, tmp_path):
    files = [write_parquet(tmp_path / f"{i}.parquet", vector=[[1.0, i]]) for i in range(70)]
    cli("import", path, *files, tmp_path / "missing.parquet", status=1)
    assert len(list_resume_tokens(path)) < 5
    cli("delete", path, 0, "--json")
    assert cli("import", path, *files[::-2], "--json") == [{"imported": 35, "rows": 69}]
    # The only row of the first file was deleted, so that file is imported again.
    assert cli("import", path, *files[::2], "--json") == [{"imported": 35, "rows": 70}]
    assert not list_resume_tokens(path)


def test_import_rejects_a_legacy_journal(cli, path, tmp_path):
    file = write_parquet(tmp_path / "rows.parquet", vector=[[1.0, 2.0]])
    cli("import", path, file, "--json")
    (path / ".parquet-0").write_text("0 0 .")
    assert f"{path / '.parquet-0'} is the journal" in cli("import", path, file, status=1)


def test_failed_command_creates_no_database(cli, path, tmp_path):
    file = write_parquet(tmp_path / "rows.parquet", vector=[[1.0, 2.0], [1.0]])
    assert "row 1: the vector has 1 dimensions" in cli("import", path, file, status=1)
    assert "no such file" in cli("import", path, tmp_path / "missing.parquet", status=1)
    assert "separate command" in cli("import", path, file, "more.npy", status=2)
    assert "not JSON" in cli("export", path, file, "--where", "", status=2)
    assert str(path) in cli("export", path, file, status=1)
    assert not path.exists()


def test_get_exits_silently_on_a_closed_pipe(path):
    with bitsieve.open(path, dim=2) as db:
        db.upsert([1], [[1, 1]], ["x" * 1_000_000])
    command = [Path(sys.executable).with_name("bitsieve"), "get", path, "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_import_detects_a_parquet_directory(cli, path, tmp_path):
    table = pa.table({"id": [1, 2], "vector": [[1.0], [2.0]], "day": [5, 6]})
    pq.write_to_dataset(table, tmp_path / "sales", partition_cols=["day"])
    cli("import", "--metric", "l2", path, "--json", tmp_path / "sales")
    assert [row["metadata"] for row in cli("get", path, 1, 2)] == [{"day": 5}, {"day": 6}]

    # A Parquet file in the database's directory does not select the format.
    pq.write_table(table, path / "copy.parquet")
    (tmp_path / "a.csv").write_text("id,vector\n3,[3]\n")
    assert cli("import", "--json", path, tmp_path / "a.csv")[0]["rows"] == 3


def test_import_names_the_remedy_for_another_directory(cli, path, tmp_path):
    (tmp_path / "rows").mkdir()
    write_parquet(tmp_path / "rows" / "000000_0", vector=[[1.0]])
    assert "--format parquet" in cli("import", path, tmp_path / "rows", status=1)
    assert cli("import", path, tmp_path / "rows", "--format", "parquet", "--json")[0]["rows"] == 1


def test_import_warns_and_succeeds_if_the_last_close_fails(path, tmp_path, monkeypatch, capsys):
    close = bitsieve.Database.close

    def close_and_raise(db):
        close(db)
        raise bitsieve.IoError("the disk is full")

    file = write_parquet(tmp_path / "rows.parquet", vector=[[1.0, 0.0], [0.0, 1.0]])
    with monkeypatch.context() as patch:
        patch.setattr(bitsieve.Database, "close", close_and_raise)
        assert parquet_command.main(["import", str(path), str(file)]) == 0
    stderr = capsys.readouterr().err
    assert "warning: the import is complete" in stderr
    assert "the disk is full" in stderr
    with bitsieve.open(path, readonly=True) as db:
        assert (len(db), db.list_resume_tokens()) == (2, {})
