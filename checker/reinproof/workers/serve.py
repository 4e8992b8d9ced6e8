"""The worker's side: run one pickled call after another, and end with the parent."""

import ctypes
import faulthandler
import os
import pickle
import signal
import sys
import threading
import time
import traceback

import cloudpickle

from reinproof.workers.user_code import UserCode
from reinproof_spec.errors import ReinproofError
from reinproof_spec.executors import WorkerState

READY = b"reinproof worker ready\n"
_PR_SET_PDEATHSIG = 1


class _Server:
    """Runs work units, each under the user's code that came with it or else the last that did."""

    def __init__(self) -> None:
        self._state = WorkerState()
        self._wanted = self._installed = UserCode()

    def reply(self, code: UserCode | None, call: bytes) -> bytes:
        """A pickled (error, result)."""
        self._wanted = code or self._wanted
        try:
            return self._state.run(self._execute, call)
        except ReinproofError as error:
            if error.__cause__ is not None:  # pickling drops it
                error.add_note("".join(traceback.format_exception(error.__cause__)))
            return cloudpickle.dumps((error, None))

    def _execute(self, call: bytes) -> bytes:
        if self._wanted is not self._installed:
            self._wanted.install(self._state)
            self._installed = self._wanted
        function, arguments = pickle.loads(call)
        return cloudpickle.dumps((None, function(*arguments)))


def main(parent: int) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)  # the parent decides how a run ends
    _end_with(parent)
    faulthandler.enable()
    sys.stdout.flush()
    # The pipes move aside, so that a simulator that prints or reads cannot touch them.
    with os.fdopen(os.dup(0), "rb") as calls, os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        replies.write(READY)
        replies.flush()
        server = _Server()
        while calls.peek(1):
            pickle.dump(server.reply(*pickle.load(calls)), replies)
            replies.flush()


def _end_with(parent: int) -> None:
    if sys.platform == "linux":
        # The kernel's signal also ends a simulator that hangs in C code with the interpreter locked.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
