"""File operations for the small files and directories that the Ray layer owns."""

import os
import stat
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bitsieve._errors import IoError


def read_optional_file(path: Path) -> bytes | None:
    """Returns the content of `path`, or None if it does not exist."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise IoError(f"cannot read {path}: {error.strerror}") from None


def replace_file(path: Path, text: str) -> None:
    """Writes `path` atomically and durably, with no permission that its directory lacks."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}")
    try:
        temporary_path.touch(mode=path.parent.stat().st_mode & 0o666)
        temporary_path.write_text(text)
        sync_path(temporary_path)
        temporary_path.replace(path)
        sync_path(path.parent)
    except OSError as error:
        with suppress(OSError):
            temporary_path.unlink()
        raise IoError(f"cannot write {path}: {error.strerror}") from None


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def compute_permission_mask(paths: Iterable[Path]) -> int:
    """Returns the permission bits that a copy of the files and directories `paths` may have.

    The group and other users get no access unless they can read every one of `paths`.
    """
    mask = 0o777
    for path in paths:
        with suppress(FileNotFoundError):  # A concurrent checkpoint removes files.
            mode = path.stat().st_mode
            required_bits = 0o5 if stat.S_ISDIR(mode) else 0o4
            for shift in (3, 0):
                if (mode >> shift) & required_bits != required_bits:
                    mask &= ~(0o7 << shift)
            mask &= mode | 0o755
    return mask


def restrict_permissions(path: Path, mask: int) -> None:
    """Clears the permission bits of `path` that `mask` lacks."""
    mode = stat.S_IMODE(path.stat().st_mode)
    if excess_bits := mode & 0o777 & ~mask:
        path.chmod(mode & ~excess_bits)
