"""The one training loop, and its checkpoints.

Every round reseeds its generators from the config's seed and its own position. So a checkpoint needs no
generator state, and a resumed run gives the same model as an uninterrupted one.
"""

import hashlib
import io
import pickle
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from reinproof.output.files import write_file
from reinproof.workers import Workers
from reinproof_spec.errors import RunError
from reinproof_train.method import Figures, Method, Round
from reinproof_train.replay_buffer import Columns, ReplayBuffer


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


class Checkpoint:
    """One phase's files: its state after the last whole round, and each round's transitions."""

    def __init__(self, folder: Path, key: object) -> None:
        self._stem = folder / f"{derive_seed(key):014x}"
        self._state = self._stem.with_suffix(".pt")

    def save(self, index: int, method: Method, played: Columns, figures: Figures) -> None:
        columns, state = io.BytesIO(), io.BytesIO()
        np.savez_compressed(columns, allow_pickle=False, **played)
        write_file(self._played(index), columns.getvalue())
        torch.save({"rounds": index + 1, "method": method.state_dict(), "figures": figures}, state)
        write_file(self._state, state.getvalue())

    def restore(self, method: Method, buffer: ReplayBuffer) -> tuple[int, Figures]:
        """Return how many rounds are done, and the last one's figures."""
        if not self._state.exists():
            return 0, {}
        try:
            saved = torch.load(self._state, map_location="cpu", weights_only=True)
            method.load_state_dict(saved["method"])
            for index in range(saved["rounds"]):
                with np.load(self._played(index)) as played:
                    buffer.add(dict(played))
            return saved["rounds"], saved["figures"]
        except _DAMAGE as error:
            raise RunError(
                f"{self._state}: this checkpoint or its experience is damaged ({type(error).__name__}); "
                "delete it to train the phase again"
            ) from error

    def _played(self, index: int) -> Path:
        return self._stem.with_suffix(f".{index}.npz")


_DAMAGE = (
    OSError,
    EOFError,
    LookupError,
    RuntimeError,
    ValueError,
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    zlib.error,
)


def run_phase(
    method: Method,
    rounds: int,
    seed: int,
    buffer: ReplayBuffer,
    checkpoint: Checkpoint,
    workers: Workers,
    report: Callable[[float], None],
) -> Figures:
    done, figures = checkpoint.restore(method, buffer)
    for index in range(done, rounds):
        current = Round(index, rounds, derive_seed(seed, index), workers, report)
        report(current.fraction())
        torch.manual_seed(current.seed)
        played, figures = method.play(current)
        buffer.add(played)
        figures |= method.learn(buffer, current)
        checkpoint.save(index, method, played, figures)
    report(1)
    return figures
