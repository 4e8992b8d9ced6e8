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

from reinproof_spec.errors import ReinproofError, RunError
from reinproof_spec.workers.user_code import UserCode

READY = b"reinproof worker ready\n"
_PR_SET_PDEATHSIG = 1

_wanted = _installed = UserCode()


def execute(code: UserCode | None, call: bytes) -> bytes:
    """Run a work unit, under `code` or else the last one given. The reply is a pickled (error, result)."""
    global _wanted, _installed
    _wanted = code or _wanted
    try:
        if _wanted is not _installed and _wanted != _installed:
            _wanted.install()
        _installed = _wanted
        function, arguments = pickle.loads(call)
        return cloudpickle.dumps((None, function(*arguments)))
    except ReinproofError as error:
        return cloudpickle.dumps((error, None))
    except (Exception, SystemExit) as error:
        failure = RunError(f"a worker failed: {type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        return cloudpickle.dumps((failure, None))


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
        while calls.peek(1):
            pickle.dump(execute(*pickle.load(calls)), replies)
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
