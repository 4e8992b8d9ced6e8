"""Prints results and errors. Nothing is read as markup, and control characters are spelt out."""

import json
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

from reinproof_verify.output.escapes import printable, printable_lines
from reinproof_verify.output.failures import excerpt, explain
from reinproof_verify.output.results import Audit
from reinproof_verify.output.status import Status

_COLOURS = {Status.PASSED: 32, Status.FAILED: 31, Status.ERROR: 31, Status.UNKNOWN: 33}  # ANSI codes
_MARKS = {True: "ok", False: "FAILED", None: "-"}


class Printer:
    """Results go to the given stream, and all else to stderr."""

    def __init__(self, results: TextIO) -> None:
        self._results = results

    def say(self, line: str = "") -> None:
        self._write(printable(line), self._results)

    def say_headline(self, word: str, status: Status, rest: object) -> None:
        if self._results.isatty() and not os.environ.get("NO_COLOR"):
            word = f"\x1b[{_COLOURS[status]}m\x1b[1m{word}\x1b[0m"
        self._write(f"{word}  {printable(rest)}", self._results)

    def say_indented(self, text: object) -> None:
        """Indented, so that a line break in someone's text cannot pass for a headline."""
        for line in printable_lines(text):
            self._write(f"  {line}", self._results)

    def say_json(self, fields: Mapping[str, object]) -> None:
        self._write(json.dumps(fields, allow_nan=False), self._results)

    def say_audit(self, audit: Audit, as_json: bool) -> None:
        if as_json:
            self.say_json(audit.to_json())
        else:
            self.say_headline(audit.finding, audit.status, audit.certificate)
        if audit.error:
            self.complain(audit.error)
        elif not as_json:
            for sentence in filter(None, [audit.summary, audit.agent_comparison]):
                self.say_indented(sentence)
            for question, answer in audit.answers.items():
                self.say(f"  {question:<9}{_MARKS[answer.holds]:<7}{answer.detail}")

    def complain(self, error: BaseException) -> None:
        first, *others = printable_lines(explain(error))
        details = [f"  {line}" for line in [*others, *map(printable, excerpt(error))]]
        if os.environ.get("REINPROOF_TRACEBACK"):
            details += printable_lines("".join(traceback.format_exception(error)))
        self._write("\n".join([first, *details]), sys.stderr)

    def _write(self, text: str, stream: TextIO) -> None:
        try:
            print(text, file=stream, flush=True)
        except BrokenPipeError:
            # The reader, such as `head`, has seen enough. The work goes on, to its true exit status.
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


def reserve_stdout() -> TextIO:
    """A stream to this process's stdout. From now on, whatever else writes there goes to stderr."""
    results = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    return results
