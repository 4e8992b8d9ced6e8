"""Reward certificates for each kind of space, held to returns that have closed forms."""

import numpy as np
import pytest

import reinproof
from reinproof_spec.errors import InputError
from testkit.junction import junction_spec
from testkit.models import Net, write_mlp

Q = '(network q "q.onnx")'
NOISY, SWAPPED = "observation l2 per-episode", "action l0 per-episode"


@pytest.fixture
def checked(keys):
    def checked(spec):
        result = reinproof.check(spec, key=keys.private, workers=1)
        assert reinproof.verify(result.certificate, [keys.public], workers=1).valid
        return result

    return checked


@pytest.fixture
def ask(tmp_path, checked):
    def ask(policy, attack, radius, most, **options):
        question = f"""(declare-perturbation {attack}) (certify-reward (horizon 1) (return-range -1 {most})
            (episodes 600) (confidence 0.99) (radius {radius}) (at-least -0.9))"""
        (tmp_path / "q.rlspec").write_text(junction_spec(policy, question, **options))
        return checked(tmp_path / "q.rlspec")

    return ask


def test_random_action_is_uniform_over_the_other_joint_actions(ask, tmp_path):
    """The policy intends [2, 1], worth 3. The other five are worth 1.2 on average, and [0, 0] is worth 0."""
    write_mlp(tmp_path / "q.onnx", [(np.zeros((5, 2)), [0, 1, 2, 0, 1])])
    policy = f"{Q} (action argmax) (random-action 0.5)"
    assert 1.8 < ask(policy, SWAPPED, 0, 3, does="multi").bound <= (3 + 1.2) / 2
    assert 0.3 < ask(policy, SWAPPED, 1, 3, does="multi").bound <= (0 + 9 / 5) / 2


def test_a_mask_holds_under_noise_and_attack(ask, tmp_path):
    write_mlp(tmp_path / "q.onnx", [([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [0, 0, 99])])
    policy = f"(gaussian-noise 1) {Q} (action argmax (mask legal))"
    declared = '(declare-state legal Bool [3] "action_masks")'
    result = ask(policy, NOISY, 0.1, 0, sees="dict", does="signed", legal=[0, 1, 0], declared=declared)
    assert -0.05 < result.bound <= 0


def test_an_index_needs_no_declaration_when_only_actions_are_attacked(ask, tmp_path):
    net = Net([1], np.int64)
    net.save(tmp_path / "q.onnx", net.Gather(np.eye(2)[[0, 0, 0, 1, 0, 0, 0, 0]], net.input))
    policy = f"{Q} (action argmax) (random-action 0.1)"
    assert 0.75 < ask(policy, SWAPPED, 0, 1, sees="cell", shown=[0, 0, 0, 1, 0, 0, 0, 0]).bound <= 0.9


def test_a_slice_acts_on_the_mean(ask, tmp_path):
    write_mlp(tmp_path / "q.onnx", [(np.zeros((2, 2)), [0.5, -3])])
    with pytest.raises(InputError, match=r"put \(slice 0 1\) before the action"):
        ask(f"(gaussian-noise 1) {Q} (action continuous)", NOISY, 0.01, 1, does="box")
    assert (
        0.45
        < ask(f"(gaussian-noise 1) {Q} (slice 0 1) (action continuous)", NOISY, 0.01, 1, does="box").bound
        <= 0.5
    )
