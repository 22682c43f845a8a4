import os
import random
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import bitsieve

# Batch b replaces the 25 rows of group b % 40. The writer prints b after the commit.
WRITER_SCRIPT = """
    db = bitsieve.open(path, dim=8, durability={durability!r}, write_buffer_bytes=150_000)
    batch = max((row.metadata["batch"] for row in db.scan()), default=-1)
    while True:
        batch += 1
        rows = np.random.default_rng(batch).normal(size=(25, 8))
        db.upsert(np.arange(25) + batch % 40 * 25, rows, metadata=[{{"batch": batch}}] * 25)
        print(batch)
"""


def check_committed_batches(db):
    """Asserts that the rows are the result of a prefix of the batches. Returns the last index."""
    rows = {row.id: row for row in db.scan()}
    last_batch = max(row.metadata["batch"] for row in rows.values())
    batches = range(max(0, last_batch - 39), last_batch + 1)
    assert len(rows) == 25 * len(batches)
    for batch in batches:
        stored_vectors = [rows[batch % 40 * 25 + i].vector for i in range(25)]
        assert np.array_equal(
            stored_vectors, np.random.default_rng(batch).normal(size=(25, 8)).astype("f4")
        )
    return last_batch


@pytest.mark.parametrize("durability", ["full", "process"])
def test_sigkill_loses_no_acknowledged_batch_for_any_reader(path, spawn, durability):
    generator = random.Random(1)
    reader = None
    for _ in range(15):
        writer = spawn(WRITER_SCRIPT.format(durability=durability))
        acknowledged_batch = int(writer.stdout.readline())
        reader = reader or bitsieve.open(path, readonly=True)
        assert check_committed_batches(reader) >= acknowledged_batch
        time.sleep(generator.random() / 8)
        writer.kill()
        writer.wait()
        acknowledged_batch = max(
            [acknowledged_batch, *map(int, writer.stdout.read().split("\n")[:-1])]
        )
        with bitsieve.open(path, readonly=True) as new_reader:
            assert (
                acknowledged_batch <= check_committed_batches(new_reader) <= acknowledged_batch + 1
            )
            new_reader.verify()
        assert check_committed_batches(reader) >= acknowledged_batch
        row = reader.get([0])[0]
        assert reader.search(row.vector, 1, ef=100).ids == [0]


def test_compact_after_exit_without_close_keeps_every_row(path, spawn):
    code = """
        db = bitsieve.open(path, dim=2, durability="process")
        for i in range(50_000):
            db.upsert([i], [[1, i]])
        os._exit(0)
    """
    assert spawn(code).wait() == 0
    replayed_bytes = sum(log.stat().st_size for log in path.glob("log-*"))
    assert replayed_bytes < 130 << 20
    with bitsieve.open(path) as db:
        assert len(db) == 50_000
        db.compact()
    with bitsieve.open(path) as db:
        assert sorted(row.vector[1] for row in db.scan()) == list(range(50_000))


def test_second_writer_raises_locked_and_readers_do_not_block(path, spawn, vectors):
    with bitsieve.open(path, dim=8) as db:
        with pytest.raises(bitsieve.Locked):
            bitsieve.open(path)
        shutil.copytree(path, path.with_name("copy"))  # This would drop a POSIX record lock.
        child = spawn("""
            try:
                bitsieve.open(path)
            except bitsieve.Locked:
                reader = bitsieve.open(path, readonly=True)
                while input():
                    print(len(reader))
        """)
        for row_count in (1, 2):
            db.upsert([row_count], vectors[row_count])
            print("go", file=child.stdin, flush=True)
            assert child.stdout.readline() == f"{row_count}\n"
            db.compact()
        child.kill()
        db.upsert([3], vectors[3])
    assert len(bitsieve.open(path)) == 3


def test_readonly_open_needs_no_write_permission(spawn, vectors):
    with tempfile.TemporaryDirectory() as directory:
        source_path, copy_path = Path(directory, "source_path"), Path(directory, "copy_path")
        with bitsieve.open(source_path, dim=8) as db:
            db.upsert(range(40), vectors[:40])
            db.checkpoint()
            db.upsert(range(40, 50), vectors[40:])
            shutil.copytree(source_path, copy_path)
        for entry in [Path(directory), copy_path, *copy_path.iterdir()]:
            entry.chmod(0o555)
        reader = spawn(f"""
            if os.getuid() == 0:
                os.setuid(65534)
            db = bitsieve.open({str(copy_path)!r}, readonly=True)
            print(db.search(db.get([45])[0].vector).ids[0], db.verify()["rows"])
        """)
        assert reader.stdout.read() == "45 50\n"


