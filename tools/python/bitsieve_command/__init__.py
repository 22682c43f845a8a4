"""The `bitsieve` command as pip installs it.

It is separate from the `bitsieve` package so that starting the command does not import NumPy.
"""

import os
import signal
import sys
from itertools import pairwise

_FLAGS_WITHOUT_VALUE = ("--", "--json", "--no-resume")


def has_parquet_suffix(name: str) -> bool:
    return name.rstrip("/").lower().endswith((".parquet", ".pq"))


def is_parquet_directory(path: str) -> bool:
    """Returns whether `path` is a directory with a Parquet file at any depth."""
    return any(any(map(has_parquet_suffix, file_names)) for _, _, file_names in os.walk(path))


def _list_positional_arguments(argv: list[str]) -> list[str]:
    """Returns `argv` without the subcommand, the flags, and the value of each flag."""
    return [
        argument
        for previous, argument in pairwise(argv)
        if not argument.startswith("-")
        and (not previous.startswith("--") or "=" in previous or previous in _FLAGS_WITHOUT_VALUE)
    ]


def _is_parquet_command(argv: list[str]) -> bool:
    if argv[:1] not in (["import"], ["export"]):
        return False
    formats = [value for flag, value in pairwise(argv) if flag == "--format"]
    formats += [
        argument.removeprefix("--format=") for argument in argv if argument.startswith("--format=")
    ]
    if formats:
        return "parquet" in formats
    input_paths = _list_positional_arguments(argv)[1:] if argv[0] == "import" else []
    return any(map(has_parquet_suffix, argv[2:])) or any(map(is_parquet_directory, input_paths))


def _reserve_standard_descriptors() -> None:
    """Occupies any closed descriptor from 0 to 2, so that no file gets its number."""
    while (descriptor := os.open("/", os.O_PATH)) <= 2:
        pass
    os.close(descriptor)


def main() -> None:
    """Handles Parquet commands, and executes the compiled command in this directory for others."""
    if _is_parquet_command(sys.argv[1:]):
        _reserve_standard_descriptors()
        from bitsieve_command import parquet

        sys.exit(parquet.main(sys.argv[1:]))
    # Python ignores these signals, and the compiled command would inherit that.
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signal_number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bitsieve"), ["bitsieve", *sys.argv[1:]])
