"""A command's surroundings: its output, its signals, and the errors that end it."""

import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TextIO

import typer

from reinproof.cli.progress import ProgressDisplay
from reinproof_verify.output.escapes import printable
from reinproof_verify.output.printer import Printer
from reinproof_verify.output.status import Status

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Terminal(Printer):
    """A printer with a progress display, an exit status, and a way to stop gently."""

    def __init__(self, results: TextIO) -> None:
        super().__init__(results)
        self.progress = ProgressDisplay()
        self.status = Status.PASSED
        self._interrupted: threading.Event | None = None

    def suggest(self, *words: object) -> None:
        """Offer the next command, quoted so that it can be pasted into a shell."""
        self.say(f"Next: {shlex.join(['reinproof', *map(str, words)])}")

    def say_lines(self, lines: Iterable[str]) -> None:
        """In one write, since there may be 150,000."""
        self._write("\n".join(map(printable, lines)), self._results)

    def remark(self, line: str) -> None:
        self._write(printable(line), sys.stderr)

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
        super()._write(text, stream)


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
