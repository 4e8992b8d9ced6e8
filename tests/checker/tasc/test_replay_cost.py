"""What a simulator without snapshots costs, counted in its own steps."""

from pathlib import Path

import gymnasium
from gymnasium.envs.registration import EnvSpec

import reinproof
from testkit.models import write_mlp
from tests.checker.tasc.worlds import HOMING
from tests.spec.simulators.toy import Line

HORIZON = 60


class Logged(Line):
    """Appends a byte to a file at each step, in whichever process. Its class does not vouch for its state."""

    def __init__(self, log=""):
        super().__init__(spread=0.2)
        self.log = log

    def move(self, action):
        with Path(self.log).open("ab") as log:
            log.write(b".")
        return super().move(action)


def test_steps_grow_with_the_horizon_and_not_with_its_square(tmp_path, keys, monkeypatch):
    seeds, workers = 5, 2
    log, spec = tmp_path / "steps", tmp_path / "logged.rlspec"
    logged = EnvSpec("Logged-v0", Logged, max_episode_steps=2 * HORIZON, kwargs={"log": str(log)})
    monkeypatch.setitem(gymnasium.registry, logged.id, logged)
    write_mlp(tmp_path / "q.onnx", HOMING)

    def steps(horizon):
        spec.write_text(f"""(spec-version <1.0>)
            (declare-environment "Logged-v0" (declare-state x Real [] "position"))
            (declare-unsafe (> (abs x) 2)) (declare-policy (network q "q.onnx") (action argmax))
            (declare-perturbation observation linf per-step)
            (certify-safety (horizon {horizon}) (seeds {" ".join(map(str, range(seeds)))}) (radius 0.1))""")
        log.write_bytes(b"")
        result = reinproof.check(spec, key=keys.private, workers=workers)
        checked = log.stat().st_size
        assert result.verdict == "certified"
        assert reinproof.verify(result.certificate, [keys.public], workers=workers).valid
        return checked, log.stat().st_size - checked

    (check, verify), (longer_check, longer_verify) = steps(HORIZON), steps(2 * HORIZON)
    assert longer_check - check < 4 * seeds * HORIZON
    assert longer_verify - verify == seeds * HORIZON
