"""A certificate is the same with the compiled step, without it, and with one that is wrong."""

from contextlib import contextmanager

import numpy as np
import pytest

import reinproof
from reinproof.search.compiled_stepper import CompiledStepper
from reinproof.simulators import find_copy
from reinproof.simulators.highway.compiled import CompiledHighway
from reinproof_spec.simulators import Explorer
from reinproof_verify import verify
from reinproof_verify.keys import read_public_keys
from testkit.models import write_mlp
from tests.spec.simulators.declare import CRASHED, FEW_CARS, IMAGES, NEVER, declare

ROAD = """(spec-version <1.0>)
    (declare-environment "highway-fast-v0" (option "config.vehicles_count" 1) (option "config.lanes_count" 1)
      (option "config.duration" 4) (option "config.simulation_frequency" 3)
      (option "config.observation.vehicles_count" 2) (declare-state speed Real [] "vehicle.speed"))"""
POLICY = '(network q "policy.onnx") (action argmax)'
SPECS = {
    "tasc": f"""{ROAD} (declare-policy {POLICY})
        (declare-unsafe (>= speed 29.8)) (declare-perturbation observation linf per-step)
        (certify-safety (horizon 3) (seeds 0) (radius 0.01) (search-up-to 2))""",
    "median": f"""{ROAD} (declare-policy (gaussian-noise 0.05) (median 11) {POLICY})
        (declare-unsafe (>= speed 29.8)) (declare-perturbation observation l2 per-step)
        (certify-safety (horizon 2) (seeds 0) (samples 500) (confidence 0.9) (risk 0.1) (radius 0.01))""",
    "receps": f"""{ROAD} (declare-policy (gaussian-noise 0.1) {POLICY})
        (declare-perturbation observation l2 per-episode)
        (certify-reward (horizon 2) (return-range 0 2) (episodes 20) (confidence 0.9)
          (radius 0.01) (at-least 0.1))""",
}
SLOWER = "running on highway-env itself, which is far slower"


