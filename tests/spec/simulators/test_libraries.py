"""The recorded libraries are the simulator's own, whatever else the process has loaded."""

import pytest

from reinproof_spec.language.spec import Environment
from reinproof_spec.simulators.facts import examine

ALWAYS = {"gymnasium", "libc", "numpy", "onnxruntime", "python", "typing-extensions"}


@pytest.mark.parametrize(
    ("env_id", "module", "own"),
    [
        ("LunarLander-v3", "Box2D", {"box2d"}),
        ("highway-fast-v0", "highway_env", {"highway-env", "pandas"}),
        ("CartPole-v1", "gymnasium", set()),
    ],
)
def test_they_are_those_that_the_simulator_loads(env_id, module, own):
    for name in module, "onnx", "scipy.special":
        pytest.importorskip(name)
    assert examine(Environment(env_id)).record.libraries.keys() - ALWAYS == own
