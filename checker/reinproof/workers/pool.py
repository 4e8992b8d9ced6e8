"""`Workers`: a queue of work units, and the workers that empty it."""

import operator
import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from reinproof.workers.user_code import UserCode, local_registrations, pickle_registration
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.executors import Cache, Executor, StoppedError

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

    from reinproof_spec.language.spec import Environment

Result = TypeVar("Result")

_ATTEMPTS = 3


class Worker(Protocol):
    """A place where work units run, one at a time."""

    def call(self, code: UserCode, call: bytes) -> bytes:
        """A pickled (error, result), or RunError if the worker is lost."""

    def abandon(self) -> None:
        """End the call in progress, from another thread."""

    def close(self) -> None:
        """End a worker that is not in a call."""


class Workers(Executor):
    """Runs functions in other processes, each with one thread and pinned numerics.

    `count` defaults to the usable cores, or to the cluster's if `ray` gives its address. `imports` are
    module names or `.py` paths that every worker imports; environments that this process has
    registered with Gymnasium work too. Nothing starts before the first `submit` or `warm`.

    A `ReinproofError` in a worker is raised here as it is. Any other exception, and a worker's death,
    is a `RunError`. Leaving the context cancels what waits and ends every process.

    A worker that dies is replaced, and its unit is tried twice more before that counts.
    """

    def __init__(self, count: int | None = None, imports: Sequence[str] = (), ray: str | None = None) -> None:
        if count is not None and count < 1:
            raise InputError(f"the number of workers must be at least 1, not {count}")
        if os.name != "posix":
            raise RunError("worker processes need Linux or macOS; on Windows, use WSL")
        self.cache = Cache()
        self._code = UserCode(tuple(map(str, imports)))
        self._registrations: list[EnvSpec] = []
        self._new_worker: Callable[[], Worker]
        self._disconnect: Callable[[], None] = lambda: None
        if ray is None:
            from reinproof.workers.processes import LocalWorker, usable_cores

            self.count = count or usable_cores()
            self._new_worker = LocalWorker
        else:
            from reinproof.workers.cluster import Cluster

            cluster = Cluster(ray)
            self.count = count or cluster.cores
            self._new_worker, self._disconnect = cluster.worker, cluster.disconnect
        self._changed = threading.Condition()
        self._waiting: deque[tuple[Future[Any], UserCode, bytes]] = deque()
        self._workers: list[Worker] = []
        self._busy: set[Worker] = set()
        self._closed = False
        self._on_loss: Callable[[RunError], None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            if self._closed:
                return
            self._closed = True
            waiting, busy = list(self._waiting), set(self._busy)
            self._waiting.clear()
            self._changed.notify_all()
        for future, _code, _call in waiting:
            future.cancel()
            future.set_running_or_notify_cancel()
        for worker in self._workers:
            if worker in busy:
                worker.abandon()
            else:
                worker.close()
        self._disconnect()

    @property
    def is_busy(self) -> bool:
        return bool(self._busy)

    @contextmanager
    def stopping_on_loss(self, report: Callable[[RunError], None]) -> Iterator[None]:
        """Meanwhile a unit that keeps killing its worker is reported, and then raises StoppedError."""
        self._on_loss = report
        try:
            yield
        finally:
            self._on_loss = None

    def warm(self, environment: "Environment | None" = None) -> None:
        """Start every worker and have it import Gymnasium and this simulator. Faults are reported later."""
        for _ in range(self.count):
            self.submit(_preload, environment)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Run `function(*arguments)` in a worker. If that worker is lost, it runs again."""
        import cloudpickle

        future: Future[Result] = Future()
        call = cloudpickle.dumps((function, arguments))
        with self._changed:
            if self._closed:
                raise RunError("the workers have been shut down")
            self._waiting.append((future, self._current_code(), call))
            if len(self._workers) < min(self.count, len(self._busy) + len(self._waiting)):
                self._workers.append(worker := self._new_worker())
                threading.Thread(target=self._feed, args=(worker,), daemon=True).start()
            self._changed.notify()
        return future

    def _current_code(self) -> UserCode:
        now, before = local_registrations(), self._registrations
        if len(now) != len(before) or not all(map(operator.is_, now, before)):
            self._registrations = now
            self._code = UserCode(self._code.imports, {spec.id: pickle_registration(spec) for spec in now})
        return self._code

    def _feed(self, worker: Worker) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                future, code, call = self._waiting.popleft()
                if not future.set_running_or_notify_cancel():
                    continue
                self._busy.add(worker)
            try:
                error, result = pickle.loads(self._call(worker, code, call))
            except Exception as failure:
                error, result = failure, None
            with self._changed:
                self._busy.discard(worker)
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)

    def _call(self, worker: Worker, code: UserCode, call: bytes) -> bytes:
        for _ in range(_ATTEMPTS):
            try:
                return worker.call(code, call)
            except RunError as error:
                if self._closed:
                    raise
                loss = RunError(f"{error}. Its work was tried {_ATTEMPTS} times")
        if report := self._on_loss:
            report(loss)
            raise StoppedError
        raise loss


def _preload(environment: "Environment | None") -> None:
    from reinproof_spec.simulators.adapters import adapter_for

    if environment is not None:
        adapter_for(environment)
