import json
import subprocess
import sys
import threading

import numpy as np
import pytest

import reinproof
from reinproof.receps import checkpoint
from reinproof.workers import Workers
from reinproof_spec.episodes import schedule
from tests.checker.receps.worlds import cartpole, finding_of

# The command itself, with small batches and a save after each, which kills its own process outright midway.
KILLED_MIDWAY = """
import os, signal, sys
import reinproof
from reinproof.receps import checkpoint
from reinproof_spec.episodes import schedule

schedule._NUMBERS_PER_BATCH, checkpoint.SECONDS_BETWEEN_SAVES, save = 400, 0, checkpoint.Checkpoint.save

def save_then_die(self, returns):
    save(self, returns)
    if len(returns) >= 200:
        os.kill(os.getpid(), signal.SIGKILL)

checkpoint.Checkpoint.save = save_then_die
reinproof.check(sys.argv[1], key=sys.argv[2], out=sys.argv[3], workers=1)
"""


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_certificate(tmp_path):
    path, key, out = cartpole(tmp_path), reinproof.keygen(tmp_path / "key").private, tmp_path / "out"
    assert subprocess.run([sys.executable, "-c", KILLED_MIDWAY, path, key, out], check=False).returncode == -9
    command = [
        sys.executable,
        "-m",
        "reinproof",
        "check",
        path,
        "--key",
        key,
        "--out",
        out,
        "--workers",
        "1",
        "--json",
    ]
    resumed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "resuming after episode 200 of 400" in resumed.stderr
    whole = reinproof.check(path, key=key, out=tmp_path, workers=1).certificate
    assert [file.read_bytes() for file in out.iterdir()] == [whole.read_bytes()]
    assert json.loads(resumed.stdout)["verdict"] == "certified"


@pytest.fixture
def stopped(tmp_path, workers, monkeypatch):
    """A spec, and the checkpoint of a run that was interrupted after 100 episodes."""
    path, file, interrupted = cartpole(tmp_path), tmp_path / "partial", threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(schedule, "_NUMBERS_PER_BATCH", 400)
        progress = lambda _, done, total: done > 0 and interrupted.set()  # noqa: E731
        assert (
            finding_of(path, workers, checkpoint=file, interrupted=interrupted, progress=progress).claim.bound
            is None
        )
    return path, file


def resumes(path, file, workers):
    said = []
    finding = finding_of(path, workers, checkpoint=file, announce=said.append)
    assert np.array_equal(finding.evidence["returns"], finding_of(path, workers).evidence["returns"])
    return said == ["resuming after episode 100 of 400"]


def test_an_interrupted_run_resumes(stopped, workers):
    assert resumes(*stopped, workers)


def change_the_model(path, file):
    model = path.with_name("policy.onnx")
    model.write_bytes(model.read_bytes().replace(np.float32(0.1).tobytes(), np.float32(0.1000001).tobytes()))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path, file: cartpole(path.parent, seed=1),
        change_the_model,
        lambda path, file: file.write_bytes(file.read_bytes()[:-3]),
        lambda path, file: file.write_bytes(file.read_bytes()[:-8] + np.float64(99).tobytes()),
        lambda path, file: file.chmod(0o644),
        lambda path, file: file.symlink_to(file.rename(file.with_name("elsewhere"))),
    ],
    ids=["another spec", "another model", "torn", "altered", "not private", "a link"],
)
def test_a_stale_or_foreign_checkpoint_is_ignored(spoil, stopped, workers):
    spoil(*stopped)
    assert not resumes(*stopped, workers)


def test_a_checkpoint_that_does_not_replay_is_ignored(stopped, workers, monkeypatch):
    load = checkpoint.Checkpoint.load
    monkeypatch.setattr(checkpoint.Checkpoint, "load", lambda *given: load(*given) - 1)
    assert not resumes(*stopped, workers)


def test_a_checkpoint_from_before_an_edit_to_imported_code_is_ignored(tmp_path, monkeypatch):
    module, file, path = tmp_path / "reward_constants.py", tmp_path / "partial", cartpole(tmp_path)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    said = []
    for text in ("GRAVITY = 9.8", "GRAVITY = 9.81"):
        module.write_text(text)
        with Workers(1, imports=[module]) as workers:
            for _ in range(2):
                finding_of(path, workers, checkpoint=file, announce=said.append)
    assert said == ["resuming after episode 400 of 400"] * 2
