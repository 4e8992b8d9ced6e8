"""A command's surroundings: its output, its signals, and the errors that end it."""

import json
import os
import shlex
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TextIO

import typer

from reinproof.cli.progress import ProgressDisplay
from reinproof.output.escapes import printable, printable_lines
from reinproof.output.failures import excerpt, explain
from reinproof.output.status import Status

_COLOURS = {Status.PASSED: "green", Status.FAILED: "red", Status.ERROR: "red", Status.UNKNOWN: "yellow"}
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Terminal:
    """Results go to stdout, and all else to stderr. Nothing is read as markup, and controls are spelt out."""

    def __init__(self, results: TextIO) -> None:
        self._results = results
        self.progress = ProgressDisplay()
        self.status = Status.PASSED
        self._interrupted: threading.Event | None = None

    def say(self, line: str = "") -> None:
        self._write(printable(line), self._results)

    def say_headline(self, word: str, status: Status, rest: object) -> None:
        self._write(f"{typer.style(word, fg=_COLOURS[status], bold=True)}  {printable(rest)}", self._results)

    def say_indented(self, text: object) -> None:
        """Indented, so that a line break in someone's text cannot pass for a headline."""
        for line in printable_lines(text):
            self._write(f"  {line}", self._results)

    def say_json(self, fields: Mapping[str, object]) -> None:
        self._write(json.dumps(fields, allow_nan=False), self._results)

    def suggest(self, *words: object) -> None:
        """Offer the next command, quoted so that it can be pasted into a shell."""
        self.say(f"Next: {shlex.join(['reinproof', *map(str, words)])}")

    def remark(self, line: str) -> None:
        self._write(printable(line), sys.stderr)

    def complain(self, error: BaseException) -> None:
        first, *others = printable_lines(explain(error))
        details = [f"  {line}" for line in [*others, *map(printable, excerpt(error))]]
        if os.environ.get("REINPROOF_TRACEBACK"):
            details += printable_lines("".join(traceback.format_exception(error)))
        self._write("\n".join([first, *details]), sys.stderr)

    def stop_gently(self) -> threading.Event:
        """From now on the first Ctrl-C or SIGTERM only sets this event. A second one ends the command."""
        self._interrupted = threading.Event()
        return self._interrupted

    def on_signal(self, *_: object) -> None:
        if self._interrupted is None or self._interrupted.is_set():
            raise KeyboardInterrupt
        self._interrupted.set()
        # A signal can arrive in the middle of a print, and buffered streams cannot be re-entered.
        with suppress(OSError):
            os.write(2, b"\nStopping with what is proved so far. Interrupt again to give that up.\n")

    def _write(self, text: str, stream: TextIO) -> None:
        self.progress.clear()
        typer.echo(text, file=stream, color=False if os.environ.get("NO_COLOR") else None)


@contextmanager
def command() -> Iterator[Terminal]:
    """Exit with the terminal's status, or with 2 and the cause after any exception."""
    terminal = Terminal(sys.stdout)
    handlers = {number: signal.signal(number, terminal.on_signal) for number in _STOP_SIGNALS}
    try:
        with redirect_stdout(sys.stderr):
            yield terminal
    except BaseException as error:
        terminal.status = Status.ERROR
        with suppress(OSError):
            terminal.complain(error)
    finally:
        terminal.progress.clear()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    raise typer.Exit(int(terminal.status))
