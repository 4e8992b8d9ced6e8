"""Workers on this machine.

They are plain subprocesses, because the stock pools offer no way to keep a worker out of the
terminal's Ctrl-C from its first instruction, to kill one and keep the rest, or to leave no helper
process behind. Idle ones are kept for the next `Workers` of this process.
"""

import atexit
import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import Future
from pathlib import Path
from typing import IO, cast

import cloudpickle

from reinproof.workers.serve import READY
from reinproof.workers.user_code import UserCode
from reinproof_spec.errors import RunError
from reinproof_spec.numerics import pinned_variables

_KINDS_KEPT = 3
"""How many different sets of `--import` modules may have idle processes."""


class LocalWorker:
    """One process, which is started or taken over at the first call and replaced if it dies."""

    def __init__(self, imports: tuple[str, ...]) -> None:
        self._kind = (str(Path.cwd()), *imports) if imports else ()
        self._process: _Process | None = None
        self._abandoned = False

    def call(self, code: UserCode, call: bytes) -> bytes:
        if self._process is None or not self._process.is_alive():
            self._process = _take_idle(self._kind) or _Process()
        if self._abandoned:
            self._process.kill()
        return self._process.call(code, call)

    def abandon(self) -> None:
        self._abandoned = True
        if self._process is not None:
            self._process.kill()

    def release(self) -> None:
        if self._process is not None and self._process.is_alive():
            _keep_idle(self._kind, self._process)


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


class _Process:
    def __init__(self) -> None:
        self.started = time.time()
        self._code: UserCode | None = None
        self._greeted = False
        launched: Future[subprocess.Popen[bytes]] = Future()
        self._keeper = threading.Thread(target=_launch_and_reap, args=(launched,), daemon=True)
        self._keeper.start()
        self._child = launched.result()
        self._calls = cast(IO[bytes], self._child.stdin)
        self._replies = cast(IO[bytes], self._child.stdout)

    def is_alive(self) -> bool:
        return self._child.returncode is None

    def call(self, code: UserCode | None, call: bytes) -> bytes:
        try:
            while not self._greeted:  # a site hook may print before the worker speaks
                line = self._replies.readline()
                self._greeted = not line or line.endswith(READY)
            pickle.dump((None if code is self._code else code, call), self._calls)
            self._calls.flush()
            reply: bytes = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._keeper.join(5)  # for its own exit status
            self.discard()
            raise RunError(f"a worker died: {_describe_exit(self._child.returncode)}") from None
        self._code = code
        return reply

    def kill(self) -> None:
        if self.is_alive():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)  # with anything that a simulator started
        self._keeper.join()

    def discard(self) -> None:
        self.kill()
        self._replies.close()
        with contextlib.suppress(OSError):
            self._calls.close()


def _launch_and_reap(launched: "Future[subprocess.Popen[bytes]]") -> None:
    """Linux ends a worker with the thread that started it, so this one lasts as long as the worker."""
    program = f"from reinproof.workers.serve import main; main({os.getpid()})"
    try:
        child = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", program],  # -P: nothing is imported from the current folder
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_variables(),
            start_new_session=True,
        )
    except OSError as error:
        launched.set_exception(RunError(f"cannot start a worker: {error}"))
        return
    launched.set_result(child)
    child.wait()


def _variables() -> dict[str, str]:
    variables = {**os.environ, **pinned_variables(), "PYTHONPATH": os.pathsep.join(_search_path())}
    variables["REINPROOF_KEY"] = ""  # a simulator has no business with the signing key
    return {name: value for name, value in variables.items() if value}


def _search_path() -> list[str]:
    return [str(Path(entry).absolute()) for entry in sys.path]


def _describe_exit(status: int | None) -> str:
    if status is None or status >= 0:
        return f"it exited with status {status}"
    hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    return f"it was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


_idle: defaultdict[tuple[str, ...], deque[_Process]] = defaultdict(deque)
_idle_lock = threading.Lock()


def _keep_idle(kind: tuple[str, ...], process: _Process) -> None:
    with _idle_lock:
        _idle[kind] = _idle.pop(kind, deque())  # now the newest
        _idle[kind].append(process)
        evicted = _idle.pop(next(iter(_idle))) if len(_idle) > _KINDS_KEPT else ()
    for old in evicted:
        old.discard()


def _take_idle(kind: tuple[str, ...]) -> _Process | None:
    while True:
        with _idle_lock:
            if not _idle.get(kind):
                return None
            process = _idle[kind].pop()
        arguments = (process.started, Path.cwd(), _search_path(), _variables())
        with contextlib.suppress(RunError):
            _, is_current = pickle.loads(process.call(None, cloudpickle.dumps((_catch_up, arguments))))
            if is_current:
                return process
        process.discard()


def _catch_up(started: float, folder: Path, search_path: list[str], variables: dict[str, str]) -> bool:
    """Make a kept worker like a new one. That is impossible if code that it loaded has been edited."""
    os.chdir(folder)
    sys.path[:] = search_path + [entry for entry in sys.path if entry not in search_path]
    os.environ.clear()
    os.environ.update(variables)
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if module is not None)
    return all(Path(file).stat().st_mtime < started for file in files if file)


@atexit.register
def _discard_idle() -> None:
    while _idle:
        for process in _idle.popitem()[1]:
            process.discard()


os.register_at_fork(after_in_child=_idle.clear)
