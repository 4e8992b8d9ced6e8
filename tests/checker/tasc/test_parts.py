"""Rounding of radii and frames, and the reader of evidence."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from reinproof.search.radii import round_down, round_up
from reinproof.search.threat import Threat
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.problem import load_problem
from reinproof_verify.safety.evidence import read_starts
from testkit.models import write_mlp
from testkit.policies import controller_of
from tests.checker.tasc.worlds import HOMING, POLE, balancer, line


@given(st.integers(1000, 9999), st.integers(-15, 0))
def test_rounding_keeps_four_digits(digits, power):
    radius, following = float(f"{digits}e{power}"), float(f"{digits + 1}e{power}")
    between = (radius + following) / 2
    assert round_down(radius) == round_up(radius) == round_down(between) == radius
    assert round_up(between) == following


@pytest.fixture(scope="module", params=["linf", "l2"])
def threat(request, tmp_path_factory):
    model = balancer(tmp_path_factory.mktemp("threat") / "policy.onnx")
    text = f"""(spec-version <1.0>) {POLE} (declare-policy (network q "{model}") (action argmax))
        (declare-perturbation observation {request.param} per-step clipped)
        (certify-safety (horizon 1) (seeds 0) (radius 1))"""
    spec = parse_spec(text, Path("threat.rlspec"))
    return Threat(
        spec, controller_of(spec.policy, load_problem(spec).models, (4,), 2), spaces.Box(-1, 1, (4,))
    )


@given(st.integers(0, 2**32), st.floats(1e-6, 1))
def test_an_encoded_frame_is_inside_the_ball_exactly(threat, seed, radius):
    random = np.random.default_rng(seed)
    observation = random.uniform(-1.2, 1.2, 4).astype(np.float32)
    direction = random.choice([-1.0, 1.0], 4) / (2 if threat.norm == "l2" else 1)
    frame = threat.frame(observation, *threat.encode(observation, observation + radius * direction, radius))
    changes = [Fraction(a) - Fraction(b) for a, b in zip(frame.tolist(), observation.tolist(), strict=True)]
    combine = sum if threat.norm == "l2" else max
    assert combine(change**2 for change in changes) <= Fraction(radius) ** 2
    assert np.array_equal(frame, frame.astype(np.float32))
    assert (np.abs(frame) <= np.maximum(1, np.abs(observation))).all()


def test_a_distance_that_only_rounds_to_the_radius_is_outside(threat):
    frame = np.array([0.5, 0, 0, 0])
    assert threat.allows(np.zeros(4), frame, 0.5)
    assert not threat.allows(np.array([-1e-30, 0, 0, 0]), frame, 0.5)


def test_the_reader_gives_paths_and_refuses_damaged_columns(desk):
    write_mlp(desk.model, HOMING)
    outcome = desk.check(line(), "(horizon 3) (seeds 0) (search-up-to 9)")
    tree = outcome.starts[0].tree
    ends = sorted((len(path), sum(path) - len(path)) for path in map(tree.path, range(len(tree.edges))))
    assert ends == [(depth, position) for depth in range(3) for position in range(-depth, depth + 1)]
    assert sorted(action for _, action in tree.exclusions()) == [0, 2]
    spec = read_spec(desk.folder / "safety.rlspec")
    for name in ("tree.radius", "tree.edge", "tree.merge", "attack.action", "attack.offset", "limit.radius"):
        with pytest.raises(InputError, match=name):
            read_starts(spec, {**outcome.evidence, name: outcome.evidence[name][:-1]})
