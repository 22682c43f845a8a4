"""Descriptors, permissions and resource limits of the host process."""

import os
import stat

import numpy as np
import pytest

import bitsieve


def get_permissions(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_descriptors_are_above_two_and_not_inheritable(path, spawn):
    child = spawn("""
        import threading
        report = os.dup(1)
        for descriptor in (0, 1, 2):
            os.close(descriptor)
        def list_descriptors():
            for descriptor in range(200):
                try:
                    if os.readlink(f"/proc/self/fd/{descriptor}").startswith(path):
                        yield descriptor
                except OSError:
                    pass
        is_done = False
        def write_to_closed_streams():
            while not is_done:
                for descriptor in (0, 1, 2):
                    try:
                        os.write(descriptor, b"application output" * 100)
                    except OSError:
                        pass
        thread = threading.Thread(target=write_to_closed_streams)
        thread.start()
        db = bitsieve.open(path, dim=4)
        for first_id in range(0, 50, 10):
            db.upsert(range(first_id, first_id + 10), np.ones((10, 4)))
            db.checkpoint()
        reader = bitsieve.open(path, readonly=True)
        is_done = True
        thread.join()
        descriptors = list(list_descriptors())
        first_free = os.open(os.devnull, os.O_RDONLY)
        summary = (min(descriptors) > 2, any(map(os.get_inheritable, descriptors)), first_free)
        os.write(report, repr(summary).encode())
        os._exit(0)
    """)
    assert child.communicate(timeout=60)[0] == "(True, False, 0)"
    with bitsieve.open(path) as db:
        assert db.verify()["rows"] == 50


@pytest.fixture
def default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.mark.usefixtures("default_umask")
@pytest.mark.parametrize("destination_exists", [False, True])
@pytest.mark.parametrize(
    ("directory_mode", "file_mode", "expected_file_mode"),
    [(0o700, 0o644, 0o600), (0o755, 0o600, 0o600), (0o750, 0o644, 0o640), (0o755, 0o644, 0o644)],
)
def test_copies_are_no_more_accessible_than_the_database(
    path, vectors, directory_mode, file_mode, expected_file_mode, destination_exists
):
    bitsieve.open(path, dim=8).close()
    for file in path.iterdir():
        file.chmod(file_mode)
    path.chmod(directory_mode)
    copies = [path.with_name("backup"), path.with_name("repaired")]
    for copy in copies if destination_exists else []:
        copy.mkdir()
    with bitsieve.open(path) as db:
        db.upsert(range(50), vectors)
        db.checkpoint()
        db.backup(copies[0])
    bitsieve.repair(path, copies[1])
    assert {get_permissions(file) for file in path.iterdir()} == {file_mode}
    for copy in copies:
        assert get_permissions(copy) == (0o755 if destination_exists else directory_mode)
        assert {get_permissions(file) for file in copy.iterdir()} == {expected_file_mode}


def test_database_is_created_under_a_parent_without_read_permission(spawn):
    child = spawn("""
        import tempfile
        with tempfile.TemporaryDirectory() as parent:
            os.mkdir(parent + "/db")
            os.chmod(parent + "/db", 0o777)
            os.chmod(parent, 0o311)
            if os.fork() == 0:
                if os.getuid() == 0:
                    os.setuid(65534)
                with bitsieve.open(parent + "/db", dim=2) as db:
                    db.upsert([1], [[1, 2]])
                    print(len(db))
                os._exit(0)
            os.wait()
            os.chmod(parent, 0o700)
    """)
    assert child.communicate(timeout=60)[0] == "1\n"


def test_failed_segment_write_names_its_cause_and_shows_in_stats(spawn):
    child = spawn("""
        import resource, time
        db = bitsieve.open(path, dim=4, write_buffer_bytes=100_000)
        # The metadata index makes the segment much larger than the log.
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, -1))
        metadata = [{"refs": list(range(row * 100, row * 100 + 100))} for row in range(400)]
        db.upsert(range(400), np.ones((400, 4)), metadata=metadata)
        while not (message := db.stats()["background_error"]):
            time.sleep(0.01)
        print(message)
        try:
            db.checkpoint()
        except bitsieve.IoError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        db.checkpoint()
        while db.stats()["background_error"]:  # A retry may have failed just before.
            db.checkpoint()
        print(db.verify()["rows"])
    """)
    background, foreground, row_count = child.communicate(timeout=60)[0].splitlines()
    assert background.endswith("File too large")
    assert foreground.endswith("File too large")
    assert row_count == "400"


def test_address_space_limit_raises_and_loses_nothing(path, spawn):
    with bitsieve.open(path, dim=16) as db:
        db.upsert(range(1000), np.random.default_rng(0).normal(size=(1000, 16)))
    child = spawn("""
        import resource
        vectors = np.random.default_rng(1).normal(size=(1000, 16)).astype("f4")
        metadata = [{"parity": row % 2} for row in range(1000)]
        for headroom_bytes in [*range(0, 100 << 20, 2_500_000), 1 << 32]:
            if os.fork() == 0:
                db = bitsieve.open(path, threads=2)
                size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (size + headroom_bytes, -1))
                status = 0
                for call in (
                    lambda: db.upsert(range(1000), vectors, metadata=metadata),
                    lambda: db.search_batch(vectors, where={"parity": 1}),
                    db.rebuild,
                    db.close,
                ):
                    try:
                        call()
                    except (bitsieve.IoError, MemoryError):
                        status = 3
                os._exit(status)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    statuses = child.communicate(timeout=300)[0].split()
    assert set(statuses) == {"0", "3"}
    assert statuses[-1] == "0"
    with bitsieve.open(path) as db:
        assert db.verify()["rows"] == 1000
