"""`import` and `export` for Parquet. Flags, output and exit status match the compiled command."""

import argparse
import json
import signal
import sys
from typing import get_args

import bitsieve
from bitsieve._sizing import Metric, Originals, Rescore
from bitsieve_command import has_parquet_suffix, is_parquet_directory

_EXIT_FAILURE = 1


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer of at least 1, got {text!r}")
    return int(text)


def _parse_filter(text: str) -> object:
    try:
        if isinstance(where := json.loads(text), dict):
            return where
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"the filter is not JSON: {error}") from None
    raise argparse.ArgumentTypeError(f"the filter must be a JSON object, got {text!r}")


def _parse_arguments(subcommand: str, argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        f"bitsieve {subcommand}",
        epilog=f"Example: bitsieve {subcommand} news.db rows.parquet",
        allow_abbrev=False,
    )
    add_argument = parser.add_argument
    add_argument("database", help="the database directory")
    add_argument(
        "files", nargs=1 if subcommand == "export" else "+", metavar="file", help="Parquet"
    )
    add_argument("--format", choices=["parquet"], help="for a name that does not end in .parquet")
    add_argument("--json", action="store_true", help="print JSON")
    if subcommand == "export":
        add_argument("--where", type=_parse_filter, metavar="JSON", help="a filter")
    else:
        add_argument("--metric", choices=get_args(Metric))
        add_argument("--model", help="the embedding model's name")
        add_argument("--rescore", choices=get_args(Rescore))
        add_argument("--originals", choices=get_args(Originals))
        add_argument("--durability", choices=["full", "process"], default="full")
        for name in ("index-dim", "degree", "threads"):
            add_argument(f"--{name}", type=_parse_count, metavar="N")
        for role in ("id", "vector", "document", "metadata"):
            add_argument(f"--{role}-column", metavar="NAME", help="the column's name; '' for none")
        add_argument(
            "--skip-columns", type=lambda text: text.split(","), action="extend", default=[]
        )
        add_argument(
            "--no-resume", action="store_true", help="add all rows, even if already imported"
        )
    arguments = parser.parse_intermixed_args(argv)
    for file in arguments.files:
        if file == "-":
            parser.error("Parquet needs a file, not a pipe")
        if not (arguments.format or has_parquet_suffix(file) or is_parquet_directory(file)):
            parser.error(f"{file} is not Parquet, so it needs a separate command")
    return arguments


def _run_subcommand(subcommand: str, arguments: argparse.Namespace) -> None:
    def print_report(report: dict[str, int]) -> None:
        lines = (f"{name}: {count}" for name, count in report.items())
        text = json.dumps(report, separators=(",", ":")) if arguments.json else "\n".join(lines)
        print(text, flush=True)

    if subcommand == "import":
        from bitsieve_command.importer import Importer

        Importer(arguments).import_files(print_report)
        return
    with bitsieve.open(arguments.database, readonly=True) as db:
        print_report({"exported": db.to_parquet(arguments.files[0], arguments.where)})


def main(argv: list[str]) -> int:
    arguments = _parse_arguments(argv[0], argv[1:])
    try:
        _run_subcommand(argv[0], arguments)
    except (bitsieve.Error, OSError, KeyboardInterrupt) as error:
        print(f"bitsieve: {str(error) or 'interrupted'}", file=sys.stderr)
        if isinstance(error, KeyboardInterrupt):  # Exiting by SIGINT stops a shell loop.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        return _EXIT_FAILURE
    return 0
