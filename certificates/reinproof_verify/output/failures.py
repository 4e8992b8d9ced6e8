"""What ends the work on one input, and how it is told to the user."""

from reinproof_spec.errors import InputError, ReinproofError

# A simulator that calls sys.exit(0) must not end a command with the status of a proof.
FAILURES = (Exception, SystemExit)


def explain(error: BaseException) -> str:
    """The cause of an error in words, whether or not we foresaw it."""
    if isinstance(error, ReinproofError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; try fewer workers or a smaller job"
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return f"unexpected {type(error).__name__}: {error} (REINPROOF_TRACEBACK=1 shows where)"


def excerpt(error: BaseException) -> list[str]:
    """The line of the file at which an error arose, and a caret under its column."""
    if not (isinstance(error, InputError) and error.place and error.place.source_line):
        return []
    line, column = error.place.source_line.replace("\t", " "), error.place.column - 1
    start = max(0, column - 60)
    return [line[start : start + 120], " " * (column - start) + "^"]
