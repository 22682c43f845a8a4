import io
import signal
import sys

import numpy as np
import pytest

import bitsieve
from bitsieve import _progress

VECTORS = np.random.default_rng(0).normal(size=(2000, 32))


@pytest.fixture
def db(path):
    with bitsieve.open(path, dim=32) as db:
        db.upsert(range(len(VECTORS)), VECTORS)
        yield db


class MockTerminal(io.StringIO):
    def isatty(self):
        return True


def test_callback_receives_progress_and_can_read_the_database(db):
    reports = []
    db.rebuild(8, progress=lambda progress: reports.append((progress, len(db))))
    assert {row_count for _, row_count in reports} == {len(VECTORS)}
    assert len(VECTORS) in {progress.total for progress, _ in reports}


@pytest.mark.parametrize("false_value", [False, np.False_])
def test_callback_that_returns_false_cancels_rebuild(db, false_value):
    with pytest.raises(bitsieve.Cancelled):
        db.rebuild(8, progress=lambda progress: false_value)
    assert (db.stats()["index_dim"], db.stats()["unfinished"]) == (32, None)


def test_interrupted_rebuild_resumes(db):
    def interrupt_rebuild(progress):
        if db.stats()["unfinished"]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        db.rebuild(8, progress=interrupt_rebuild)
    assert db.stats()["unfinished"]
    assert db.rebuild(8)["index_dim"] == 8
    assert db.verify()["rows"] == len(VECTORS)


def test_ctrl_c_stops_a_long_call(spawn):
    child = spawn("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rows = np.random.default_rng(0).random((300_000, 16), np.float32)
        db = bitsieve.open(path, dim=16)
        db.upsert(range(5000), rows[:5000])
        import threading
        def print_when_searching():
            while not db.stats()["queries"]["count"]:
                pass
            print("searching")
        threading.Thread(target=print_when_searching).start()
        try:
            db.search_batch(rows, ef=500, threads=1)
        except KeyboardInterrupt:
            print(db.stats()["queries"]["count"] < len(rows), db.search(rows[3]).ids[0])
    """)
    assert child.stdout.readline() == "searching\n"
    child.send_signal(signal.SIGINT)
    assert child.stdout.read() == "True 3\n"


@pytest.mark.parametrize(
    ("stream", "progress", "is_shown"),
    [
        (MockTerminal, None, True),
        (MockTerminal, False, False),
        (io.StringIO, None, False),
        (io.StringIO, True, True),
    ],
)
def test_progress_bar_is_drawn_on_a_terminal_and_cleared(
    db, monkeypatch, stream, progress, is_shown
):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(_progress, "_BAR_DELAY_S", 0)
    db.rebuild(8, progress=progress)
    output = sys.stderr.getvalue()
    assert ("of 2,000" in output) == bool(output) == is_shown
    assert not is_shown or output.split("\r")[-2].isspace()


def test_progress_formats_a_bar_rate_and_remaining_time():
    expected_line = "copying [#####               ] 500 of 2,000, 20 a second, 0:01:15 left"
    assert str(bitsieve.Progress("copying", 500, 2000, 25, 75)) == expected_line
