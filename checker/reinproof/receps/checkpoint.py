"""Plays the spec's episodes, keeping the returns so far in a file from which a killed run resumes.

What is read back gets signed. So a file is used only if it is whole, is this user's own private file, was
written for the same spec, models, simulator and code, and agrees with a replay of some of its episodes.
"""

import hashlib
import os
import site
import sys
import sysconfig
import time
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np

from reinproof.backend import Run
from reinproof.output.files import replace_file
from reinproof_spec.arrays import Floats
from reinproof_spec.episodes import Episodes, Stream
from reinproof_spec.executors import StoppedError, wait_for
from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators import open_simulator

SECONDS_BETWEEN_SAVES = 3.0
_DIGEST_BYTES = 32
_SPOT_CHECKS = 64


def play_resumably(episodes: Episodes, run: Run) -> Floats:
    """Every return of the main stream. If the run is stopped, those so far are saved first."""
    total = episodes.query.episodes
    returns, done = np.empty(total), 0
    checkpoint = run.checkpoint and Checkpoint(run.checkpoint, _identity(episodes, run))
    if checkpoint and _replays(saved := checkpoint.load(total), episodes):
        done = len(saved)
        returns[:done] = saved
        run.announce(f"resuming after episode {done:,} of {total:,}")
    run.progress("episodes", done, total)
    saved_at = time.monotonic()
    try:
        for batch in episodes.batches(Stream.MAIN, range(done, total)):
            returns[done : done + len(batch)] = batch
            done += len(batch)
            if checkpoint and time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                checkpoint.save(returns[:done])
                saved_at = time.monotonic()
            run.progress("episodes", done, total)
    except StoppedError:
        if checkpoint and done:
            checkpoint.save(returns[:done])
        raise
    return returns


class Checkpoint:
    """The file is SHA-256(identity + returns), then the returns as little-endian float64."""

    def __init__(self, path: Path, identity: bytes) -> None:
        self._path, self._identity = path, identity

    def load(self, most: int) -> Floats:
        content = b""
        try:
            status = self._path.lstat()
            # A file that came with a checkout or an archive is readable by others.
            private = sys.platform == "win32" or (status.st_uid == os.getuid() and status.st_mode == 0o100600)
            if private and status.st_size <= _DIGEST_BYTES + 8 * most:
                content = self._path.read_bytes()
        except OSError:
            pass
        digest, body = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        return np.frombuffer(body if digest == self._digest(body) else b"", "<f8")

    def save(self, returns: Floats) -> None:
        body = returns.astype("<f8").tobytes()
        replace_file(self._path, self._digest(body) + body, 0o600)

    def _digest(self, body: bytes) -> bytes:
        return hashlib.sha256(self._identity + body).digest()


def _replays(saved: Floats, episodes: Episodes) -> bool:
    """Catches a change that the identity cannot see, such as one to a data file that the simulator reads."""
    if not len(saved):
        return False
    indices = np.linspace(0, len(saved) - 1, min(_SPOT_CHECKS, 1 + len(saved) // 8), dtype=np.int64)
    return np.array_equal(episodes.returns(Stream.MAIN, indices), saved[indices])


def _identity(episodes: Episodes, run: Run) -> bytes:
    spec = episodes.spec
    models = [(name, [file.sha256 for file in model.files]) for name, model in episodes.models.items()]
    code = wait_for(run.workers.submit(_user_code_digests, spec.environment), run.should_stop)
    parts = (version("reinproof"), spec.text, sorted(models), episodes.facts.record, code)
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).digest()


def _user_code_digests(environment: Environment) -> list[str]:
    """The digest of each loaded file outside the installed packages, such as a simulator's own imports."""
    open_simulator(environment).env.close()
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    modules = (module for name, module in list(sys.modules.items()) if not name.startswith("reinproof"))
    names = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
    files = (Path(name) for name in names if name and not name.startswith(installed))
    return sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file())
