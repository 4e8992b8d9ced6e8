"""Recurrent policies, against closed forms and against onnxruntime with its state fed back."""

import re

import gymnasium
import numpy as np
import onnxruntime
import pytest

import reinproof
from reinproof_spec.errors import InputError
from testkit.junction import junction_spec
from testkit.recurrent import MEMORIES, MEMORY, Episode, write_accumulator, write_cell
from tests.checker.tasc.worlds import POLE

Q = f'(network q "q.onnx" {MEMORY})'
DID = '(declare-state did Real [] "did")'


@pytest.fixture
def ask(tmp_path, keys):
    """The frame is always [1, 0]. Action 1 is unsafe, and its score is the sum over the earlier steps."""

    def ask(summed=(1, 0), policy=f"{Q} (action argmax)", horizon=3, norm="linf", terms="", **options):
        size = options.pop("state_size", 0)
        write_accumulator(
            tmp_path / "q.onnx", np.zeros((2, len(summed))), [0, 1], [3, 0], summed, state_size=size
        )
        question = f"""(declare-unsafe (== did 1)) (declare-perturbation observation {norm} per-step)
            (certify-safety (horizon {horizon}) (seeds 0) (search-up-to 4) {terms})"""
        spec = tmp_path / "q.rlspec"
        spec.write_text(junction_spec(policy, question, **{"declared": DID, "shown": [1, 0], **options}))
        result = reinproof.check(spec, key=keys.private, workers=1)
        audit = reinproof.verify(result.certificate, [keys.public], workers=1)
        assert audit.valid, audit.message
        return result

    return ask


def assert_radius(result, exact):
    assert exact * 0.98 <= result.radius <= exact <= result.attack_radius <= exact * 1.02


def test_only_earlier_perturbations_cause_the_failure(ask):
    assert ask(horizon=1).radius == 4
    assert_radius(ask(horizon=2), 2)
    assert_radius(ask(horizon=3), 0.5)


def test_each_frame_has_its_own_l2_ball(ask):
    assert_radius(ask((1, 1), norm="l2"), 0.5 / np.sqrt(2))


def test_each_sensor_has_its_own_error(ask):
    assert_radius(ask((1, 1), terms="(radius [0.25, 0])"), 2)


@pytest.mark.parametrize(
    ("stages", "summed", "exact"),
    [
        ("(normalize 0.5 2 99)", (1, 0), 2.5),
        ("(history 2 (pad first))", (1, 0, 0, 0), 0.5),
        ("(history 2 (pad first))", (1, 0, -0.5, 0), 1),  # the copy of the first frame moves with it
        ("(normalize -1 1 99) (history 2 (pad zeros))", (1, 0, 0, 0), 1),
        ("(history 1 (pad zeros) with-actions)", (1, 0, 0.5, 0), 0.25),
    ],
)
def test_stages_before_the_network_are_unrolled_with_it(ask, stages, summed, exact):
    assert_radius(ask(summed, f"{stages} {Q} (action argmax)"), exact)


def test_a_mask_is_that_of_the_step(ask):
    options = {"policy": f"{Q} (action argmax (mask legal))"}
    options["declared"] = f'{DID} (declare-state legal Bool [2] "action_masks")'
    assert_radius(ask(legal=[1, 1], **options), 0.5)
    assert ask(legal=[1, 0], **options).radius == 4


def test_the_network_reads_each_earlier_steps_own_state(ask):
    """The steps are 0 and 1 when they are summed, and add 1/2."""
    policy = f'(network q "q.onnx" {MEMORY} (input "known" (state steps))) (action argmax)'
    declared = f'{DID} (declare-state steps Real [] "steps")'
    assert_radius(ask((1, 0, 0.5), policy, declared=declared, state_size=1), 0.25)


