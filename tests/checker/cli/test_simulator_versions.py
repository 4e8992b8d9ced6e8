"""A simulator whose library is upgraded, or whose files are edited, as `verify` and `regress` see it."""

import os
import subprocess
import sys

import pytest

import reinproof
from testkit.projects import write_linear_model

WORLD = """
import gymnasium, numpy as np
from rules import STEPS

class World(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        import fake_engine
        self.steps += 1
        return np.ones(1, np.float32), fake_engine.reward(action), self.steps == STEPS, False, {}

gymnasium.register("World-v0", World)
"""
SPEC = """(spec-version <1.0>) (declare-environment "World-v0")
(declare-policy (gaussian-noise 0.2) (network q "q.onnx") (action argmax))
(declare-perturbation observation l2 per-episode)
(certify-reward (horizon 3) (return-range 0 6) (episodes 60) (confidence 0.9) (radius 0.01) (at-least 1))
"""


class Site:
    """A user's simulator, and a folder of installed libraries. Each command is a new process."""

    def __init__(self, project, keys):
        self.project, self.keys = project, keys
        write_linear_model(project.folder / "q.onnx", [[-1], [1]])
        for name, text in {"world.py": WORLD, "rules.py": "STEPS = 3\n", "w.rlspec": SPEC}.items():
            project.write(name, text)
        self.install("1.0", 1.0)

    def install(self, version, reward):
        self.project.write("site/fake_engine/__init__.py", f"def reward(action): return {reward} * action\n")
        self.project.write("site/Fake.Physics-0.dist-info/RECORD", "fake_engine/__init__.py,,\n")
        self.project.write(
            "site/Fake.Physics-0.dist-info/METADATA", f"Name: Fake.Physics\nVersion: {version}\n"
        )

    def run(self, *words):
        variables = os.environ | {"PYTHONPATH": "site", "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-m", *map(str, words), "--import", "world.py"]
        ran = subprocess.run(command, env=variables, capture_output=True, text=True)
        return ran.returncode, ran.stdout + ran.stderr

    def verify(self):
        return self.run("reinproof_verify", "baseline/w.cert.json", "--trust", self.keys.public)

    def regress(self):
        options = ("--baseline", "baseline", "--trust", self.keys.public, "--workers", 1)
        return self.run("reinproof", "regress", "w.rlspec", *options)


@pytest.fixture
def site(project, keys):
    made = Site(project, keys)
    status, text = made.run(
        "reinproof", "check", "w.rlspec", "--out", "baseline", "--key", keys.private, "--workers", 1
    )
    assert status == 0, text
    write_linear_model(project.folder / "baseline/q.onnx", [[-1], [1]])
    return made


@pytest.mark.slow
def test_another_version_of_a_library(site, keys):
    libraries = reinproof.show("baseline/w.cert.json").contents.simulator.libraries
    assert libraries.keys() - {"typing-extensions", "libc"} == {
        "fake-physics",
        "gymnasium",
        "numpy",
        "onnxruntime",
        "python",
        "rules",
    }
    site.install("1.1", 1.0)
    status, text = site.verify()
    assert (status, "made with fake-physics 1.0 (here 1.1)" in text) == (0, True)
    status, text = site.regress()
    assert (status, text.split()[0], "fake-physics 1.0 (here 1.1)" in text) == (0, "unchanged", True)
    site.install("2.0", 1.5)
    status, text = site.verify()
    assert (status, "fake-physics 1.0 (here 2.0)" in text) == (2, True)
    site.install("1.0", 1.5)
    assert site.verify()[0] == 1


@pytest.mark.slow
def test_an_edited_simulator_is_another_question_unless_the_baseline_replays(site):
    site.project.write("world.py", WORLD + "# a comment\n")
    status, text = site.regress()
    assert (status, text.split()[0], "the baseline was made with" in text) == (0, "held", True), text
    site.project.write("world.py", WORLD)
    site.project.write("rules.py", "STEPS = 5\n")
    status, text = site.regress()
    assert (status, text.startswith("simulator changed"), "rules source" in text) == (3, True, True), text
