"""Writes each specimen that the installed Bitsieve's format version lacks. It replaces none.

    python -m tests.data.generate

The archives of format 1 were written by commit 5b03c8d.
"""

import contextlib
import io
import multiprocessing
import os
import resource
import tarfile
import tempfile
from pathlib import Path

import bitsieve
from tests.data.specimens import (
    DATA_DIRECTORY,
    SPECIMENS,
    Checkpoint,
    Delete,
    Migrate,
    Rebuild,
    ReferenceModel,
    Specimen,
    Step,
    Tune,
    Upsert,
)


class RebuildInterruptedError(Exception):
    """Raised from a progress callback, which leaves the rebuild resumable."""


def interrupt_after_copying(progress: bitsieve.Progress) -> None:
    if progress.phase == "indexing":
        raise RebuildInterruptedError


def run_failing_checkpoint(db: bitsieve.Database) -> None:
    """Limits the file size so that a new log can be created, but not a segment."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (32 * 1024, limits[1]))
    try:
        db.checkpoint()
    except bitsieve.IoError:
        return
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    raise RuntimeError("checkpoint succeeded despite RLIMIT_FSIZE")


def run_step(db: bitsieve.Database, reference: ReferenceModel, step: Step) -> None:
    """Applies `step` to both `db` and `reference`."""
    reference.apply_step(step)
    match step:
        case Upsert(numbers):
            db.upsert(*zip(*map(reference.get_row, numbers), strict=True))
        case Delete(numbers):
            db.delete([reference.get_id(number) for number in numbers])
        case Checkpoint(is_failing=True):
            run_failing_checkpoint(db)
        case Checkpoint():
            db.checkpoint()
        case Tune(query_count):
            db.tune(reference.make_queries(query_count))
        case Rebuild(options, is_interrupted):
            with contextlib.suppress(RebuildInterruptedError):
                db.rebuild(**options, progress=interrupt_after_copying if is_interrupted else False)
        case Migrate(options, numbers):
            migration = db.migrate(**options)
            vectors = {
                reference.get_id(n): reference.get_row(n, reference.settings | options).vector
                for n in reference.last_upserts
                if numbers is None or n in numbers
            }
            rows = [row for row in migration.pending(len(db)) if row.id in vectors]
            migration.put(rows, [vectors[row.id] for row in rows])
            if numbers is None:
                migration.commit()


def write_database(specimen: Specimen, path: Path) -> None:
    """Runs in a child process, which exits without any cleanup."""
    reference = ReferenceModel.from_specimen(specimen)
    db = bitsieve.open(path, **{"dim": reference.settings["dim"], **specimen.options}, threads=1)
    for step in specimen.steps:
        run_step(db, reference, step)
    if specimen.is_closed:
        db.close()
    os._exit(0)


def read_format_version(path: Path) -> int:
    """Returns the version in the file header of the manifest of the database at `path`."""
    return int.from_bytes((path / "manifest").read_bytes()[8:12], "little")


def find_databases() -> dict[tuple[int, str], Path]:
    """Returns each checked-in archive or directory, by format version and specimen name."""
    databases = {(1, "basic"): DATA_DIRECTORY / "format-1"}
    for path in sorted(DATA_DIRECTORY.glob("archives/format-*/*.tar.xz")):
        version = int(path.parent.name.removeprefix("format-"))
        databases[version, path.name.removesuffix(".tar.xz")] = path
    return databases


def write_archive(path: Path, archive_path: Path) -> None:
    """Archives the files in `path`, without their owners and times."""
    archive_path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive_path, "x:xz") as archive:
        for file_path in sorted(path.iterdir()):
            content = file_path.read_bytes()
            member = tarfile.TarInfo(file_path.name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def main() -> None:
    existing_databases = find_databases()
    for name, specimen in SPECIMENS.items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, name)
            writer = multiprocessing.Process(target=write_database, args=(specimen, path))
            writer.start()
            writer.join()
            if writer.exitcode != 0:
                raise SystemExit(f"the writer of {name} exited with status {writer.exitcode}")
            version = read_format_version(path)
            if (version, name) not in existing_databases:
                archive_path = DATA_DIRECTORY / "archives" / f"format-{version}" / f"{name}.tar.xz"
                write_archive(path, archive_path)
                print(f"{archive_path}: {archive_path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
