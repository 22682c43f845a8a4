"""Calls from progress callbacks, signal handlers and daemon threads either work or raise."""

import signal
import time

import numpy as np
import pytest

import bitsieve

TIMEOUT_S = 120

SETUP_SCRIPT = """
        import signal, threading, time
        vectors = np.random.default_rng(0).normal(size=(2000, 16)).astype("f4")
        db = bitsieve.open(path, dim=16)
        db.upsert(range(2000), vectors)
"""


def wait_for_output(child):
    output = child.communicate(timeout=TIMEOUT_S)[0]
    assert child.returncode == 0
    return output.split()


def test_callback_on_a_reader_sees_the_snapshot_of_the_outer_call(spawn):
    child = spawn(
        SETUP_SCRIPT
        + """
        reader = bitsieve.open(path, readonly=True)
        def on_progress(progress):
            db.upsert([5000], vectors[:1])
            print(len(reader))
            return False
        try:
            reader.sweep(sample_rows=100, progress=on_progress)
        except bitsieve.Cancelled:
            print(len(reader))
        """
    )
    assert wait_for_output(child) == ["2000", "2001"]


def test_callback_of_compact_can_read_and_cannot_write(spawn):
    child = spawn(
        SETUP_SCRIPT
        + """
        migration = db.migrate(8)
        migration.put(migration.pending(500), vectors[:500, :8])
        outcomes = set()
        def on_progress(progress):
            outcomes.add((migration.remaining - len(db), len(db.search(vectors[0]))))
            for call in (db.checkpoint, db.compact, lambda: db.delete([0]), migration.abort):
                try:
                    call()
                    outcomes.add("accepted")
                except bitsieve.InvalidArgument as error:
                    assert "callback" in str(error)
        rng = np.random.default_rng(1)
        while not outcomes:  # Until a compaction lasts long enough to report.
            first_id = len(db)
            db.upsert(range(first_id, 2 * first_id), rng.normal(size=(first_id, 16)))
            db.compact(progress=on_progress)
        print(outcomes == {(-500, 10)})
        """
    )
    assert wait_for_output(child) == ["True"]


@pytest.mark.parametrize("readonly", [True, False])
def test_close_in_a_signal_handler_takes_effect_when_the_call_ends(path, spawn, readonly):
    child = spawn(
        SETUP_SCRIPT
        + f"""
        if {readonly}:
            db.close()
            db = bitsieve.open(path, readonly=True)
        def on_signal(*_):
            db.close()
            raise SystemExit
        signal.signal(signal.SIGALRM, on_signal)
        queries = np.tile(vectors, (200, 1))
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            db.search_batch(queries, exact=True)
        except SystemExit:
            with bitsieve.open(path) as reopened:
                print(len(reopened))
        """
    )
    assert wait_for_output(child) == ["2000"]


@pytest.mark.parametrize(
    "call",
    [
        "db.search(vectors[0])",
        "db.search_batch(vectors, exact=True, progress=lambda progress: time.sleep(0.01))",
        "db.upsert(range(50), vectors[:50].tolist())",
    ],
)
def test_interpreter_exits_normally_with_daemon_threads_in_calls(path, spawn, call):
    child = spawn(
        SETUP_SCRIPT
        + f"""
        def serve():
            while True:
                {call}
        for _ in range(3):
            threading.Thread(target=serve, daemon=True).start()
        class ClosesAtExit:
            def __del__(self, db=db, sleep=time.sleep):
                sleep(0.2)
                db.close()
        sys.closes_at_exit = ClosesAtExit()
        time.sleep(0.2)
        """
    )
    wait_for_output(child)
    with bitsieve.open(path) as db:
        assert db.verify()["rows"] == 2000


def test_ctrl_c_stops_a_large_upsert_atomically(path, spawn):
    row_count = 400_000
    child = spawn(f"""
        import signal
        # A background job inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        vectors = np.random.default_rng(0).standard_normal(({row_count}, 16), "f4")
        ids = list(range({row_count}))
        db = bitsieve.open(path, dim=16)
        try:
            print("started")
            db.upsert(ids, vectors)
        except KeyboardInterrupt:
            print(len(db), db.stats()["unlinked_rows"])
        os._exit(0)
    """)
    assert child.stdout.readline() == "started\n"
    time.sleep(1)
    child.send_signal(signal.SIGINT)
    stored_count, unlinked_count = map(int, wait_for_output(child))
    # An upsert that completes leaves at most 16,384 rows unlinked.
    assert stored_count == 0 or (stored_count == row_count and unlinked_count > 100_000)
    with bitsieve.open(path, readonly=True) as db:
        assert len(db) == stored_count


def test_cancelled_tune_keeps_the_previous_calibration(path):
    rng = np.random.default_rng(0)
    with bitsieve.open(path, dim=64) as db:
        db.upsert(range(5000), rng.normal(size=(5000, 64)))
        db.checkpoint()
        expected = db.stats()["calibration"]
        with pytest.raises(bitsieve.Cancelled):
            db.tune(rng.normal(size=(1000, 64)), k=1000, progress=lambda progress: False)
        assert db.stats()["calibration"] == expected
    with bitsieve.open(path) as db:
        assert db.stats()["calibration"] == expected
