"""Progress reports of long calls, and the terminal progress bar."""

import shutil
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from bitsieve._errors import Cancelled, InvalidArgument

_BAR_DELAY_S = 0.5  # With progress=None, a shorter call shows no bar.
_BAR_WIDTH = 20


class Progress(NamedTuple):
    """The progress of a long call in its current phase. `total` is 0 if unknown."""

    phase: str
    done: int
    total: int
    elapsed_s: float
    remaining_s: float | None

    def __str__(self) -> str:
        text = f"{self.phase} {self.done:,}"
        if self.total:
            bar = "#" * min(_BAR_WIDTH, _BAR_WIDTH * self.done // self.total)
            text = f"{self.phase} [{bar:{_BAR_WIDTH}}] {self.done:,} of {self.total:,}"
        if self.done and self.elapsed_s > 0:
            text += f", {self.done / self.elapsed_s:,.0f} a second"
        if self.remaining_s is not None:
            text += f", {timedelta(seconds=round(self.remaining_s))} left"
        return text


ProgressCallback = Callable[[Progress], object] | bool | None


class ProgressReporter:
    """Implements a call's `progress` argument. As a context manager, it clears the bar on exit."""

    def __init__(self, progress: ProgressCallback) -> None:
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise InvalidArgument(f"progress must be a callable, a bool or None, got {progress!r}")
        self._callback = progress
        self._start_time = time.monotonic()
        self._line_width = 0

    def __call__(
        self, phase: str, done: int, total: int, elapsed_s: float, remaining_s: float | None
    ) -> bool:
        """Returns False to cancel the call. The compiled module calls this."""
        progress = Progress(phase, done, total, elapsed_s, remaining_s)
        if callable(self._callback):
            result = self._callback(progress)
            return result is not False and result is not np.False_
        if self._callback or (self._callback is None and self._should_draw_bar()):
            self._draw_line(str(progress)[: shutil.get_terminal_size().columns - 1])
        return True

    def report_progress(self, phase: str, done: int, total: int) -> None:
        """Reports the progress of a Python loop. Raises `Cancelled` if the callback cancels."""
        elapsed_s = time.monotonic() - self._start_time
        remaining_s = elapsed_s * (total - done) / done if 0 < done <= total else None
        if not self(phase, done, total, elapsed_s, remaining_s):
            raise Cancelled(f"{phase} was cancelled after {done} rows")

    def _should_draw_bar(self) -> bool:
        is_delay_over = time.monotonic() - self._start_time >= _BAR_DELAY_S
        return is_delay_over and sys.stderr is not None and sys.stderr.isatty()

    def _draw_line(self, line: str) -> None:
        print(f"\r{line:{self._line_width}}\r", end="", file=sys.stderr, flush=True)
        self._line_width = max(1, len(line))

    def __enter__(self) -> "ProgressReporter":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._line_width:
            self._draw_line("")
