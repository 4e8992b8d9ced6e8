"""Signals to a real process, whose simulator is the user's own module."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from testkit.projects import write_linear_model

# Every path is a different state, and the policy's margin grows along each, so the search never ends.
SIMULATOR = """
import os, pathlib
import gymnasium, numpy as np

os.write(1, b"chatter from a simulator\\n")

class Endless(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.path, self.detours = 1, 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.path, self.detours = 2 * self.path + int(action), self.detours + int(action)
        if 0 < self.detours < 4 and self.path > 2**37:  # no random trial comes this way
            pathlib.Path("searching").write_text(str(os.getpid()))
        return np.array([1 + self.detours / 10], np.float32), 0.0, False, False, {}

gymnasium.register("Endless-v0", entry_point=Endless)
"""
SPEC = """(spec-version <1.0>)
(declare-environment "Endless-v0" (declare-state detours Int [] "detours"))
(declare-policy (network q "sign.onnx") (action argmax))
(declare-unsafe (> detours 100))
(declare-perturbation observation linf per-step)
(certify-safety (horizon 40) (seeds 0) (radius 0.5) (search-up-to 8))
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_ends_a_search_with_the_radius_proved_so_far(project, run, keys, stop):
    project.write("endless.py", SIMULATOR)
    project.write("endless.rlspec", SPEC)
    write_linear_model(project.folder / "sign.onnx", [[1], [-1]])
    words = [
        "check",
        "endless.rlspec",
        "safety.rlspec",
        "--import",
        "endless",
        "--workers",
        "1",
        "--json",
        "--key",
        keys.private,
    ]
    marker = project.folder / "searching"
    with subprocess.Popen(
        [sys.executable, "-m", "reinproof", *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        while not (marker.exists() and (worker := marker.read_text())):
            assert process.poll() is None, process.communicate()
            time.sleep(0.02)
        os.killpg(process.pid, stop)
        out, err = process.communicate()
    searched, waiting = map(json.loads, out.splitlines())
    assert (searched["verdict"], searched["stopped"]) == ("certified", True)
    assert 0.5 <= searched["radius"] < 8
    assert (process.returncode, "interrupted before" in waiting["message"]) == (2, True)
    assert b"chatter" in err
    with pytest.raises(ProcessLookupError):
        os.kill(int(worker), 0)
    assert (
        run(
            "verify", "endless.cert.json", "--trust", keys.public, "--import", "endless", "--workers", 1
        ).status
        == 0
    )
