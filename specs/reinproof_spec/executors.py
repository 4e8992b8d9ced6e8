"""Where work runs. `InProcess` is all that a verifier needs; the checker brings a pool of processes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextvars import ContextVar
from itertools import islice
from typing import Any, Protocol, TypeVar

from reinproof_spec.errors import ReinproofError, RunError
from reinproof_spec.user_modules import import_user_module

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS = 0.05


class StoppedError(Exception):
    """`should_stop` came true before the work was done."""


class Cache:
    """Costly objects that are used again. Each named slot holds only its latest one."""

    def __init__(self) -> None:
        self._slots: dict[str, tuple[object, Any]] = {}

    def get(self, slot: str, key: object, create: Callable[[], Result]) -> Result:
        entry = self._slots.get(slot)
        if entry is None or entry[0] != key:
            entry = self._slots[slot] = key, create()
        return entry[1]


class WorkerState:
    """All that a worker keeps between work units, which find it with `worker_state`.

    `registrations` are the Gymnasium environments of the process that it works for, by id.
    """

    def __init__(self) -> None:
        self.cache = Cache()
        self.registrations: Mapping[str, Any] = {}

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run one work unit. Whatever it raises becomes a RunError, unless it is a ReinproofError."""
        token = _current.set(self)
        try:
            return function(*arguments)
        except ReinproofError:
            raise
        except (Exception, SystemExit) as error:
            raise RunError(f"a worker failed: {type(error).__name__}: {error}") from error
        finally:
            _current.reset(token)


_current: ContextVar[WorkerState] = ContextVar("worker_state")


def worker_state() -> WorkerState:
    """The state of the worker that runs this work unit. Outside a work unit, nothing is kept."""
    return _current.get(None) or WorkerState()


class Executor(Protocol):
    """Runs work units, `count` at a time. `cache` holds what the caller has learnt from them."""

    count: int
    cache: Cache

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Run `function(*arguments)` under `WorkerState.run`."""

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Iterator[Result]:
        """`function` of each item, in order, or StoppedError. Only a few items a worker are drawn ahead."""
        futures = (self.submit(function, item) for item in items)
        ahead = deque(islice(futures, 2 * self.count + 1))
        try:
            while ahead:
                result = wait_for(ahead.popleft(), should_stop)
                ahead.extend(islice(futures, 1))
                yield result
        finally:
            for future in ahead:
                future.cancel()


class InProcess(Executor):
    """Runs each work unit at once, in this process, after importing `imports` (modules or `.py` paths).

    Its numerics are the process's own: start that with `numerics.pinned_variables` to get a worker's bits.
    """

    def __init__(self, imports: Sequence[str] = ()) -> None:
        self.count, self.cache, self._state = 1, Cache(), WorkerState()
        for name in imports:
            import_user_module(str(name))

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future: Future[Result] = Future()
        try:
            future.set_result(self._state.run(function, *arguments))
        except ReinproofError as error:
            future.set_exception(error)
        return future


def wait_for(future: Future[Result], should_stop: Callable[[], bool]) -> Result:
    """The future's result, or StoppedError as soon as the run is stopped, however long the work takes."""
    while not should_stop():
        if wait([future], _POLL_SECONDS).done:
            return future.result()
    future.cancel()
    raise StoppedError
