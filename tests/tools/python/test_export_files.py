"""The permissions and descriptors of exported files."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import bitsieve

COMMAND = Path(sys.executable).with_name("bitsieve")


@pytest.fixture(autouse=True)
def database(path, vectors):
    previous_umask = os.umask(0o022)
    with bitsieve.open(path, dim=8) as db:
        db.upsert(range(50), vectors, ["secret"] * 50)
    yield
    os.umask(previous_umask)


@pytest.fixture(params=["parquet", "npy"])
def output_path(request, tmp_path):
    (tmp_path / "output").mkdir()
    return tmp_path / "output" / f"rows.{request.param}"


@pytest.fixture
def export_rows(cli, path, output_path):
    """A function that exports, and returns the modes of the output and any temporary file."""

    def run_export():
        modes = set()

        def record_modes(progress=None):
            modes.update(get_mode(file) for file in output_path.parent.glob(".*"))

        if output_path.suffix == ".parquet":
            with bitsieve.open(path, readonly=True) as db:
                db.to_parquet(output_path, progress=record_modes)
            assert modes
        else:
            cli("export", path, output_path, "--json")
        return modes | set(map(get_mode, output_path.parent.iterdir()))

    return run_export


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("directory_mode", "manifest_mode", "expected_mode"),
    [
        (0o755, 0o644, 0o644),
        (0o700, 0o644, 0o600),
        (0o755, 0o600, 0o600),
        (0o754, 0o644, 0o640),
        (0o777, 0o666, 0o644),
    ],
)
def test_export_is_no_more_readable_than_database(
    path, export_rows, directory_mode, manifest_mode, expected_mode
):
    path.chmod(directory_mode)
    (path / "manifest").chmod(manifest_mode)
    assert export_rows() == {expected_mode}


@pytest.mark.parametrize(("directory_mode", "replaced_mode"), [(0o755, 0o600), (0o700, 0o666)])
@pytest.mark.parametrize("is_link", [False, True])
def test_export_restricts_the_mode_of_a_replaced_file(
    path, output_path, export_rows, directory_mode, replaced_mode, is_link
):
    path.chmod(directory_mode)
    replaced_path = output_path.with_name("target") if is_link else output_path
    replaced_path.write_text("old" * 10_000)
    replaced_path.chmod(replaced_mode)
    if is_link:
        output_path.symlink_to(replaced_path)
    export_rows()
    assert get_mode(replaced_path) == 0o600
    assert b"oldold" not in replaced_path.read_bytes()


@pytest.mark.skipif(os.geteuid() != 0, reason="changing a directory to any group needs root")
def test_export_gives_no_access_to_another_group(path, export_rows):
    os.chown(path, -1, os.getegid() + 1)
    path.chmod(0o750)
    assert export_rows() == {0o600}


def test_to_parquet_does_not_reuse_closed_standard_descriptors(spawn, tmp_path):
    file = tmp_path / "rows.parquet"
    child = spawn(f"""
        import contextlib
        def write_to_standard_streams(progress):
            for descriptor in range(3):
                with contextlib.suppress(OSError):
                    os.write(descriptor, b"stray output")
        db = bitsieve.open(path, readonly=True)
        os.closerange(0, 3)
        db.to_parquet({str(file)!r}, progress=write_to_standard_streams)
    """)
    assert child.wait() == 0
    assert b"stray output" not in file.read_bytes()
    assert pq.read_table(file).num_rows == 50


def test_command_opens_no_standard_or_inheritable_descriptor(path, tmp_path):
    os.mkfifo(pipe_path := tmp_path / "pipe.jsonl")
    with bitsieve.open(path) as db:
        db.upsert([0], [[1] * 8], ["x" * 2**21])  # Larger than the pipe, so the export blocks.
    command = ["sh", "-c", 'exec "$@" <&- 2>&-', "sh", COMMAND, "export", path, pipe_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process, pipe_path.open() as pipe:
        pipe.read(1)
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        targets = {int(link.name): link.readlink() for link in links}
        pipe_descriptor = next(number for number in targets if targets[number] == pipe_path)
        status = Path(f"/proc/{process.pid}/fdinfo/{pipe_descriptor}").read_text().split()
        pipe.read()
    assert process.returncode == 0
    assert not any(targets[number].is_relative_to(tmp_path) for number in range(3))
    assert int(status[status.index("flags:") + 1], 8) & os.O_CLOEXEC
