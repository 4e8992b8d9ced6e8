"""Progress on stderr: a bar in a terminal, an occasional line in a log, and nothing for quick work."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from reinproof_verify.output.escapes import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BEFORE_BAR = 0.5
_SECONDS_BETWEEN_LINES = 15.0


class ProgressDisplay:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._quiet_since = clock()
        self._bar: Progress | None = None

    def __call__(self, what: str, done: int, total: int | None) -> None:
        waited = self._clock() - self._quiet_since
        if sys.stderr.isatty():
            if self._bar or waited >= _SECONDS_BEFORE_BAR:
                self._draw(printable(what), done, total)
        elif waited >= _SECONDS_BETWEEN_LINES:
            self._quiet_since = self._clock()
            share = f"{done:,}" if total is None else f"{done:,} of {total:,}"
            print(f"  {printable(what)}: {share}", file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Take the bar away, so that other output can be written."""
        if self._bar:
            self._bar.stop()
        self._bar = None
        self._quiet_since = self._clock()

    def _draw(self, what: str, done: int, total: int | None) -> None:
        if self._bar is None:
            self._bar = _start_bar()
        if [task.total for task in self._bar.tasks] != [total]:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(what, total=total, completed=done)
        self._bar.update(self._bar.task_ids[0], description=what, completed=done)


def _start_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
    from rich.table import Column

    bar = Progress(
        TextColumn("{task.description}", markup=False, table_column=Column()),  # which may wrap
        MofNCompleteColumn(table_column=Column(no_wrap=True)),
        BarColumn(bar_width=12),
        TimeRemainingColumn(),
        console=Console(file=sys.stderr),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.start()
    return bar
