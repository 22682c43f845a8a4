"""Choosing and changing a database's dimension and precision."""

import os
from pathlib import Path
from typing import Literal

import numpy.typing as npt

from bitsieve import _core
from bitsieve._convert import PathLike, as_path
from bitsieve._errors import IoError
from bitsieve._progress import ProgressCallback, ProgressReporter
from bitsieve._results import Report, parse_report

Metric = Literal["cosine", "dot", "l2"]
Rescore = Literal["int8", "int4", "int2"]
Originals = Literal["fp32", "fp16", "none"]
Reduce = Literal["pca", "truncate"]


def plan(
    rows: int,
    dim: int,
    index_dim: int | None = None,
    rescore: Rescore = "int8",
    originals: Originals = "fp32",
    *,
    degree: int | None = None,
    text_bytes: int = 0,
    ram_bytes: int | None = None,
) -> Report:
    """Predicts each storage tier's memory, disk space and reads per query for these settings.

    `text_bytes` is the mean total size of a row's string id, document and metadata. With
    `ram_bytes`, the report also has `fits`, and `most_rows`, the largest row count that fits.
    """
    settings = {
        "rows": rows,
        "dim": dim,
        "index_dim": index_dim,
        "rescore": rescore,
        "originals": originals,
        "degree": degree,
        "text_bytes": text_bytes,
        "ram_bytes": ram_bytes,
    }
    return parse_report(_core.plan(settings))


class SizingOperations:
    """The methods of `Database` that evaluate and change its dimension and precision."""

    _core: _core.Database

    def sweep(
        self,
        queries: npt.ArrayLike | None = None,
        k: int = 10,
        *,
        target: float = 0.95,
        reduce: Reduce = "pca",
        sample_rows: int = 10_000,
        report: PathLike | None = None,
        progress: ProgressCallback = None,
    ) -> Report:
        """Evaluates dimensions, precisions and beam widths on a sample. The database is only read.

        Returns `trials`, and `cheapest`, the smallest trial whose recall@k reaches `target`, or
        None. `report` is the path of an HTML file to write, with plots.
        """
        report_path = None if report is None else Path(os.fsdecode(as_path(report)))
        # This check precedes the sweep, which can take minutes.
        if report_path is not None and not report_path.parent.is_dir():
            raise IoError(f"cannot write {report_path}: there is no directory {report_path.parent}")
        settings = {
            "queries": queries,
            "k": k,
            "target": target,
            "reduce": reduce,
            "sample_rows": sample_rows,
        }
        with ProgressReporter(progress) as reporter:
            result, html = self._core.sweep(settings, reporter)
        if report_path is not None:
            try:
                report_path.write_text(html, encoding="utf-8")
            except OSError as error:
                raise IoError(f"cannot write {report_path}: {error.strerror}") from error
        return parse_report(result)

    def rebuild(
        self,
        index_dim: int | None = None,
        reduce: Reduce = "pca",
        rescore: Rescore | None = None,
        originals: Originals | None = None,
        allow_loss: bool = False,
        min_recall: float | None = None,
        *,
        degree: int | None = None,
        dry_run: bool = False,
        sample: npt.ArrayLike | None = None,
        weights: npt.ArrayLike | None = None,
        queries: npt.ArrayLike | None = None,
        progress: ProgressCallback = None,
    ) -> Report:
        """Changes the index's dimension, precision or degree while searches and writes continue.

        An omitted setting is unchanged. A change that no later rebuild can undo requires
        `allow_loss`. If recall@10, measured on `queries` or else on stored rows, is below
        `min_recall`, the call raises and keeps the old index. `dry_run` only reports on a sample.
        PCA is fitted on stored rows, or on `sample` with its `weights`.

        After Ctrl-C or a crash, the same call resumes. If `progress` cancels it, its files are
        removed.
        """
        settings = {
            "index_dim": index_dim,
            "reduce": reduce,
            "rescore": rescore,
            "originals": originals,
            "allow_loss": allow_loss,
            "min_recall": min_recall,
            "degree": degree,
            "dry_run": dry_run,
            "sample": sample,
            "weights": weights,
            "queries": queries,
        }
        with ProgressReporter(progress) as reporter:
            return parse_report(self._core.rebuild(settings, reporter))

    def abandon(self) -> None:
        """Removes the files of an interrupted rebuild or of a migration, if there are any."""
        self._core.abandon()
