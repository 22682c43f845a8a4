"""`eval`, `rebuild` and `plan`, and the behavior that all subcommands share."""

import json
import math
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

COMMAND = Path(sys.executable).with_name("bitsieve")


def run_command(*arguments):
    return subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, check=True
    ).stdout.decode()


def start_on_terminal(*arguments):
    """Returns the process, and the descriptor that reads its standard error."""
    master_descriptor, slave_descriptor = pty.openpty()
    child = subprocess.Popen(
        [COMMAND, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=slave_descriptor,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(slave_descriptor)
    return child, master_descriptor


def read_until(master_descriptor, pattern):
    output = ""
    while not re.search(pattern, output):
        output += os.read(master_descriptor, 4096).decode()  # Raises after the process exits.
    return output


@pytest.fixture(autouse=True)
def isolate_cache_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("BITSIEVE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.fixture
def stored_vectors(cli, path, tmp_path):
    """Imports and returns 400 vectors that span an 8-dimensional subspace of 64 dimensions."""
    random = np.random.default_rng(0)
    rows = np.float32(random.normal(size=(400, 8)) @ random.normal(size=(8, 64)))
    np.save(tmp_path / "base.npy", rows)
    np.save(tmp_path / "q.npy", rows[:4])
    cli("import", path, tmp_path / "base.npy", "--json")
    return rows


def test_help_of_every_subcommand_lists_examples_and_json():
    subcommands = re.findall(
        r"^  (\w+)  ", run_command("--help").partition("ubcommands:")[2], re.MULTILINE
    )
    assert {"import", "export", "eval", "rebuild", "plan", "backup"} <= set(subcommands)
    for subcommand in subcommands:
        help_text = run_command(subcommand, "--help")
        assert f"bitsieve {subcommand} " in help_text.partition("Examples:")[2]
        assert "--json" in help_text


def test_numeric_flags_accept_only_decimal_values(cli, path, tmp_path, stored_vectors):
    search = "search", path, "--queries", tmp_path / "q.npy", "--json"
    assert len(cli(*search, "-k", "010")[0]["ids"]) == 10
    for invalid_value in "0x10", "1.5", "0", "", "1e99":
        assert "-k must be an integer" in cli(*search, "-k", invalid_value, status=2)
    assert "--recall must be" in cli(*search, "--recall", "nan", status=2)


def test_search_get_and_delete_select_the_expected_ids(cli, path, tmp_path, stored_vectors):
    unit_vectors = stored_vectors / np.linalg.norm(stored_vectors, axis=1, keepdims=True)
    scores = unit_vectors @ unit_vectors[0]
    ranked_ids = np.argsort(-scores).tolist()
    assert cli("search", path, "--similar", 0, "-k", 3, "--json")[0]["ids"] == ranked_ids[1:4]
    range_results = cli(
        "search", path, "--queries", tmp_path / "q.npy", "--threshold", 0.5, "--exact", "--json"
    )
    assert range_results[0]["ids"] == ranked_ids[: (scores >= 0.5).sum()]
    assert [row["id"] for row in cli("get", path, "--ids", "-", stdin="5\n3\n")] == [5, 3]
    assert cli("delete", path, "--ids", "-", "--json", stdin="5\n3\n") == [{"deleted": 2}]


def test_import_applies_settings_to_a_new_database(cli, path, tmp_path, vectors):
    np.save(tmp_path / "a.npy", vectors)
    settings = {"rescore": "int4", "originals": "fp16", "index_dim": 4, "degree": 20}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    cli("import", path, tmp_path / "a.npy", *flags, "--durability", "process", "--json")
    assert cli("stats", path, "--json")[0].items() >= settings.items()
    assert "int4" in cli("import", path, tmp_path / "a.npy", "--rescore", "int8", status=1)


@pytest.mark.parametrize(
    "judgements", ["query-id\tcorpus-id\tscore\n0\t0\t1\n1\t{}\t1\n", "0 0 0 1\n1 Q0 {} 1\n2 0 2 0"]
)
def test_eval_reports_ndcg_for_each_label(cli, path, tmp_path, stored_vectors, judgements):
    third_nearest_id = np.argsort(
        -(stored_vectors @ stored_vectors[1]) / np.linalg.norm(stored_vectors, axis=1)
    )[2]
    (tmp_path / "qrels").write_text(judgements.format(third_nearest_id))
    (tmp_path / "labels").write_text("head\ntail\ntail\ntail\n")
    arguments = ["eval", path, "--queries", tmp_path / "q.npy", "--exact"]
    arguments += ["--relevance", tmp_path / "qrels", "--labels", tmp_path / "labels"]
    [report] = cli(*arguments, "--json")
    assert (report["recall"], report["truth_was_cached"]) == (1, False)
    assert report["groups"]["head"]["ndcg"] == pytest.approx(1)
    assert report["groups"]["tail"]["ndcg"] == pytest.approx(1 / math.log2(4))
    cached_arguments = [*arguments, "--json", "--truth-cache", tmp_path / "truth"]
    assert not cli(*cached_arguments)[0]["truth_was_cached"]
    [cached_report] = cli(*cached_arguments)
    assert (cached_report["truth_was_cached"], cached_report["groups"]) == (True, report["groups"])
    assert not cli(*cached_arguments, "--no-truth-cache")[0]["truth_was_cached"]
    assert re.search(r'"tail" +3 +1.0000 +0.5000', run_command(*arguments))
    (tmp_path / "qrels").write_text("4,0,1")
    assert "qrels, line 1: the queries have no ids" in cli(*arguments, status=1)


def test_eval_caches_nothing_by_default_and_removes_legacy_truth_caches(
    cli, path, tmp_path, stored_vectors
):
    names = ["cache/truth", "xdg/bitsieve/truth", "home/.cache/bitsieve/truth"]
    directories = [tmp_path / name for name in names]
    for directory in directories:
        directory.mkdir(parents=True)
        (directory / "truth-9f3c0a17be44d205").write_text("an id")
        (directory / "truth-notes.txt").write_text("not a cache file")
    for _ in range(2):
        assert not cli("eval", path, "--json")[0]["truth_was_cached"]
    for directory in directories:
        assert [entry.name for entry in directory.iterdir()] == ["truth-notes.txt"]


def test_eval_sweep_prints_flags_that_rebuild_accepts(cli, path, tmp_path, stored_vectors):
    page = tmp_path / "sweep.html"
    output = run_command("eval", path, "--sweep", "--target", 0.9, "--report", page)
    assert "<svg" in page.read_text()
    flags = output.splitlines()[-1].partition(",")[0].split()
    [report] = cli("rebuild", path, *flags, "--allow-loss", "--json")
    assert report["index_dim"] == int(flags[1])
    assert "--sweep" in cli("eval", path, "--target", 0.9, status=2)


def test_rebuild_switches_only_if_its_checks_pass(cli, path, tmp_path, stored_vectors):
    def get_index_dim():
        return cli("stats", path, "--json")[0]["index_dim"]

    assert "Nothing was changed" in run_command("rebuild", path, "--index-dim", 16, "--dry-run")
    assert "--allow-loss" in cli("rebuild", path, "--originals", "none", status=1)
    lossy_flags = "--index-dim", 2, "--reduce", "truncate", "--originals", "none", "--allow-loss"
    assert "recall" in cli("rebuild", path, *lossy_flags, "--min-recall", 0.9, status=1)
    assert get_index_dim() == 64
    (tmp_path / "weights").write_text("1\n" * 400)
    sample_flags = "--sample", tmp_path / "base.npy", "--weights", tmp_path / "weights"
    recall_flags = "--min-recall", 0.9, "--queries", tmp_path / "q.npy"
    [report] = cli("rebuild", path, "--index-dim", 16, *sample_flags, *recall_flags, "--json")
    assert (report["rows"], report["evaluation"]["queries"], get_index_dim()) == (400, 4, 16)
    assert cli("rebuild", path, "--abandon", "--json") == [{"abandoned": None, "freed_bytes": 0}]
    cli("rebuild", path, "--abandon", "--degree", 20, status=2)


def test_rebuild_error_spells_parameters_as_flags(cli, path, tmp_path, stored_vectors):
    error = cli("rebuild", path, "--sample", tmp_path / "base.npy", status=1)
    assert '--sample is used only with --reduce "pca" and --index-dim below 64' in error
    error = cli("rebuild", path, "--index-dim", 65, status=1)
    assert "--index-dim must be from 1 to dim, which is 64, got 65" in error


def test_rebuild_shows_progress_and_resumes_after_sigint(cli, path, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(12_000, 16)))
    child, master_descriptor = start_on_terminal("import", path, tmp_path / "a.npy")
    read_until(master_descriptor, r"[\d,]+ \(\d+%\), [\d,]+ per second, \d+:\d\d left")
    assert child.wait() == 0
    os.close(master_descriptor)

    child, master_descriptor = start_on_terminal("rebuild", path, "--degree", 64)
    read_until(master_descriptor, "copying")
    child.send_signal(signal.SIGINT)
    read_until(master_descriptor, "the same command resumes")
    assert child.wait() == -signal.SIGINT
    os.close(master_descriptor)
    assert cli("stats", path, "--json")[0]["unfinished"]
    assert cli("rebuild", path, "--degree", 64, "--json")[0]["rows"] == 12_000
    assert not cli("stats", path, "--json")[0]["unfinished"]


def test_plan_estimates_capacity_and_disk_size(cli):
    arguments = "plan", "--rows", "40M", "--dim", 768
    [plan] = cli(*arguments, "--ram", "16GiB", "--json")
    assert (plan["rows"], plan["fits"]) == (40_000_000, True)
    assert plan["disk_bytes"] > 40_000_000 * 768 * 5
    [decimal_plan] = cli(*arguments, "--ram", "16GB", "--json")
    assert decimal_plan["most_rows"] / plan["most_rows"] == pytest.approx(1e9 / 2**30, rel=0.02)
    assert "40,000,000 rows do not fit" in run_command(*arguments, "--ram", "1G")
    assert json.loads(run_command(*arguments, "--originals", "none", "--json"))["disk_bytes"] < 45e9
    assert "--ram must be a size" in cli(*arguments, "--ram", "8 gigs", status=2)
