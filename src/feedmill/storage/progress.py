"""The one way to report progress: a bar in terminals and notebooks, and nothing in logs."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

_QUIET_SECONDS = 0.5  # Quick work shows nothing, and does not pay for importing rich.
_screen = threading.Lock()


@dataclass(eq=False)
class Status:
    """How far a piece of work has come."""

    label: str
    total: int | None
    unit: str
    done: int = 0

    def advance(self, amount: int) -> None:
        self.done += amount


# If this holds a list, it has the Status of each piece of work under way, and no bar is drawn.
watched: ContextVar[list[Status] | None] = ContextVar("watched", default=None)


def printable(text: str) -> str:
    """Text with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _has_audience() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _start_bar(label: str, total: int | None, unit: str, done: int) -> Any:
    from rich import progress
    from rich.console import Console

    counts: list[Any] = [progress.MofNCompleteColumn(), unit]
    if unit == "bytes":
        counts = [progress.DownloadColumn(), progress.TransferSpeedColumn()]
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        *counts,
        progress.TimeRemainingColumn(),
        # Rich's notebook widget needs ipywidgets; notebooks also understand a redrawn line.
        console=Console(stderr=True, force_jupyter=False, force_terminal=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(printable(label), total=total, completed=done)
    bar.start()
    return bar


@contextlib.contextmanager
def progress(
    label: str, total: int | None, unit: Literal["bytes", "rows", "files"] = "bytes"
) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount done. Of nested bars, the outermost shows."""
    if (statuses := watched.get()) is not None:
        statuses.append(status := Status(label, total, unit))
        try:
            yield status.advance
        finally:
            statuses.remove(status)
        return
    if not (_has_audience() and _screen.acquire(blocking=False)):
        yield lambda amount: None
        return
    due, done, bar = time.monotonic() + _QUIET_SECONDS, 0, None
    updating = threading.Lock()

    def advance(amount: int) -> None:
        nonlocal done, bar
        with updating:
            done += amount
            if bar:
                bar.update(bar.task_ids[0], completed=done)
            elif time.monotonic() > due:
                bar = _start_bar(label, total, unit, done)

    try:
        yield advance
    finally:
        if bar:
            bar.stop()
        _screen.release()