def test_exported_queries_ask_about_their_own_step(ask, tmp_path):
    reinproof.export_vnnlib(ask().certificate, tmp_path / "out")
    session = onnxruntime.InferenceSession(next((tmp_path / "out").rglob("*.onnx")))
    queries = sorted((tmp_path / "out").rglob("*node2*.vnnlib"))
    text = next(text for path in queries if "declare-const" in (text := path.read_text()))
    upper = np.float32(re.findall(r"\(<= X_\d+ (\S+)\)\)", text))
    (scores,) = session.run(None, {session.get_inputs()[0].name: upper[None]})
    assert "(<= Y_4 Y_5)" in text and scores[0, 4] == 3 and 2.95 < scores[0, 5] < 3


def test_a_long_horizon_is_refused_with_the_longest_that_works(desk):
    write_cell(desk.model, "LSTM", 4, 2, seed=0, hidden=128)
    with pytest.raises(InputError, match=r"The longest that works is \(horizon \d\d\).*certify-reward"):
        check(desk, "LSTM", "(horizon 200) (seeds 0) (radius 0)")


@pytest.mark.parametrize(
    ("stages", "query", "norm", "method"),
    [
        (
            "(gaussian-noise 1) (scale 1) (median 3)",
            "(seeds 0) (samples 99) (risk 0.1) (confidence 0.9)",
            "l2",
            "median",
        ),
        ("", "(all-starts)", "linf", r"\(all-starts\)"),
    ],
)
def test_other_back_ends_name_a_way_out(desk, stages, query, norm, method):
    write_cell(desk.model, "GRU", 4, 2, seed=0)
    with pytest.raises(InputError, match=rf"recurrent, and {method}.*\(seeds \.\.\.\).*certify-reward"):
        check(desk, "GRU", f"(horizon 3) (radius 0.01) {query}", stages, norm)


def check(desk, kind, query, stages="", norm="linf"):
    return desk.check(POLE, query, stages=stages, attack=f"{norm} per-step", sources=MEMORIES[kind])


@pytest.mark.parametrize(
    ("kind", "seed", "argmax"), [("LSTM", 1, False), ("GRU", 2, False), ("LSTM", 1, True)]
)
def test_no_sampled_attack_leaves_the_tree(desk, kind, seed, argmax):
    write_cell(desk.model, kind, 4, 2, seed, argmax=argmax)
    (start,) = check(desk, kind, "(horizon 4) (seeds 0) (radius 0.003)").starts
    env, policy, random = gymnasium.make("CartPole-v1"), Episode(desk.model), np.random.default_rng(0)
    assert not start.tree.edges.all()
    for _ in range(300):
        (observation, _), node = env.reset(seed=0), 0
        policy.restart()
        for _ in range(4):
            output = policy(observation + 0.999 * start.radius * random.choice([-1, 1], 4))
            action = int(output[0] if argmax else output.argmax())
            assert start.tree.edges[node, action]
            node, (observation, *_) = start.tree.children[node, action], env.step(action)


@pytest.mark.parametrize(("kind", "seed"), [("LSTM", 1), ("GRU", 2)])
def test_an_attack_on_a_random_cell_is_real(tmp_path, desk, kind, seed):
    write_cell(desk.model, kind, 2, 2, seed)
    world = f"""(declare-environment "toy/Junction-v0" (option "shown" [1, 0]) {DID})
        (declare-unsafe (and (== step 3) (== did WRONG)))"""
    policy = Episode(desk.model)
    wrong = [policy([1, 0]).argmin() for _ in range(3)][-1]
    query = "(horizon 3) (seeds 0) (radius 3)"
    (start,) = desk.check(world.replace("WRONG", str(wrong)), query, sources=MEMORIES[kind]).starts
    attack = start.counterexample
    policy.restart()
    frames = [1, 0] + attack.scales[:, None] * attack.offsets
    assert [policy(frame).argmax() for frame in frames] == list(attack.actions) and attack.actions[
        -1
    ] == wrong


def test_a_replay_shows_that_the_earlier_frames_displaced_the_last_action(ask):
    playback = reinproof.replay(ask().certificate).counterexample
    assert playback.actions.tolist() == [0, 0, 1] and playback.displaced.tolist() == [0, 0, 0]
    assert playback.perturbed[:2, 0].sum() > 3
