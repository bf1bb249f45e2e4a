"""Shows what long work is doing, on a terminal only."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

QUIET_SECONDS = 0.7
_display = threading.Lock()


@contextlib.contextmanager
def progress(message: str) -> Iterator[None]:
    """A spinner with the time so far, once the work has taken a moment. It leaves nothing behind."""
    if not (sys.stderr and sys.stderr.isatty() and _display.acquire(blocking=False)):
        yield
        return
    finished = threading.Event()
    spinner = threading.Thread(target=_spin, args=(message, finished), daemon=True)
    spinner.start()
    try:
        yield
    finally:
        finished.set()
        spinner.join()
        _display.release()


def _spin(message: str, finished: threading.Event) -> None:
    if finished.wait(QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        display.add_task(message, total=None)
        finished.wait()
