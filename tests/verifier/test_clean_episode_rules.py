"""The whole episodes behind `clean_return`, against plain Gymnasium loops and returns known on paper."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from reinproof.backend import Run
from reinproof.commands.clean_return import play_clean_episodes
from reinproof_spec.episodes.clean import CleanRollouts
from reinproof_spec.executors import InProcess
from reinproof_spec.simulators import inspect_simulator
from reinproof_spec.simulators.dynamics import MountainCar
from reinproof_verify.claim import Claim
from testkit.models import write_mlp
from tests.spec.simulators.toy import Line
from tests.verifier.desk import Desk, proof_columns
from tests.verifier.forge import with_claim, with_columns, with_entry
from tests.verifier.test_array_dynamics import SPEC as CAR
from tests.verifier.test_network_rules import VEE, query
from tests.verifier.test_reward_rules import cliff, issue, shifted
from tests.verifier.walk import walk

BRIEF = '(option "max_episode_steps" 9)'


def with_episodes(certificate, returns, steps):
    columns = {"clean.returns": np.float64(returns), "clean.steps": np.full(len(returns), steps, np.uint16)}
    return with_columns(with_claim(certificate, clean_return=float(np.mean(returns))), columns)


@pytest.fixture(scope="session")
def whole(desk, safe):
    """The walk stays at 0, and earns 1 at each of its 9 steps. The horizon is 3."""
    return with_episodes(desk.issue(walk(options=BRIEF), safe.claim, safe.evidence), [9] * 6, 9)


def played(desk, text):
    return play_clean_episodes(desk.problem(text), Run(desk.workers))


def test_honest_episodes_are_accepted(desk, whole):
    desk.accepts(whole)
    desk.accepts(with_episodes(whole, [9] * 32, 9))


def test_the_figure_is_the_mean_of_enough_episodes(desk, whole, safe):
    desk.rejects(with_claim(whole, clean_return=9.5), "clean_return is 9.5, but .* give 9.0")
    desk.rejects(with_claim(whole, clean_return=None), "clean_return is None")
    desk.rejects(with_claim(safe, clean_return=1000.0), "clean_return is 1000.0, but .* give None")
    for count in 5, 33:
        desk.rejects(with_episodes(whole, [9] * count, 9), f"6 to 32 clean episodes, found {count}")


@pytest.mark.parametrize("sample", [None, 1])
def test_every_episode_must_replay(desk, whole, sample):
    """`--sample` does not apply to listed seeds, so it must not thin these out either."""
    false = with_episodes(whole, [9, 9, 9, 9, 15, 9], 9)
    desk.rejects(false, "seed 4 is stored as 15.0 in 9 steps, but replays to 9.0", "replay", sample=sample)
    desk.rejects(with_entry(whole, "clean.steps", 5, 8), "seed 5 .* in 8 steps", "replay", sample=sample)


def test_a_query_has_no_episodes(desk):
    write_mlp(desk.folder / "vee.onnx", VEE)
    evidence = proof_columns() | {"network.refutation": np.uint8([0])}
    unsat = desk.issue(query(outputs="(<= Y_0 -1)"), Claim("certified", "network"), evidence, "vee.onnx")
    desk.rejects(with_episodes(unsat, [1] * 6, 1), "clean_return is 1.0")


def test_the_noise_is_philox_under_the_seed(desk):
    write_mlp(desk.folder / "cliff.onnx", [([[0], [1]], [0, -1])])
    draws = [np.random.Generator(np.random.Philox(key=seed)).standard_normal(3) for seed in range(6)]
    returns = [float(first <= 1) for first, *_ in draws]
    assert 0 < sum(returns) < 6
    desk.accepts(with_episodes(issue(desk, cliff(), "certified", shifted(0.5)), returns, 1))

    median = """(spec-version <1.0>) (declare-environment "toy/Cliff-v0"
          (declare-state x Real [1] "observation"))
        (declare-policy (gaussian-noise 9) (median 3) (network q "cliff.onnx") (action argmax))
        (declare-unsafe (> x[0] 1)) (declare-perturbation observation l2 per-step)
        (certify-safety (horizon 1) (seeds 0) (radius 0.1) (samples 2000) (confidence 0.9) (risk 0.1))"""
    assert played(desk, median).returns.tolist() == [float(9 * np.median(three) <= 1) for three in draws]


def test_they_are_gymnasiums_own_episodes_in_any_batch(desk):
    gains = np.array([0, -1, 0, 1])
    write_mlp(desk.folder / "pole.onnx", [([-gains, gains], [0, 0])])
    text = """(spec-version <1.0>) (declare-environment "CartPole-v1" (declare-state S Real [4] "state"))
        (declare-policy (network q "pole.onnx") (action argmax)) (declare-unsafe (> S[2] 1))
        (declare-perturbation observation linf per-step)
        (certify-safety (horizon 2) (seeds 0) (radius 0.1))"""
    expected, env = [], gymnasium.make("CartPole-v1")
    for seed in range(32):
        (observation, _), total, ends = env.reset(seed=seed), 0, [False]
        while not any(ends):
            observation, reward, *ends, _ = env.step(int(gains @ observation.astype(float) > 0))
            total += reward
        expected.append(total)
    episodes = played(desk, text)
    assert episodes.returns.tolist() == episodes.steps.tolist() == expected
    problem = desk.problem(text)
    rollouts = CleanRollouts.of(problem, inspect_simulator(problem.spec.environment, desk.workers))
    assert replace(rollouts, array_dynamics=False).play(np.array([7, 3]))[0].tolist() == [
        expected[7],
        expected[3],
    ]


def test_an_endless_simulator_is_capped(desk, safe, monkeypatch):
    monkeypatch.setitem(
        gymnasium.registry, "toy/Endless-v0", gymnasium.envs.registration.EnvSpec("toy/Endless-v0", Line)
    )
    episodes = played(desk, walk(simulator="Endless"))
    assert (episodes.mean, episodes.steps.tolist()) == (500, [500] * 6)


def test_a_failure_beyond_the_horizon_is_the_reason_for_having_none(desk, safe):
    options = '(option "fault" "raise") (option "at" 40)'
    assert "the gearbox fell out" in played(desk, walk(simulator="FaultyLine", options=options))


def test_episodes_that_only_wrong_array_dynamics_give_are_rejected(tmp_path, monkeypatch):
    def arrives_late(self, state, actions):
        state, rewards, _ = step(self, state, actions)
        steps.append(1)
        return state, rewards, np.full(len(rewards), len(steps) == 7)

    write_mlp(tmp_path / "car.onnx", [(np.eye(3, 2), [0, 0, 0])])
    desk, step, steps = Desk(tmp_path, InProcess()), MountainCar.step, []
    stopped = desk.issue(CAR, Claim("unknown", "receps", 0, confidence=0.99, cause="timeout"), {})
    desk.accepts(with_episodes(stopped, [-200] * 6, 200))
    monkeypatch.setattr(MountainCar, "step", arrives_late)
    desk.rejects(
        with_episodes(stopped, [-7] * 6, 7), "stored as -7.0 in 7 steps, but replays to -200", "replay"
    )
