"""Stages that cannot be read, or that do not fit the value before them."""

import pytest

from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import load_problem
from reinproof_spec.simulators.spaces import plain_observations
from reinproof_spec.smoothing import SmoothedPolicy
from testkit.junction import ACTIONS, OBSERVATIONS, junction_spec
from testkit.models import write_random_mlp

Q, ARGMAX = '(network q "q.onnx")', "(action argmax)"
QUESTION = """(declare-unsafe legal[0]) (declare-perturbation observation linf per-step)
    (certify-safety (horizon 1) (seeds 0) (radius 1))"""


def fit(folder, policy, observations, does="two", question=QUESTION):
    text = junction_spec(policy, question, declared='(declare-state legal Bool [2] "legal")')
    spec = parse_spec(text, folder / "q.rlspec")
    return fit_policy(spec.policy, load_problem(spec).models, observations, ACTIONS[does])


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (f"(history 2 with-actions) {Q} {ARGMAX}", r"\(history 2 \(pad first\) with-actions\)"),
        (f"(history 2 (pad zero)) {Q} {ARGMAX}", "zeros"),
        (f"(history 2 (pad first) (along 0) with-actions) {Q} {ARGMAX}", "new axis"),
        (f"(history 2 (pad first) (along 0) (along 1)) {Q} {ARGMAX}", "twice"),
        (f"(history 2 (pad first) (along 1)) {Q} {ARGMAX}", r"\[2\] has no axis 1"),
        (f'(history 2 (pad first) (along 0 (key "fat"))) {Q} {ARGMAX}', "no key 'fat'. The keys are 'far'"),
        (f"(transpose [0, 0]) {Q} {ARGMAX}", "each axis from 0 to 1 once"),
        (f"(transpose [1, 0]) {Q} {ARGMAX}", "must list 1 axes"),
        (f"(reshape [-1, -1]) {Q} {ARGMAX}", "one may be -1"),
        (f"(reshape [2, -1]) {Q} {ARGMAX}", r"has shape \[3\]"),
        (f"{Q} (slice 1 3) {ARGMAX}", "ends before 3"),
        (f'(for-key "far" (slice 0 1)) {Q} {ARGMAX}', "one of the stages"),
        (f"{Q} (action argmax (mask legl))", "declares no state named legl"),
        (f"{Q} (action argmax (mask legal)) (random-action 0.1)", "could choose a masked action"),
        (f"(gaussian-noise 1) {Q} (median 3) (action argmax (mask legal))", "median cannot read"),
        (f"{Q} (action threshold)", "threshold T"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, policy, cause):
    write_random_mlp(tmp_path / "q.onnx", [3, 2])
    with pytest.raises(InputError, match=cause):
        fit(tmp_path, policy, plain_observations(OBSERVATIONS["dict"], False))


@pytest.mark.parametrize("source", ["observation", "observation.0"])
@pytest.mark.parametrize(
    "policy", [f"{Q} (action argmax (mask seen))", f'(network q "q.onnx" (input "s" (state seen))) {ARGMAX}']
)
def test_the_observation_cannot_reach_the_policy_unattacked(policy, source):
    declared = f'(declare-state legal Bool [2] "legal") (declare-state seen Real [2] "{source}")'
    with pytest.raises(InputError, match="seen is the observation, which is attacked"):
        parse_spec(junction_spec(policy, QUESTION, declared=declared), "q.rlspec")


def test_a_cube_must_say_where_its_channels_are(tmp_path):
    write_random_mlp(tmp_path / "q.onnx", [27, 2], input_shape=[1, 3, 3, 3])
    with pytest.raises(InputError, match="which axis holds the channels"):
        fit(tmp_path, f"{Q} {ARGMAX}", (3, 3, 3))
    assert fit(tmp_path, f"(transpose [0, 1, 2]) {Q} {ARGMAX}", (3, 3, 3)).raw_input_network


def test_an_argmax_must_have_the_action_spaces_heads(tmp_path):
    write_random_mlp(tmp_path / "q.onnx", [3, 5], argmax=True)
    with pytest.raises(InputError, match=r"among \[5\] scores, but the action space needs \[3, 2\]"):
        fit(tmp_path, f"{Q} {ARGMAX}", (3,), "multi")


@pytest.mark.parametrize("between", ["", "(reshape [3])", "(history 1 (pad zeros))"])
def test_a_median_cannot_feed_an_integer_input(tmp_path, between):
    write_random_mlp(tmp_path / "q.onnx", [3, 2], dtype="uint8")
    question = QUESTION.replace("linf", "l2").replace(
        "(radius 1)", "(radius 1) (samples 99) (confidence 0.9) (risk 0.1)"
    )
    policy = fit(tmp_path, f"(gaussian-noise 1) (median 9) {between} {Q} {ARGMAX}", (3,), question=question)
    with pytest.raises(InputError, match="a median is real"):
        SmoothedPolicy(policy)