@pytest.mark.parametrize("statement", ["db.search([1, 2])", "db.close()", "del db"])
def test_inherited_handle_does_not_affect_the_parent_process(spawn, statement):
    process = spawn(f"""
        db = bitsieve.open(path, dim=2)
        db.upsert(range(3000), np.random.default_rng(0).random((3000, 2)))
        if os.fork() == 0:
            try:
                {statement}
            except bitsieve.InvalidArgument as error:
                print("fork" in str(error))
            print(len(bitsieve.open(path, readonly=True)))
            sys.exit()
        assert os.wait()[1] == 0
        try:
            bitsieve.open(path)
        except bitsieve.Locked:
            db.upsert([-1], [[1, 1]])
            print(db.verify()["rows"])
    """)
    expected_output = ["True"] * ("search" in statement) + ["3000", "3001"]
    assert process.communicate(timeout=60)[0].split() == expected_output


def test_forked_child_does_not_keep_the_lock_after_the_parent_exits(path, spawn):
    parent = spawn("""
        db = bitsieve.open(path, dim=2)
        if os.fork() == 0:
            print("forked")
            sys.stdin.read()
        os._exit(0)
    """)
    assert parent.stdout.readline() == "forked\n"
    parent.wait()
    assert len(bitsieve.open(path)) == 0


def test_file_size_limit_raises_io_error_and_writes_resume(path, spawn):
    process = spawn("""
        import resource
        def set_file_size_limit(size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        rows = np.random.default_rng(0).random((2000, 64))
        db = bitsieve.open(path, dim=64)
        db.upsert(range(1000), rows[:1000])
        db.checkpoint()
        db.delete([0])
        for call in [lambda: db.upsert(range(2000), rows), db.compact]:
            set_file_size_limit(300_000)
            try:
                call()
            except bitsieve.IoError as error:
                print(path in str(error), len(db), db.search(rows[5]).ids[0])
            set_file_size_limit(resource.RLIM_INFINITY)
        db.upsert([0, 1000], rows[:2])
        db.compact()
    """)
    assert process.communicate()[0] == "True 999 5\n" * 2
    assert bitsieve.open(path).verify()["rows"] == 1001


def measure_resources():
    status = Path("/proc/self/status").read_text()
    resident_kb = int(status.split("RssAnon:")[1].split()[0])
    mapping_count = Path("/proc/self/maps").read_text().count(".db/")
    return (
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
        mapping_count,
        resident_kb,
    )


def test_close_releases_descriptors_threads_and_memory(tmp_path, vectors):
    def open_and_search(name, is_write):
        db = bitsieve.open(tmp_path / f"{name}.db", dim=8)
        if is_write:
            db.upsert(range(50), vectors)
        assert db.search(vectors[1]).ids[0] == 1
        return db

    def open_and_close_databases(open_count):
        for db in [open_and_search(name, True) for name in range(100)]:
            db.close()
        for index in range(open_count):
            open_and_search(0, index % 20 == 0).close()

    open_and_close_databases(1)
    *initial_counts, initial_kb = measure_resources()
    open_and_close_databases(1000)
    *final_counts, final_kb = measure_resources()
    assert all(
        final_count <= initial_count
        for final_count, initial_count in zip(final_counts, initial_counts, strict=True)
    )
    assert final_kb < initial_kb + 16_000


def test_portable_kernels_read_a_database_written_with_simd_kernels(
    path, spawn, vectors, monkeypatch
):
    with bitsieve.open(path, dim=8) as db:
        db.upsert(range(50), vectors)
        expected = db.similar(3).ids
    monkeypatch.setenv("BITSIEVE_KERNELS", "portable")
    child = spawn("db = bitsieve.open(path); print(db.stats()['kernels'], db.similar(3).ids)")
    assert child.stdout.read() == f"portable {expected}\n"
