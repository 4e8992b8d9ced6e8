"""Waiting for a worker in a run that may be stopped."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

Result = TypeVar("Result")

_POLL_SECONDS = 0.05


class StoppedError(Exception):
    """`should_stop` came true before the work was done."""


def wait_for(future: Future[Result], should_stop: Callable[[], bool]) -> Result:
    """The future's result, or StoppedError as soon as the run is stopped, however long the work takes."""
    while not should_stop():
        if wait([future], _POLL_SECONDS).done:
            return future.result()
    future.cancel()
    raise StoppedError
