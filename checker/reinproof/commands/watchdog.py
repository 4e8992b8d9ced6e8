"""Holds the work on one spec to its timeout, whatever that work is doing.

The work has a thread of its own, and is expected to end by itself soon after `Run.should_stop`. If it does
not, the caller goes on without it, with whatever it has left in `Run.keep`. So no phase has to look at the
clock for the timeout to hold: one that does only saves what it has proved.
"""

import atexit
import contextvars
import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from reinproof.backend import Run

Done = TypeVar("Done")

GRACE_SECONDS = 1.2
"""How long the work may go on after its deadline."""
_GRACE_AFTER_INTERRUPT = 10.0  # longer, since a second Ctrl-C ends the wait
_POLL_SECONDS, _UNWINDING_SECONDS = 0.05, 0.25

_abandoned: list[threading.Thread] = []


class _Abandoned(BaseException):
    """Unwinds abandoned work. No `except Exception` catches it."""


def watch(run: "Run", work: Callable[[], Done]) -> Done:
    """The result of `work`, or StoppedError if it outlasts the run's end by more than the grace."""
    from reinproof_spec.executors import StoppedError

    outcome: Future[Done] = Future()

    def perform() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            if not outcome.done():
                outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(perform,), daemon=True)
    thread.start()
    give_up_at = run.deadline + GRACE_SECONDS
    try:
        while not wait([outcome], _POLL_SECONDS).done:
            now = time.monotonic()
            if now < run.deadline and run.should_stop():
                give_up_at = min(give_up_at, now + _GRACE_AFTER_INTERRUPT + run.state.reserved_seconds)
            if now >= give_up_at:
                raise StoppedError
    finally:
        if not outcome.done():
            run.state.is_abandoned = True
            _abandoned[:] = [*filter(threading.Thread.is_alive, _abandoned), thread]
            threading.Thread(target=_unwind, args=(thread,), daemon=True).start()
            thread.join(_UNWINDING_SECONDS)  # so that it ends any process that it has started
    return outcome.result()


def has_abandoned_work() -> bool:
    """Whether a thread is still inside a library's native code, which nothing can interrupt."""
    return any(thread.is_alive() for thread in _abandoned)


def _unwind(thread: threading.Thread) -> None:
    """Raise an exception in the thread, but not during an import, which would leave half a module behind."""
    while thread.is_alive() and (frame := sys._current_frames().get(thread.ident or 0)):
        if any("importlib" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame)):
            thread.join(_POLL_SECONDS)
        else:
            identity = ctypes.c_ulong(thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(_Abandoned))
            thread.join(1)


@atexit.register
def _await_abandoned_work() -> None:
    """A thread that returns from torch while the interpreter shuts down aborts the process."""
    for thread in _abandoned:
        thread.join(_GRACE_AFTER_INTERRUPT)
