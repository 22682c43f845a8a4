"""Resuming `bitsieve import` after an error, an interrupt or a kill."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import bitsieve

COMMAND = Path(sys.executable).with_name("bitsieve")
BATCH_SIZE = 8192
ROW_COUNT = BATCH_SIZE + 50


@pytest.fixture
def lines():
    """JSON lines of two-dimensional vectors. The first component of row i is i."""
    values = np.random.default_rng(0).integers(0, 1000, ROW_COUNT)
    return [f"[{i},{value}]\n" for i, value in enumerate(values)]


@pytest.fixture
def import_lines(cli, path, tmp_path):
    def run_import(lines, *flags, name="a.jsonl", status=0):
        (tmp_path / name).write_text("".join(lines))
        return cli(
            "import", path, tmp_path / name, *flags, "--metric", "l2", "--json", status=status
        )

    return run_import


def read_first_components(cli, path):
    return {row["id"]: row["vector"][0] for row in cli("export", path, "-")}


def list_resume_tokens(path):
    with bitsieve.open(path, readonly=True) as db:
        return db.list_resume_tokens()


def test_import_resumes_from_a_corrected_and_renamed_file(cli, path, import_lines, lines):
    error = import_lines([*lines[:-1], "[1,1e99]"], status=1)
    assert f"line {ROW_COUNT}: the vector has infinity" in error
    assert f"{BATCH_SIZE} rows were imported, up to" in error
    import_lines(["[-1,0]"], name="other.jsonl")
    assert "--no-resume" in import_lines(["[5,5]\n", *lines[1:]], status=1)
    report = import_lines(lines, name="corrected.jsonl")
    assert report == [{"imported": ROW_COUNT, "rows": ROW_COUNT + 1, "already_stored": BATCH_SIZE}]
    expected = [*range(BATCH_SIZE), -1, *range(BATCH_SIZE, ROW_COUNT)]
    assert read_first_components(cli, path) == dict(enumerate(expected))
    assert not list_resume_tokens(path)


def test_import_rejects_a_changed_or_truncated_prefix(tmp_path, import_lines, lines):
    import_lines(lines, tmp_path / "missing.jsonl", status=1)
    for changed_lines in [*lines[:-1], "[5,5]"], lines[:BATCH_SIZE], lines[:-1]:
        error = import_lines(changed_lines, name="renamed.jsonl", status=1)
        assert f"does not begin with the {ROW_COUNT} rows" in error
        assert "nothing was imported" in error
    assert import_lines(lines)[0]["rows"] == ROW_COUNT


def test_import_starts_over_only_if_every_committed_row_was_deleted(
    cli, path, tmp_path, import_lines, lines
):
    missing_file = tmp_path / "missing.jsonl"
    import_lines(lines[:2], missing_file, status=1)
    cli("delete", path, 0, "--json")
    import_lines(lines[:2], missing_file, status=1)
    assert read_first_components(cli, path) == {1: 1}
    cli("delete", path, 1, "--json")
    assert import_lines(lines[:2]) == [{"imported": 2, "rows": 2}]
    assert read_first_components(cli, path) == {2: 0, 3: 1}


def test_import_resumes_each_of_many_files_separately(cli, path, tmp_path, lines):
    files = [tmp_path / f"{i}.jsonl" for i in range(100)]
    for file, line in zip(files, lines, strict=False):
        file.write_text(line)
    flags = "--metric", "l2", "--json"
    cli("import", path, *files, files[0], tmp_path / "missing.jsonl", *flags, status=1)
    assert len(list_resume_tokens(path)) < 5
    for subset in files[::-2], [*files[::2], files[0]]:
        [report] = cli("import", path, *subset, *flags)
        assert report == {"imported": len(subset), "rows": 101, "already_stored": len(subset)}
    assert not list_resume_tokens(path)


def test_import_with_no_resume_adds_all_rows_again(path, tmp_path, import_lines):
    import_lines(["[1,0]"], tmp_path / "missing.jsonl", status=1)
    assert import_lines(["[1,0]"], "--no-resume") == [{"imported": 1, "rows": 2}]
    assert not list_resume_tokens(path)


def test_import_rejects_a_legacy_journal(path, import_lines):
    import_lines(["[1,0]"])
    (path / ".import-0").write_bytes(bytes(32))
    assert f"{path / '.import-0'} is the journal" in import_lines(["[1,0]"], status=1)
    (path / ".import-0").unlink()
    assert import_lines(["[1,0]"])[0]["rows"] == 2


def test_import_rewrites_rows_with_ids_only_if_they_differ(import_lines):
    line = '{"id":1,"vector":[1,2],"text":"a"}'
    import_lines([line])
    assert import_lines([line]) == [{"imported": 1, "rows": 1, "already_stored": 1}]
    assert import_lines([line.replace("2", "3")]) == [{"imported": 1, "rows": 1}]


def test_import_resumes_after_repeated_kills(cli, path, tmp_path, lines):
    files = [tmp_path / f"{start}.jsonl" for start in range(0, 3000, 100)]
    for start, file in zip(range(0, 3000, 100), files, strict=True):
        file.write_text("".join(lines[start : start + 100]))
    command = [COMMAND, "import", path, *files, "--metric", "l2", "--json"]
    delay_s, attempt_count, report = 0.001, 0, b""
    while not report:
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            time.sleep(delay_s)
            child.kill()
            report = child.stdout.read()
        assert child.returncode in (0, -signal.SIGKILL)
        delay_s, attempt_count = delay_s * 1.25, attempt_count + 1
    assert attempt_count > 1
    assert json.loads(report)["rows"] == 3000
    assert read_first_components(cli, path) == {i: i for i in range(3000)}


def test_import_from_a_pipe_reports_committed_rows_on_sigint(cli, path, lines):
    arguments = ["import", path, "-", "--metric", "l2", "--json"]
    with subprocess.Popen(
        [COMMAND, *arguments],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        child.stdin.write("".join(lines))
        child.stdin.flush()
        while child.poll() is None and not (
            (path / "manifest").exists() and list_resume_tokens(path)
        ):
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        error = child.communicate()[1]
    assert child.returncode == -signal.SIGINT
    assert f"{BATCH_SIZE} rows were imported, up to standard input, line {BATCH_SIZE}" in error
    assert "interrupted; " in error
    assert cli(*arguments, stdin="".join(lines))[0]["rows"] == ROW_COUNT
