"""One runner per interface. A runner executes a `Job` and returns its duration in seconds."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

import bitsieve
import bitsieve_command
from bench.measure import NATIVE_BINARY_DIRECTORY, measure_seconds
from bench.operations.jobs import Job

COMMAND = Path(bitsieve_command.__file__).with_name("bitsieve")

Interface = Callable[[Path, Job], float]


def create_native_runner(language: str) -> Interface:
    def run_native(path: Path, job: Job) -> float:
        vectors = path.with_name("vectors.f32")
        job.vectors.tofile(vectors)
        request = asdict(job) | {"vectors": str(vectors), "repeat_count": job.repeat_count}
        command = [str(NATIVE_BINARY_DIRECTORY / "bitsieve_width"), language, str(path)]
        return float(subprocess.check_output(command, input=json.dumps(request), text=True))

    return run_native


def create_python_call(db: bitsieve.Database, job: Job) -> Callable[[], object]:
    where = json.loads(job.where) if job.where else None
    metadata = list(map(json.loads, job.metadata))
    batch_slices = [
        slice(start, start + job.batch_size) for start in range(0, len(job.ids), job.batch_size)
    ]

    def write_rows() -> None:
        for batch_slice in batch_slices:
            ids = job.ids[batch_slice]
            db.upsert(
                ids, job.vectors[batch_slice], [job.document] * len(ids), metadata[batch_slice]
            )

    def search_queries() -> None:
        if job.batch_size > 1:
            [hits.ids for hits in db.search_batch(job.vectors, job.k)]
        else:
            [db.search(query, job.k, where, exact=job.exact).ids for query in job.vectors]

    calls: dict[str, Callable[[], object]] = {
        "write": write_rows,
        "get": lambda: [db.get(job.ids[batch_slice]) for batch_slice in batch_slices],
        "scan": lambda: sum(1 for _ in db.scan()),
        "count": lambda: db.count(where),
        "search": search_queries,
        "range": lambda: [db.search_range(query, job.threshold).ids for query in job.vectors],
        "delete": lambda: db.delete(where=where) if where else [db.delete([i]) for i in job.ids],
        "rebuild": lambda: db.rebuild(rescore=job.target, progress=False),  # type: ignore[arg-type]
        "backup": lambda: db.backup(job.target),
        "verify": db.verify,
    }
    return calls[job.action]


def run_python(path: Path, job: Job) -> float:
    start = time.perf_counter()
    with bitsieve.open(path) as db:
        if job.action != "open":
            call = create_python_call(db, job)
            return [measure_seconds(call) for _ in range(job.repeat_count)][-1]
    return time.perf_counter() - start


def time_command(*arguments: object) -> float:
    command = list(map(str, (COMMAND, *arguments)))
    return measure_seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def run_command_line(path: Path, job: Job) -> float:
    """Runs `job` with the `bitsieve` command, or returns NaN if it has no such subcommand.

    The time includes process startup, open and close. A read job passes all its ids or queries to
    one process in a file.
    """
    ids, vectors, table = map(path.with_name, ("ids.txt", "vectors.npy", "rows.jsonl"))
    where = ["--where", job.where] if job.where else []

    def write_rows(batch_slice: slice) -> float:
        np.save(vectors, job.vectors[batch_slice])
        rows = zip(job.ids[batch_slice], map(json.loads, job.metadata[batch_slice]), strict=True)
        lines = (
            json.dumps({"id": id_, "document": job.document} | metadata) for id_, metadata in rows
        )
        table.write_text("\n".join(lines))
        return time_command("import", path, vectors, "--table", table)

    def search_queries(*options: object) -> float:
        np.save(vectors, job.vectors)
        threads = ["--threads", 1] if job.batch_size == 1 else []
        return time_command("search", path, "--queries", vectors, "--json", *threads, *options)

    match job.action:
        case "write" if job.batch_size > 1:
            return write_rows(slice(None))
        case "write":
            return sum(write_rows(slice(i, i + 1)) for i in range(len(job.ids)))
        case "get":
            ids.write_text("\n".join(job.ids))
            return time_command("get", path, "--ids", ids)
        case "scan":
            return time_command("export", path, path.with_name("backup") / "rows.npy")
        case "search":
            return search_queries("-k", job.k, *where, *["--exact"][: job.exact])
        case "range":
            return search_queries("--threshold", job.threshold)
        case "delete" if where:
            return time_command("delete", path, *where)
        case "delete":
            return sum(time_command("delete", path, id_) for id_ in job.ids)
        case "rebuild":
            return time_command("rebuild", path, "--rescore", job.target)
        case "backup":
            return time_command("backup", path, job.target)
        case "verify":
            return time_command("verify", path)
        case "open":
            return time_command("stats", path)
        case "count":
            return float("nan")


INTERFACES: dict[str, Interface] = {
    "C++": create_native_runner("c++"),
    "C": create_native_runner("c"),
    "Python": run_python,
    "CLI": run_command_line,
}
