"""Descriptors and permissions of the files that tables are read from and written to."""

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_OWNER_BITS = stat.S_IRUSR | stat.S_IWUSR
_FIRST_NONSTANDARD_DESCRIPTOR = 3


def open_for_reading(path: str) -> BinaryIO:
    return open(path, "rb", buffering=0, opener=_open_descriptor)


def create_export_file(path: Path, database: Path, replaced_path: Path | None = None) -> BinaryIO:
    """Creates `path`, which must not exist, for writing.

    It never grants more access than the directory `database`, its manifest, or `replaced_path`.
    """
    directory = path.parent.stat()
    group_id = directory.st_gid if directory.st_mode & stat.S_ISGID else os.getegid()
    mode = _get_mode_limit(database, group_id) & _get_mode_limit(database / "manifest", group_id)
    if replaced_path is not None:
        mode &= replaced_path.stat().st_mode & _get_mode_limit(replaced_path, group_id)
    descriptor = _open_descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    if replaced_path is not None:
        # The umask applies only to a new file. A failure leaves a narrower mode, which is safe.
        with suppress(OSError):
            os.fchmod(descriptor, mode)
    return open(descriptor, "wb")


def _open_descriptor(path: str | Path, flags: int, mode: int = _OWNER_BITS) -> int:
    """Returns a descriptor above 2, so output to a closed standard stream cannot reach the file."""
    descriptor = os.open(path, flags, mode)
    if descriptor >= _FIRST_NONSTANDARD_DESCRIPTOR:
        return descriptor
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_NONSTANDARD_DESCRIPTOR)
    finally:
        os.close(descriptor)


def _get_mode_limit(source: Path, group_id: int) -> int:
    """Returns the widest mode for a file of `group_id` that grants no more access than `source`."""
    with suppress(OSError):
        os.getxattr(source, "system.posix_acl_access")
        return _OWNER_BITS  # With an ACL, the group bits are its mask.
    try:
        status = source.stat()
    except OSError:
        return _OWNER_BITS
    group_access, other_access = (
        0 if stat.S_ISDIR(status.st_mode) and not bits & stat.S_IXOTH else bits & 0o6
        for bits in (status.st_mode >> 3, status.st_mode)
    )
    # If the groups differ, any user may be in the group of one file and not of the other, so only
    # the access that both the group and other users have is safe.
    if status.st_gid != group_id:
        group_access = other_access = group_access & other_access
    return _OWNER_BITS | group_access << 3 | other_access
