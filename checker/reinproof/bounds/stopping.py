"""Lets a caller end one long bound or descent, which has no partial result to give."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from reinproof_spec.executors import StoppedError

# A loop that asks `should_stop` itself keeps its partial result, so it gets this long to do so.
_PATIENCE_SECONDS = 0.3

_is_overdue: ContextVar[Callable[[], bool]] = ContextVar("is_overdue", default=lambda: False)


@contextmanager
def until(should_stop: Callable[[], bool]) -> Iterator[None]:
    """Soon after `should_stop` comes true, the block is left from inside whichever bound is running."""
    ends_at = math.inf

    def is_overdue() -> bool:
        nonlocal ends_at
        if ends_at == math.inf and should_stop():
            ends_at = time.monotonic() + _PATIENCE_SECONDS
        return time.monotonic() >= ends_at

    token = _is_overdue.set(is_overdue)
    try:
        with suppress(StoppedError):
            yield
    finally:
        _is_overdue.reset(token)


def leave_if_stopped() -> None:
    if _is_overdue.get()():
        raise StoppedError
