import gymnasium
import numpy as np
import pytest

from reinproof.workers import Workers
from reinproof_spec.episodes import Attack, Episodes, Stream, streams
from reinproof_spec.errors import InputError, ReinproofError, RunError
from reinproof_spec.executors import InProcess
from reinproof_spec.models import Model
from reinproof_spec.simulators.batch import VectorBatch
from tests.checker.receps.worlds import cartpole, cliff, pendulum, problem_of, slippery, write_spec


def philox(seed, *counter):
    return np.random.Generator(np.random.Philox(key=seed, counter=counter))


def test_an_episode_is_what_the_format_page_says(tmp_path, workers):
    """Written from the page, one step at a time, with Gymnasium's own simulator."""
    stages = "(gaussian-noise 0.7) (history 2 (pad first)) {network} (action argmax) (random-action 0.1)"
    episodes = Episodes(problem_of(cartpole(tmp_path, stages, frames=2, seed=7, discount=0.99)), workers)
    push = np.float32(np.tile([0.1, 0.5, 3.0, 1.5], 2) / 2)

    def play(index):
        env = gymnasium.make("CartPole-v1")
        observation, _ = env.reset(seed=int(philox(7, index, 0, 0, 4).bit_generator.random_raw() >> 32))
        frames, total, weight = [], 0.0, 1.0
        for t in range(100):
            frames.append(
                observation + 0.7 * philox(7, 0, t // 64, index, 5).standard_normal((64, 4))[t % 64]
            )
            action = int(push @ np.concatenate([frames[max(t - 1, 0)], frames[t]]) > 0)
            slips = philox(7, 0, t // 256, index, 6).random(256)[t % 256] < 0.1
            observation, reward, terminated, _, _ = env.step(action ^ int(slips))
            total, weight = total + weight * reward, weight * 0.99
            if terminated:
                break
        return total

    expected = [play(index) for index in range(20)]
    assert len(set(expected)) > 2
    assert episodes.returns(Stream.PILOT, range(20)).tolist() == expected


@pytest.mark.parametrize("write", [cartpole, pendulum])
def test_returns_do_not_depend_on_the_batch_the_workers_or_the_cpu(write, tmp_path, workers, monkeypatch):
    problem = problem_of(write(tmp_path))
    episodes = Episodes(problem, workers)
    attack = Attack(np.random.default_rng(0).normal(size=episodes.slopes_shape), 4, 0.3)
    clean, attacked = (
        episodes.returns(Stream.MAIN, range(60)),
        episodes.attacked(Stream.CURVE, attack, [1], range(30)),
    )
    assert len(set(clean)) > 1

    monkeypatch.setenv("NPY_DISABLE_CPU_FEATURES", "X86_V4 AVX512_ICL AVX512_SPR")
    with Workers(2) as others:
        again = Episodes(problem, others)
        again.batch_size = 7
        order = np.random.default_rng(0).permutation(60)
        assert np.array_equal(again.returns(Stream.MAIN, order), clean[order])
        assert np.array_equal(again.attacked(Stream.CURVE, attack, [1], range(30)), attacked)


def test_a_changed_numpy_stream_is_not_taken_for_a_forgery(monkeypatch):
    monkeypatch.setattr(np.random, "Philox", lambda key: np.random.PCG64(key))
    with pytest.raises(RunError, match="cannot be played here"):
        streams.require_known_streams.__wrapped__()


def test_large_frames_get_fresh_noise_at_every_step():
    noise = streams.EpisodeNoise(3, Stream.MAIN, np.array([5, 9]))
    first = noise.normal(2, 84 * 84)
    noise.keep(np.array([False, True]))
    assert np.array_equal(first[0], philox(3, 0, 0, 5, 1).standard_normal(84 * 84))
    assert np.array_equal(noise.normal(1, 84 * 84)[0], philox(3, 0, 1, 9, 1).standard_normal(84 * 84))


@pytest.mark.parametrize(
    ("event", "expected"),
    [("(eventually (== steps 0))", 1), ("(eventually (== steps 3))", 0.8**2), ("(never fallen)", 0.8**3)],
)
def test_an_event_is_watched_from_the_reset_to_the_last_state(event, expected, tmp_path, workers):
    states = '(declare-state steps Int [] "steps") (declare-state fallen Bool [] "fallen")'
    path = write_spec(
        tmp_path,
        (np.zeros((2, 2)), [1, 0]),
        environment=f'"RewardLedge-v0" {states}',
        policy="{network} (action argmax) (random-action 0.2)",
        perturbation="action l0 per-episode",
        horizon=3,
        radius=1,
        return_=event,
    )
    returns = Episodes(problem_of(path), workers).returns(Stream.MAIN, range(1000))
    assert set(returns) <= {0, 1}
    assert returns.mean() == pytest.approx(expected, abs=0.04)


def test_a_return_outside_the_range_is_an_error_but_rounding_is_not(tmp_path, workers):
    def returns(high):
        path = cliff(tmp_path, 50, options='(option "wage" 0.1)', horizon=3, return_range=f"0 {high}")
        return Episodes(problem_of(path), workers).returns(Stream.MAIN, range(2))

    assert returns(0.3).tolist() == [0.3, 0.3]
    with pytest.raises(InputError, match=r"reward.rlspec:5:1: episode 0 returned 0.3, which is outside"):
        returns(0.25)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda folder: cartpole(folder, return_range="20 100"), "can return as little as"),
        (lambda folder: cartpole(folder, return_range="20 1e12"), "can return as little as"),
        (lambda folder: cartpole(folder, horizon=501), "500"),
        (lambda folder: cartpole(folder, frames=2), "takes 8 numbers .* has 4"),
        (
            lambda folder: cartpole(folder, "(gaussian-noise 1) {network} (action continuous)"),
            "action argmax",
        ),
        (
            lambda folder: cartpole(
                folder, "(gaussian-noise 1) (normalize [0 0] 1 5) {network} (action argmax)"
            ),
            "2 numbers in MEAN",
        ),
        (lambda folder: slippery(folder, 0.1, actions=1), "at least two"),
    ],
)
def test_a_spec_that_does_not_fit_its_simulator_is_refused_before_any_episode(
    write, message, tmp_path, workers
):
    with pytest.raises(InputError, match=rf"reward.rlspec:\d+:\d+: .*{message}"):
        Episodes(problem_of(write(tmp_path)), workers)


