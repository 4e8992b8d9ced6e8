"""Safe radii that have closed forms, for each way of getting from an observation to an action."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from onnx import TensorProto, helper

import reinproof
from reinproof.workers import Workers
from reinproof_spec.errors import InputError, RunError
from reinproof_verify import verify
from reinproof_verify.certificate import read_certificate
from testkit.junction import junction_spec
from testkit.models import Net, write_mlp
from tests.verifier.forge import TRUSTED, payload_of, sign

Q = '(network q "q.onnx")'
DID, PAIR = '(declare-state did Real [] "did")', '(declare-state did Real [2] "did")'
MASKED = f"{Q} (action argmax (mask legal))"


def masked(size, source="action_masks", state=DID):
    return f'{state} (declare-state legal Bool [{size}] "{source}")'


@pytest.fixture
def ask(tmp_path, keys):
    def ask(
        policy,
        unsafe="(== did 1)",
        *,
        horizon=1,
        norm="linf",
        terms="(search-up-to 4)",
        declared=DID,
        **options,
    ):
        question = f"""(declare-unsafe {unsafe}) (declare-perturbation observation {norm} per-step)
            (certify-safety (horizon {horizon}) (seeds 0) {terms})"""
        spec = tmp_path / "q.rlspec"
        spec.write_text(junction_spec(policy, question, declared=declared, **options))
        result = reinproof.check(spec, key=keys.private, workers=1)
        audit = reinproof.verify(result.certificate, [keys.public], workers=1)
        assert audit.valid, audit.message
        return result

    return ask


@pytest.fixture
def linear(tmp_path):
    def linear(weight, bias=0, **options):
        write_mlp(tmp_path / "q.onnx", [(weight, np.zeros(len(weight)) + bias)], **options)

    return linear


def assert_radius(result, exact):
    assert exact * 0.98 <= result.radius <= exact <= result.attack_radius <= exact * 1.02


def forged(result, old, new):
    """Why the verifier refuses the same evidence, correctly signed, for a spec that differs a little."""
    certificate = read_certificate(result.certificate)
    assert old in certificate.spec_text
    altered = dataclasses.replace(certificate, spec_text=certificate.spec_text.replace(old, new))
    with Workers(1) as workers:
        audit = verify(sign(payload_of(altered), result.certificate), TRUSTED, workers=workers)
    assert audit.valid is False
    return audit.message


def test_an_image_is_never_reshaped_into_a_network(ask, linear):
    red = np.arange(3 * 36 * 36) < 36 * 36
    linear([0 * red, red / red.sum()], [100, 0], input_shape=[1, 3, 36, 36], dtype=np.uint8)
    image = {"sees": "image", "shown": [200, 0, 0], "terms": "(radius 10)"}
    with pytest.raises(InputError, match=r"\[1, 3, 36, 36\].*\[36, 36, 3\].*\(transpose \[2, 0, 1\]\)"):
        ask(f"{Q} (action argmax)", **image)
    assert ask(f"(transpose [2, 0, 1]) {Q} (action argmax)", **image).attack_radius == 0
    assert ask(f"(reshape [3, -1, 36]) {Q} (action argmax)", **image).verdict == "certified"


def test_frames_are_joined_on_the_axis_that_the_spec_names(ask, linear):
    linear([np.zeros(8), np.eye(8)[2]], [2, 0], input_shape=[1, 2, 4])
    grid = {"sees": "grid", "shown": [1, 0, -1, 0]}
    with pytest.raises(InputError, match=r"\[1, 2, 4\].*\[2, 2, 2\].*\(along -1\)"):
        ask(f"(history 2 (pad first)) {Q} (action argmax)", **grid)
    assert_radius(ask(f"(history 2 (pad first) (along -1)) {Q} (action argmax)", **grid), 1)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_padding_is_zero_at_the_history_and_cannot_be_attacked(ask, linear, norm):
    """A frame is 3 after `normalize`, which would make 2 of a raw 0. The score is older + newer - 4.5."""
    linear([[0, 0, 0, 0], [1, 0, 1, 0]], [4.5, 0])
    result = ask(f"(normalize -2 1 99) (history 2 (pad zeros)) {Q} (action argmax)", shown=[1, 0], norm=norm)
    assert_radius(result, 1.5)
    assert "is not excluded" in forged(result, "(pad zeros)", "(pad first)")


def test_a_frame_after_the_padding_can_be_attacked(ask, linear):
    linear([[0, 0, 0, 0], [1, 0, 1, 0]], [3, 0])
    assert_radius(ask(f"(history 2 (pad zeros)) {Q} (action argmax)", shown=[1, 0], horizon=3), 0.5)


@pytest.mark.parametrize(
    "stages",
    [
        "(history 2 (pad zeros) (along 0)) (transpose [1, 0]) {noise}",
        "(transpose [1, 0]) {noise} (history 2 (pad zeros) (along -1))",
    ],
)
def test_a_median_sees_the_same_layout(ask, linear, stages):
    """Both put the transposed frames side by side. The score is 2 older[0, 1] + newer[0, 1]."""
    linear([np.zeros(8), [0, 0, 0, 0, 2, 0, 1, 0]], [2, 0])
    policy = stages.format(noise="(gaussian-noise 0.7) (median 501)") + f" {Q} (action argmax)"
    terms = "(radius 0.1) (search-up-to 2) (samples 9000) (confidence 0.9) (risk 0.1)"
    result = ask(policy, sees="grid", shown=[0, 1, -5, 0], norm="l2", terms=terms)
    assert 0.1 <= result.radius < 1 < result.attack_radius < 1.3


def write_keyed(path, sizes, weight, bias):
    net = Net([1, 1])
    net.inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, n]) for name, n in sizes.items()]
    net.save(path, net.dense(net.Concat(*sizes, axis=1), weight, bias))


@pytest.mark.parametrize(
    ("names", "sources"),
    [(("near", "far"), ""), (("a", "b"), '(input "a" (key "near")) (input "b" (key "far"))')],
)
def test_each_key_reaches_its_own_input(ask, tmp_path, names, sources):
    write_keyed(tmp_path / "q.onnx", dict(zip(names, (1, 2), strict=True)), [[0, 0, 0], [1, 0, 1]], [10, 0])
    policy = f'(for-key "near" (scale 2)) (network q "q.onnx" {sources}) (action argmax)'
    assert_radius(ask(policy, sees="dict", shown=[-7, 1, 3]), 1)


def test_a_nested_key_is_a_path(ask, tmp_path):
    write_keyed(tmp_path / "q.onnx", {"1.x": 2, "0": 3}, [[0] * 5, [0, 1, 0, 0, 1]], [4, 0])
    assert_radius(ask(f"{Q} (action argmax)", sees="nested", shown=[0, 0, 1, 5, 2]), 0.5)


@pytest.mark.parametrize("operator", ["OneHot", "Gather", "Equal"])
def test_an_attack_on_an_index_moves_it_by_whole_numbers(ask, tmp_path, operator):
    table, net = np.array([[1, 2 * (cell == 6)] for cell in range(8)], float), Net([1], np.int64)
    scores = {
        "OneHot": lambda: net.MatMul(net.OneHot(net.input, 8, [0.0, 1.0]), table),
        "Gather": lambda: net.Gather(table, net.input),
        "Equal": lambda: net.MatMul(net.Cast(net.Equal(net.input, [range(8)]), to=TensorProto.FLOAT), table),
    }
    net.save(tmp_path / "q.onnx", scores[operator]())
    cell = {"sees": "cell", "shown": np.eye(8, dtype=int)[4].tolist()}
    with pytest.raises(InputError, match=r"add \(discrete-observations index\)"):
        ask(f"{Q} (action argmax)", **cell)
    result = ask(
        f"{Q} (action argmax)",
        declared=f"{DID} (discrete-observations index)",
        terms="(search-up-to 3)",
        **cell,
    )
    assert 1 <= result.radius < 2 == result.attack_radius


def test_a_discrete_action_keeps_its_start(ask, linear):
    linear([[1, 0], [0, 0], [0, 1]], [0, 3, 0])
    assert_radius(ask(f"{Q} (action argmax)", "(== did -1)", does="signed", shown=[1, -9]), 2)


def test_a_joint_action_needs_every_head(ask, linear):
    """The first head takes 2 from x > 2, and the second takes 1 from y > 3."""
    linear([[0, 0], [-1, 0], [1, 0], [0, 0], [0, 1]], [2, 0, 0, 3, 0])
    world = {"does": "multi", "shown": [1, 0], "declared": PAIR}
    assert_radius(ask(f"{Q} (action argmax)", "(and (== did[0] 2) (== did[1] 1))", **world), 3)
    result = ask(f"{Q} (action argmax)", "(== did[0] 2)", **world)
    assert_radius(result, 1)
    assert "unsafe" in forged(result, "(== did[0] 2)", "(== did[0] 0)")


def test_each_bit_has_the_threshold(ask, linear):
    linear(np.eye(2))
    result = ask(f"{Q} (action threshold 2)", "(== did[1] 1)", does="binary", shown=[1.9, 0.5], declared=PAIR)
    assert_radius(result, 1.5)
    assert "is not excluded" in forged(result, "threshold 2", "threshold 1")


def test_a_single_probability_is_understood_and_a_logit_is_not_guessed(ask, linear, tmp_path):
    linear([[1, 0]], -2)
    with pytest.raises(InputError, match=r"\(action threshold 0\) for a logit"):
        ask(f"{Q} (action argmax)", shown=[1, 0])
    net = Net([1, 2])
    net.save(tmp_path / "q.onnx", net.Sigmoid(net.dense(net.input, [[1, 0]], [-2])))
    assert_radius(ask(f"{Q} (action argmax)", shown=[1, 0]), 1)


@pytest.mark.parametrize("source", ["action_masks", "legal", "info.legal"])
def test_a_masked_rival_excludes_nothing(ask, linear, source):
    linear([[0, 0], [1, 0], [0, 0]], [2, 0, 9])
    result = ask(MASKED, does="three", shown=[1, 0], legal=[1, 1, 0], declared=masked(3, source))
    assert_radius(result, 1)


def test_a_masked_action_is_excluded_only_where_the_replay_masks_it(ask, linear):
    linear([[0, 0], [1, 0], [0, 0]], [0, 9, 0])
    world = {"does": "three", "shown": [1, 0], "declared": masked(3)}
    result = ask(MASKED, legal=[1, 0, 1], horizon=3, **world)
    assert (result.radius, result.attack_radius) == (4, None)
    assert "action 1 is not excluded" in forged(result, "(action argmax (mask legal))", "(action argmax)")
    with pytest.raises(RunError, match="allows no action"):
        ask(MASKED, legal=[0, 0, 0], **world)


def test_a_forged_proof_may_not_lean_on_a_masked_rival(ask, linear):
    linear([[0, 0], [1, 0], [0, 0]], [2, 0, 9])
    result = ask(f"{Q} (action argmax)", does="three", shown=[1, 0], legal=[1, 1, 0], declared=masked(3))
    assert "is not excluded" in forged(result, "(action argmax)", "(action argmax (mask legal))")


def test_a_mask_as_an_input_is_never_perturbed(ask, tmp_path):
    write_keyed(tmp_path / "q.onnx", {"allowed": 2, "x": 2}, [[50, 0, 0, 0], [0, 50, 1, 0]], [2, 0])
    world = {"shown": [1, 0], "declared": masked(2)}
    with pytest.raises(InputError, match=r'\(input "x" \(constant 1\)\)'):
        ask(f"{Q} (action argmax)", legal=[1, 1], **world)
    policy = '(network q "q.onnx" (input "allowed" (state legal))) (action argmax)'
    assert_radius(ask(policy, legal=[1, 1], **world), 1)
    assert ask(policy, legal=[1, 0], **world).radius == 4


def test_masks_that_change_along_a_path_match_brute_force(ask, linear):
    """The masks do not depend on the actions, so the cheapest step decides. Action 2 needs x > 0 or x > 2."""
    linear([[0, 0], [0, 0], [1, 0], [0, 0], [0, 0]], [2, 0, 0, 1, 0])
    env = gymnasium.make("toy/Junction-v0", does="multi", shown=[-1, 0])
    masks = [env.reset(seed=0)[1]["legal"], *(env.step(np.array([0, 0]))[4]["legal"] for _ in range(7))]
    exact = min(3 if mask[0] else 1 for mask in masks if mask[2])
    result = ask(
        MASKED, "(== did[0] 2)", does="multi", shown=[-1, 0], horizon=8, declared=masked(5, state=PAIR)
    )
    assert exact == 1
    assert_radius(result, exact)
