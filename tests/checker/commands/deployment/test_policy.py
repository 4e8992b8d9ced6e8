import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy.stats import binom, norm

from reinproof.commands.deployment import load_policy
from reinproof_spec.episodes import Episodes, Stream
from reinproof_spec.episodes.streams import EpisodeNoise
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Action, History
from reinproof_spec.policy.actions import DiscreteDecoder, action_decoder
from reinproof_spec.policy.precision import PrecisionFallback
from reinproof_spec.policy.window import Window
from testkit.models import write_mlp
from tests.checker.receps.worlds import (
    Ledge,
    cartpole,
    cliff,
    pendulum,
    problem_of,
    slippery,
    write_spec,
)


def test_history_repeats_the_first_frame_and_puts_each_action_after_its_frame():
    stage, window = Window(History(3, with_actions=True), (2,), 2), None
    for frame, action in [(1, [0, 0]), (2, [0, 1])]:
        window = stage.push(window, np.array([[frame, -frame]]), np.array([action]))
    assert window.tolist() == [[1, -1, 0, 0, 1, -1, 0, 0, 2, -2, 0, 1]]


@pytest.mark.parametrize(
    ("kind", "expected"), [("continuous", [0, 0, 0.5, 3, 4]), ("rescaled", [0, 2, 3, 4, 4])]
)
def test_continuous_actions_are_clipped_or_rescaled(kind, expected):
    decoder = action_decoder(Action(kind), Box(0, 4, (1,)))
    assert decoder.decide(np.array([[-9], [1e-9], [0.5001], [3], [9]])).ravel().tolist() == expected


def test_a_masked_score_does_not_widen_ties():
    assert DiscreteDecoder((3,)).decide(np.array([[-1e38, 1, 1 + 1e-7], [2, 2, 1]])).tolist() == [2, 0]


@pytest.mark.parametrize(
    "decoder", [DiscreteDecoder((2,)), action_decoder(Action("rescaled"), Box(-1, 1, (2,)))]
)
@pytest.mark.parametrize("error", [1e-7, 1e-5])
def test_another_cpus_float32_error_never_changes_an_action(decoder, error):
    random, settled = np.random.default_rng(0), []
    fallback = PrecisionFallback(decoder.differ)
    forms = (lambda x: x + error * random.uniform(-1, 1, x.shape), lambda x: settled.append(len(x)) or x)
    outputs = random.normal(scale=0.01, size=(50, 2000, 2))
    for batch in outputs:
        assert np.array_equal(
            decoder.decide(fallback.run(*forms, batch, decoder.near_tie)), decoder.decide(batch)
        )
    assert error > 1e-7 or sum(settled) < 0.01 * outputs[..., 0].size


@pytest.mark.parametrize("write", [cartpole, pendulum])
def test_the_deployed_policy_plays_the_certified_episodes_when_given_their_noise(
    write, tmp_path, workers, monkeypatch
):
    path = write(tmp_path)
    episodes = Episodes(problem_of(path), workers)
    env = load_policy(path).wrap(gymnasium.make(episodes.spec.environment.id))
    for index, expected in enumerate(episodes.returns(Stream.MAIN, range(3))):
        noise = EpisodeNoise(0, Stream.MAIN, np.array([index]))
        monkeypatch.setattr(env.policy._noise, "normal", noise.normal)
        env.reset(seed=noise.starts()[0])
        total, ended = 0, False
        for _ in range(episodes.query.horizon):
            if not ended:
                _, reward, ended, _, info = env.step()
                total += float(reward)
                assert info["action"] in env.action_space
        assert total == pytest.approx(expected, abs=1e-6)


def test_deployment_never_repeats_its_noise_unless_seeded(tmp_path):
    def actions(policy):
        return [policy(np.zeros(2)) for _ in range(100)]

    path = cliff(tmp_path, 0)
    policy = load_policy(path, env=Ledge())
    assert actions(copy.deepcopy(policy)) != actions(copy.deepcopy(policy))
    assert actions(load_policy(path, env=Ledge(), seed=1)) == actions(load_policy(path, env=Ledge(), seed=1))


def test_history_holds_the_executed_action_not_the_intended_one(tmp_path):
    path = write_spec(
        tmp_path,
        ([[0, 0, 1, 0], [0, 0, 0, 1]], [0, 0]),  # intend the last action again
        environment='"RewardLedge-v0"',
        policy="(history 1 (pad first) with-actions) {network} (action argmax) (random-action 0.999999)",
        perturbation="action l0 per-episode",
        horizon=1,
        return_range="0 1",
        radius=1,
    )
    policy = load_policy(path, env=Ledge(), seed=0)
    assert [policy(np.zeros(2)) for _ in range(4)] == [1, 0, 1, 0]


def test_random_actions_are_uniform_over_the_others_and_follow_an_override(tmp_path):
    policy = load_policy(slippery(tmp_path, 0.6, actions=4), env=Ledge(actions=4), seed=0)
    executed = np.array([policy(np.zeros(2), intended=2) for _ in range(1500)])
    assert np.bincount(executed) / 1500 == pytest.approx([0.2, 0.2, 0.4, 0.2], abs=0.04)


def test_an_integer_network_gets_the_noisy_value_rounded_then_saturated(tmp_path):
    path = cliff(tmp_path, 0.25)
    write_mlp(tmp_path / "policy.onnx", [([[0, 0], [1, 0]], [0.25, 0])], dtype=np.uint8)
    policy = load_policy(path, env=Ledge(), seed=0)
    assert np.mean([policy(np.zeros(2, np.uint8)) for _ in range(1500)]) == pytest.approx(
        norm.sf(0.5), abs=0.035
    )


def test_the_deployed_median_follows_its_closed_form(tmp_path):
    write_mlp(tmp_path / "see.onnx", [(np.eye(2), [0, 0])])
    write_mlp(tmp_path / "q.onnx", [([[0, 0], [1, 0]], [0.5, 0])])
    path = tmp_path / "median.rlspec"
    path.write_text("""(spec-version <1.0>)
        (declare-environment "RewardLedge-v0" (declare-state fallen Bool [] "fallen"))
        (declare-policy (scale 2) (gaussian-noise 1) (network see "see.onnx") (median 9) (network q "q.onnx")
          (action argmax))
        (declare-unsafe fallen) (declare-perturbation observation l2 per-step)
        (certify-safety (horizon 1) (seeds 0) (radius 0) (samples 1000) (confidence 0.9) (risk 0.1))""")
    policy = load_policy(path, env=Ledge(), seed=0)
    falls = np.mean([policy(np.array([0.1, 0])) for _ in range(1500)])
    assert falls == pytest.approx(binom.sf(4, 9, norm.sf(0.3)), abs=0.035)


@pytest.mark.parametrize(("observation", "message"), [(np.zeros(3), r"shape \(2,\)"), ([0, np.nan], "NaN")])
def test_a_bad_observation_is_refused(observation, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_policy(cliff(tmp_path, 0), env=Ledge())(observation)