@pytest.mark.parametrize("write", [cartpole, pendulum])
def test_returns_are_those_of_float64_whatever_float32_gives(write, tmp_path, workers, monkeypatch):
    rollouts, random = Episodes(problem_of(write(tmp_path)), workers).rollouts, np.random.default_rng(0)
    real = rollouts.play(Stream.MAIN, np.arange(300), None)
    for error in (0, 1e-5, 1e-3):

        def on_another_cpu(model, inputs, error=error):
            outputs = model.run_precisely(inputs)
            return outputs + error * random.uniform(-1, 1, outputs.shape)

        monkeypatch.setattr(Model, "run", on_another_cpu)
        assert np.array_equal(rollouts.play(Stream.MAIN, np.arange(300), None), real)


def test_an_episode_that_is_cut_short_never_counts_as_complete(tmp_path, workers):
    path = cliff(tmp_path, 50, options='(option "patience" 7)', horizon=8, return_range="0 8")
    with pytest.raises(ReinproofError, match="truncated"):
        Episodes(problem_of(path), workers).returns(Stream.MAIN, range(2))


def test_a_generous_range_hides_no_return_below_its_floor(tmp_path, workers):
    path = cliff(tmp_path, 50, options='(option "wage" -5.0)', return_range="0 1e12")
    with pytest.raises(InputError, match="returned -5, which is outside"):
        Episodes(problem_of(path), workers).returns(Stream.MAIN, range(2))


def test_episodes_on_the_library_are_the_same_and_never_use_the_array_dynamics(tmp_path, monkeypatch):
    episodes = Episodes(problem_of(cartpole(tmp_path)), InProcess())
    library = episodes.on_library()
    assert (episodes.uses_array_dynamics, library.uses_array_dynamics) == (True, False)
    expected = episodes.returns(Stream.MAIN, [3, 9])

    monkeypatch.setattr(VectorBatch, "step", None)
    assert np.array_equal(library.returns(Stream.MAIN, [3, 9]), expected)
    with pytest.raises(RunError, match="not callable"):
        episodes.returns(Stream.MAIN, [3, 9])
