import gymnasium
import numpy as np
import pytest
from reinproof.simulators.highway_kinematics import NumpyKinematics

import reinproof
from reinproof.search.explorer import AsyncExplorer
from reinproof.simulators import fast_adapter_for
from reinproof_spec.executors import InProcess
from reinproof_spec.simulators import Explorer, open_simulator
from reinproof_spec.simulators.trials import play
from reinproof_verify import verify
from reinproof_verify.keys import read_public_keys
from testkit.models import write_mlp
from tests.spec.simulators.declare import FEW_CARS, NEVER, declare

HIGHWAY = "highway-fast-v0"
ROAD = f"""(spec-version <1.0>)
    (declare-environment "{HIGHWAY}" (option "config.vehicles_count" 1)
      (declare-state crashed Bool [] "crashed"))"""
SPECS = {
    "safety": f"""{ROAD} (declare-policy (network q "policy.onnx") (action argmax))
        (declare-unsafe crashed) (declare-perturbation observation linf per-step)
        (certify-safety (horizon 2) (seeds 0) (radius 0.01))""",
    "reward": f"""{ROAD} (declare-policy (gaussian-noise 0.1) (network q "policy.onnx") (action argmax))
        (declare-perturbation observation l2 per-episode)
        (certify-reward (horizon 1) (return-range 0 1) (episodes 20) (confidence 0.9)
          (radius 0.01) (at-least 0.1))""",
}


@pytest.mark.parametrize(
    ("env_id", "observation"),
    [
        (HIGHWAY, {}),
        (HIGHWAY, {"absolute": True, "normalize": False, "see_behind": True, "vehicles_count": 9}),
        (
            HIGHWAY,
            {"features": ("vy", "cos_d", "heading", "lat_off"), "observe_intentions": True, "clip": False},
        ),
        ("exit-v0", {}),
        ("exit-v0", {"vehicles_count": 3, "order": "shuffled"}),
    ],
)
def test_observations_are_bit_equal_to_the_librarys(env_id, observation):
    options = {f"config.observation.{key}": value for key, value in observation.items()}
    simulator = open_simulator(declare(env_id, options | {"config.vehicles_count": 5}), fast_adapter_for)
    env = gymnasium.make(gymnasium.spec(env_id), config=simulator.env.unwrapped.config)
    actions = [4, 2, 0, 2, 3]
    ours = [step.observation for step in play(simulator, 1, actions)]
    theirs = [env.reset(seed=1)[0], *(env.step(action)[0] for action in actions)]
    assert np.array(ours).tobytes() == np.array(theirs).tobytes()
    assert isinstance(simulator.env.unwrapped.observation_type, NumpyKinematics) == (
        "order" not in observation
    )


def test_the_search_sees_the_librarys_observations_and_merges_the_same_nodes():
    environment, executor = declare(HIGHWAY, FEW_CARS), InProcess()
    nodes = [(0, (first, second)) for first in (1, 3) for second in range(5)]
    seen = []
    for kind in (AsyncExplorer, Explorer):
        visits = kind(environment, NEVER, executor).visit(nodes)
        prints = [visit.fingerprint for visit in visits]
        seen.append([(visit.observation.tobytes(), prints.index(visit.fingerprint)) for visit in visits])
    assert seen[0] == seen[1]
    assert 1 < len(set(seen[0])) < len(nodes)


def count_fast_observations():
    """Runs in a worker: how often the copy has observed since the last call."""
    if not hasattr(NumpyKinematics, "calls"):
        observe, NumpyKinematics.calls = NumpyKinematics.observe, []
        NumpyKinematics.observe = lambda self: self.calls.append(None) or observe(self)
    count = len(NumpyKinematics.calls)
    NumpyKinematics.calls.clear()
    return count


@pytest.mark.parametrize("name", SPECS)
def test_the_checker_uses_the_copy_and_the_verifier_never_does_on_the_same_pool(name, keys, tmp_path):
    write_mlp(tmp_path / "policy.onnx", [(np.full((5, 25), 0.01), [0, 1, 0, 0, 0])])
    (tmp_path / "road.rlspec").write_text(SPECS[name])
    with reinproof.Checker(key=keys.private, out=tmp_path, workers=1) as checker:
        checker.pool.submit(count_fast_observations).result()
        result = checker.check(tmp_path / "road.rlspec")
        assert result.verdict == "certified"
        assert checker.pool.submit(count_fast_observations).result() > 0
        assert verify(result.certificate, read_public_keys(keys.public), workers=checker.pool).valid
        assert checker.pool.submit(count_fast_observations).result() == 0
