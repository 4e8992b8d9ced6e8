"""Hands worker processes on from one test's pool to the next, since starting one takes about a second."""

import contextlib
import os
import pickle
import sys
import threading
import time
from pathlib import Path

import cloudpickle

from reinproof.workers.processes import LocalWorker, WorkerProcess, worker_variables
from reinproof_spec.errors import RunError

_KINDS_KEPT = 3


class SpareProcesses:
    """Idle processes and their start times, by the `--import` modules that they have loaded."""

    def __init__(self):
        self._idle = {}
        self._lock = threading.Lock()

    def take(self, kind):
        """A process that is as good as new, and when it started."""
        while True:
            with self._lock:
                if not self._idle.get(kind):
                    break
                process, started = self._idle[kind].pop()
            call = cloudpickle.dumps((_follow_parent, (started, Path.cwd(), worker_variables())))
            with contextlib.suppress(RunError):
                if pickle.loads(process.call(None, call))[1]:
                    return process, started
            process.close()
        started = time.time()
        return WorkerProcess(), started

    def keep(self, kind, process, started):
        with self._lock:
            self._idle[kind] = [*self._idle.pop(kind, []), (process, started)]  # now the newest kind
            evicted = self._idle.pop(next(iter(self._idle))) if len(self._idle) > _KINDS_KEPT else []
        for old, _ in evicted:
            old.close()

    def close(self):
        while self._idle:
            for process, _ in self._idle.popitem()[1]:
                process.close()


class RecycledWorker(LocalWorker):
    def __init__(self, spares):
        super().__init__()
        self._spares = spares

    def _start(self, code):
        self._kind = (str(Path.cwd()), *code.imports) if code.imports else ()
        process, self._started = self._spares.take(self._kind)
        return process

    def close(self):
        if self._process is not None and self._process.is_alive():
            self._spares.keep(self._kind, self._process, self._started)


def _follow_parent(started, folder, variables):
    """Runs in the worker. False if a module that it loaded has been edited since."""
    os.chdir(folder)
    search_path = variables["PYTHONPATH"].split(os.pathsep)
    sys.path[:] = search_path + [entry for entry in sys.path if entry not in search_path]
    os.environ.clear()
    os.environ.update(variables)
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if module is not None)
    own = (file for file in files if file and not file.startswith((sys.prefix, sys.base_prefix)))
    return all(Path(file).stat().st_mtime < started for file in own)
