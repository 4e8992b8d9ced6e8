"""The two families of error that a user sees. Both end a command with exit status 2."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """A position in a text file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    source_line: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class ReinproofError(Exception):
    """An error whose message names the cause, so it is shown without a traceback."""


class InputError(ReinproofError):
    """A spec, model, key, certificate or option is wrong, and the user can mend it."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message, place)
        self.message = message
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class UnregisteredError(InputError):
    """No module that was imported registers the spec's environment."""


class RunError(ReinproofError):
    """The input was well formed, but a simulator, a model, a worker or the disk failed."""


class NotFiniteError(RunError):
    """A policy was given, or gave, a number that is NaN or infinite."""
