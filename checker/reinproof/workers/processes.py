"""Workers on this machine.

They are plain subprocesses. A worker of loky or of the standard library shares the terminal's process
group, so Ctrl-C reaches it while it starts, and the death of one breaks the whole pool.
"""

import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import IO, cast

from reinproof.workers.serve import READY
from reinproof.workers.user_code import UserCode
from reinproof_spec.errors import RunError
from reinproof_spec.numerics import pinned_variables


class LocalWorker:
    """One process, which is started at the first call and replaced if it dies."""

    def __init__(self) -> None:
        self._process: WorkerProcess | None = None
        self._abandoned = False

    def call(self, code: UserCode, call: bytes) -> bytes:
        if self._process is None or not self._process.is_alive():
            self._process = self._start(code)
        if self._abandoned:
            self._process.kill()
        return self._process.call(code, call)

    def abandon(self) -> None:
        self._abandoned = True
        if self._process is not None:
            self._process.kill()

    def close(self) -> None:
        if self._process is not None:
            self._process.close()

    def _start(self, code: UserCode) -> "WorkerProcess":
        return WorkerProcess()


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


class WorkerProcess:
    """A child that runs `serve.main`, in a session of its own."""

    def __init__(self) -> None:
        self._code: UserCode | None = None
        self._greeted = False
        launched: Future[subprocess.Popen[bytes]] = Future()
        self._reaper = threading.Thread(target=_launch_and_reap, args=(launched,), daemon=True)
        self._reaper.start()
        self._child = launched.result()
        self._calls = cast(IO[bytes], self._child.stdin)
        self._replies = cast(IO[bytes], self._child.stdout)

    def is_alive(self) -> bool:
        return self._child.returncode is None

    def call(self, code: UserCode | None, call: bytes) -> bytes:
        try:
            while not self._greeted:  # a site hook may print before the worker's greeting
                line = self._replies.readline()
                self._greeted = not line or line.endswith(READY)
            pickle.dump((None if code is self._code else code, call), self._calls)
            self._calls.flush()
            reply: bytes = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._reaper.join(5)  # for its own exit status
            self.close()
            raise RunError(f"a worker died: {_describe_exit(self._child.returncode)}") from None
        self._code = code
        return reply

    def kill(self) -> None:
        if self.is_alive():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)  # with anything that a simulator started
        self._reaper.join()

    def close(self) -> None:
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
            env=worker_variables(),
            start_new_session=True,
        )
    except OSError as error:
        launched.set_exception(RunError(f"cannot start a worker: {error}"))
        return
    launched.set_result(child)
    child.wait()


def worker_variables() -> dict[str, str]:
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    variables = {**os.environ, **pinned_variables(), "PYTHONPATH": search_path}
    variables["REINPROOF_KEY"] = ""  # a simulator must not see the signing key
    return {name: value for name, value in variables.items() if value}


def _describe_exit(status: int | None) -> str:
    if status is None or status >= 0:
        return f"it exited with status {status}"
    hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    return f"it was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
