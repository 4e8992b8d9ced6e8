"""The examples of docs/simulators.md run as written."""

import importlib.util
import re
from pathlib import Path

from reinproof.workers import Workers
from reinproof_spec.language import parse_spec
from reinproof_spec.simulators import inspect_simulator
from testkit.folders import ROOT

PAGE = (ROOT / "docs" / "simulators.md").read_text()
REST_OF_SPEC = """
(spec-version <1.0>) (declare-policy (gaussian-noise 1) (network q "q.onnx") (action argmax))
(declare-perturbation observation l2 per-episode)
(certify-reward (horizon 9) (return-range 0 9) (episodes 99) (confidence 0.9) (radius 1) (at-least 1))
"""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    simulator, check = blocks("python")
    Path("tank.py").write_text(simulator)
    exec(check, {})
    assert f"# {capsys.readouterr().out}" in check

    shapes = {"Tank-v0": (1,), "highway-fast-v0": (1, 128, 32), "ALE/Freeway-v5": (84, 84)}
    with Workers(1, ["tank.py"]) as workers:
        for declaration in blocks("lisp"):
            environment = parse_spec(declaration + REST_OF_SPEC, Path("page.rlspec")).environment
            if importlib.util.find_spec("ale_py") or not environment.id.startswith("ALE/"):
                assert (
                    inspect_simulator(environment, workers).observation_space.shape == shapes[environment.id]
                )