@pytest.fixture(scope="module")
def checker(keys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("roads")
    weights = np.zeros((5, 10))
    weights[3, 0] = 1  # FASTER wins if the ego's presence is shown above 1.5
    write_mlp(folder / "policy.onnx", [(weights, [1.4, 1.5, 0, 0, 0])])
    with reinproof.Checker(key=keys.private, out=folder, workers=1) as checker:
        yield checker


def check(checker, name, text=None):
    """The certificate's bytes, and whatever was said of the simulator."""
    remarks, path = [], checker.out / f"{name}.rlspec"
    path.write_text(text or SPECS[name])
    checker.announce = remarks.append
    result = checker.check(path)
    assert result.verdict == "certified", result.error
    return result.certificate.read_bytes(), [remark for remark in remarks if SLOWER in remark]


@pytest.fixture(scope="module")
def on_library(checker):
    with pytest.MonkeyPatch.context() as patch, counting_steps(checker) as count:
        patch.setenv("REINPROOF_LIBRARY_ONLY", "1")
        certificates = {name: check(checker, name)[0] for name in SPECS}
        assert count() == 0
    return certificates


def patch_step(wrong_from=None):
    """Counts the compiled steps in this process. From that depth on, they move the traffic a little."""
    step = getattr(CompiledHighway.step, "original", CompiledHighway.step)

    def patched(self, states, actions):
        step(self, states, actions)
        patched.count += len(actions)
        states["cars"]["x"][states["steps"] >= (wrong_from or np.inf), 1] += 1e-9

    patched.original, patched.count, CompiledHighway.step = step, 0, patched


def restore_step():
    CompiledHighway.step = CompiledHighway.step.original


def steps_taken():
    return CompiledHighway.step.count


@contextmanager
def counting_steps(checker, wrong_from=None):
    patch_step(wrong_from)
    checker.pool.submit(patch_step).result()
    try:
        yield lambda: steps_taken() + checker.pool.submit(steps_taken).result()
    finally:
        restore_step()
        checker.pool.submit(restore_step).result()


@pytest.mark.parametrize("name", SPECS)
def test_certificates_are_the_same_and_the_verifier_never_uses_the_copy(name, checker, on_library, keys):
    with counting_steps(checker) as count:
        assert check(checker, name) == (on_library[name], [])
        assert (steps := count()) > 20
        assert verify(
            checker.out / f"{name}.cert.json", read_public_keys(keys.public), workers=checker.pool
        ).valid
        assert count() == steps


def test_a_step_that_is_wrong_from_the_start_is_not_used(checker, on_library):
    with counting_steps(checker, wrong_from=1):
        certificate, (remark,) = check(checker, "tasc")
    assert certificate == on_library["tasc"]
    assert "differs from the library's at seed 0, step 1" in remark


def test_a_counterexample_that_differs_starts_the_run_again(checker, on_library, monkeypatch):
    monkeypatch.setattr("reinproof.search.steppers.Steppers._sample", lambda *_: None)
    monkeypatch.setattr(
        CompiledHighway, "require_episode", skipping_the_first(CompiledHighway.require_episode)
    )
    with counting_steps(checker, wrong_from=2):
        certificate, (remark,) = check(checker, "tasc")
    assert certificate == on_library["tasc"]
    assert "step 2, so it starts again" in remark


def test_a_random_node_that_differs_starts_the_run_again(checker, on_library, monkeypatch):
    """This proof has no counterexample. The spot checks wait for a step, since a reset is right."""
    sample = reinproof.search.steppers.Steppers._sample
    monkeypatch.setattr(
        "reinproof.search.steppers.Steppers._sample", lambda self, nodes: nodes[0][1] and sample(self, nodes)
    )
    monkeypatch.setattr(
        CompiledHighway, "require_episode", skipping_the_first(CompiledHighway.require_episode)
    )
    with counting_steps(checker, wrong_from=1):
        certificate, (remark,) = check(checker, "median")
    assert certificate == on_library["median"]
    assert "step 1, so it starts again" in remark


def skipping_the_first(compare):
    """So that a fault gets past the comparison at the start."""
    calls = []
    return lambda *arguments: calls.append(None) or (len(calls) > 1 and compare(*arguments))


def break_batches():
    """Runs in the worker: every episode of a batch is wrong from its reset, and is compared."""
    from reinproof.simulators.highway.batch import CompiledBatch

    reset, CompiledBatch.mend = CompiledBatch.reset, lambda: setattr(CompiledBatch, "reset", reset)

    def wrong(self, seeds):
        self._allowance.earn(1000)
        steps = reset(self, np.array(seeds, np.uint64) + 1)
        self._watched_seeds = [seed - 1 for seed in self._watched_seeds]
        return steps

    CompiledBatch.reset = wrong


def mend_batches():
    from reinproof.simulators.highway.batch import CompiledBatch

    CompiledBatch.mend()


def test_an_episode_that_differs_starts_the_run_again(checker, on_library):
    checker.pool.submit(break_batches).result()
    try:
        certificate, (remark,) = check(checker, "receps")
    finally:
        checker.pool.submit(mend_batches).result()
    assert certificate == on_library["receps"]
    assert "step 0, so it starts again" in remark


def test_an_option_that_is_not_covered_is_named_in_one_line(checker):
    text = SPECS["median"].replace(
        "(declare-state", '(option "config.show_trajectories" true) (declare-state'
    )
    (remark,) = check(checker, "trajectories", text)[1]
    assert remark.endswith(f'{SLOWER}: the compiled step does not cover this "config.show_trajectories"')


@pytest.mark.parametrize(
    ("road", "options"),
    [
        ("highway-fast-v0", FEW_CARS | {"config.observation.order": "shuffled"}),
        ("exit-v0", FEW_CARS | IMAGES),
    ],
)
def test_the_stepper_sees_and_merges_what_the_library_does(road, options, checker):
    environment = declare(road, options, CRASHED)
    highway = CompiledHighway(find_copy(environment, checker.pool).blueprint)
    stepper = CompiledStepper(highway, environment, NEVER, lambda _: None)
    nodes = [(7, (first, second)) for first in range(5) for second in range(5)] + [(7, ()), (7, (1,))]
    seen = []
    for visits in (stepper.visit(nodes), Explorer(environment, NEVER, checker.pool).visit(nodes)):
        prints = [visit.fingerprint for visit in visits]
        seen.append([(it.observation.tobytes(), it.status, prints.index(it.fingerprint)) for it in visits])
    assert seen[0] == seen[1]
    assert 5 < len(set(seen[0])) < len(nodes)
    stepper.forget([(7, ()), (7, (4,))])
    assert stepper.visit([nodes[24]])[0].observation.tobytes() == seen[1][24][0]
