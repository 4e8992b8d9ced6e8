import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from hypothesis import given
from hypothesis import strategies as st

from reinproof_spec.errors import RunError
from reinproof_spec.executors import WorkerState
from reinproof_spec.language.spec import State
from reinproof_spec.simulators import batch as batches
from reinproof_spec.simulators import inspect_simulator, open_batch
from reinproof_spec.simulators.seeding import first_uniforms
from tests.spec.simulators.declare import declare


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1))
def test_seeding_is_numpys(seeds):
    expected = [np.random.default_rng(seed).random(4) for seed in seeds]
    assert np.array_equal(first_uniforms(np.array(seeds, np.uint64), 4).T, expected)


def choose(env_id, space, observations, generator):
    """Mostly pump energy, so that cars reach the wall and the goal; some forces are out of range."""
    count = len(observations)
    direction = np.where(generator.random(count) < 0.9, np.sign(observations[:, -1]), 0)
    if env_id == "CartPole-v1":
        return (direction > 0).astype(int) ^ (generator.random(count) < 0.3)
    if isinstance(space, gymnasium.spaces.Discrete):
        return direction.astype(int) + 1
    return (space.high * (direction * generator.uniform(0, 1.3, count))[:, None]).astype(np.float32)


def compare_with_gymnasium(env_id, options, size):
    """Runs in a worker, where evidence is made. Gives the batch's kind and how many episodes terminated."""
    batch = open_batch(declare(env_id, options, State("s", "Real", (size,), "state")))
    generator = np.random.default_rng(0)
    seeds = generator.integers(2**63, size=30)
    envs = [gymnasium.make(env_id, disable_env_checker=True, **options) for _ in seeds]
    ours = batch.reset(seeds)
    theirs = [(env.reset(seed=int(seed))[0], 0, False, False) for env, seed in zip(envs, seeds, strict=True)]
    terminations = 0
    for _ in range(200):
        observations, rewards, terminated, truncated = map(np.array, zip(*theirs, strict=True))
        assert ours.observation.tobytes() == observations.tobytes()
        assert ours.reward.tobytes() == rewards.astype(float).tobytes()
        assert ours.state["s"].tobytes() == np.array([env.unwrapped.state for env in envs], float).tobytes()
        assert (ours.terminated == terminated).all() and (ours.truncated == truncated).all()
        terminations += terminated.sum()
        going = ~(terminated | truncated)
        if not going.any():
            break
        batch.keep(going)
        envs = [env for env, goes in zip(envs, going, strict=True) if goes]
        actions = choose(env_id, batch.action_space, observations[going], generator)
        ours = batch.step(actions)
        theirs = [env.step(action)[:4] for env, action in zip(envs, actions, strict=True)]
    return type(batch).__name__, terminations


@pytest.mark.parametrize(
    ("env_id", "options", "size", "kind"),
    [
        ("CartPole-v1", {}, 4, "VectorBatch"),
        ("CartPole-v1", {"sutton_barto_reward": True, "max_episode_steps": 60}, 4, "VectorBatch"),
        ("MountainCar-v0", {"goal_velocity": 0.01}, 2, "VectorBatch"),
        ("MountainCarContinuous-v0", {}, 2, "VectorBatch"),
        ("Pendulum-v1", {"g": 9.81}, 2, "VectorBatch"),
        ("Acrobot-v1", {"max_episode_steps": 90}, 4, "ListedBatch"),
    ],
)
def test_rows_are_bit_equal_to_gymnasium(env_id, options, size, kind, workers):
    used, terminations = workers.submit(compare_with_gymnasium, env_id, options, size).result()
    assert used == kind
    assert terminations > 0 or env_id == "Pendulum-v1"


def test_a_gymnasium_with_other_physics_gets_the_real_thing(monkeypatch):
    def rounded_step(self, action, step=CartPoleEnv.step):
        self.state = np.nextafter(self.state, 1)
        return step(self, action)

    monkeypatch.setattr(CartPoleEnv, "step", rounded_step)
    assert isinstance(open_batch(declare("CartPole-v1")), batches.ListedBatch)


@pytest.mark.parametrize("states", [(), (State("g", "Real", (), "gravity"),)], ids=["vector", "listed"])
def test_a_finished_row_is_never_reset_or_stepped(states):
    for options, message in (({}, "after it terminated"), ({"max_episode_steps": 3}, "truncated.*step 3")):
        batch = open_batch(declare("CartPole-v1", options, *states))
        batch.reset([3, 4])
        with pytest.raises(RunError, match=message):
            for _ in range(20):
                batch.step(np.array([1, 1]))


@pytest.mark.parametrize(
    ("env_id", "actions"), [("CartPole-v1", [2]), ("CartPole-v1", [-1]), ("Pendulum-v1", [[np.nan]])]
)
def test_bad_actions_are_refused(env_id, actions):
    batch = open_batch(declare(env_id))
    batch.reset([0])
    with pytest.raises(RunError, match="an action"):
        batch.step(np.array(actions))


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Acrobot-v1"])
def test_two_batches_of_one_environment_share_nothing_and_may_be_emptied(env_id):
    first, second = open_batch(declare(env_id)), open_batch(declare(env_id))
    first.reset([1, 2])
    second.reset([2])
    assert np.array_equal(
        first.step(np.array([0, 1])).observation[1:], second.step(np.array([1])).observation
    )
    second.keep(np.array([False]))
    assert second.step(np.zeros(0, int)).observation.shape == (0, *second.observation_space.shape)


@pytest.mark.parametrize(
    ("env_id", "options", "horizon", "discount", "floor"),
    [
        ("CartPole-v1", {}, 200, 1, 8),
        ("CartPole-v1", {}, 3, 0.5, 1.75),
        ("CartPole-v1", {"sutton_barto_reward": True}, 200, 0.5, -(0.5**7)),
        ("CartPole-v1", {"sutton_barto_reward": True}, 7, 1, 0),
        ("MountainCar-v0", {}, 200, 1, -200),
        ("MountainCarContinuous-v0", {}, 999, 1, -99.9),
        ("Acrobot-v1", {}, 2, 0.9, -1.9),
        ("Pendulum-v1", {}, 200, 1, -3254.7217),
        ("toy/Line-v0", {}, 10, 1, None),
    ],
)
def test_return_floors(env_id, options, horizon, discount, floor, workers):
    assert inspect_simulator(declare(env_id, options), workers).return_floor(
        horizon, discount
    ) == pytest.approx(floor)


def test_a_users_environments_are_closed_when_their_batch_is_gone(register):
    still_open = set()

    class Connected(CartPoleEnv):
        def __init__(self):
            super().__init__()
            still_open.add(id(self))

        def close(self):
            still_open.remove(id(self))

    environment = declare(register(Connected))
    worker = WorkerState()
    for _ in range(3):
        worker.run(lambda: open_batch(environment).reset(range(5)))
    assert len(still_open) == 5
    del worker
    assert not still_open


def test_no_cartpole_episode_is_shorter_than_its_floor_and_some_is_as_short():
    core, lengths = CartPoleEnv(), []
    for corner in np.ndindex(2, 2, 2, 2, 2):
        core.reset()
        core.state = np.array(corner[:4]) / 10 - 0.05
        lengths.append(next(step for step in range(1, 99) if core.step(corner[4])[2]))
    assert min(lengths) == 8


def test_a_subclass_or_a_wrapper_has_no_known_floor(workers, register):
    class Harsher(CartPoleEnv):
        pass

    wrapper = gymnasium.wrappers.ClipReward.wrapper_spec(min_reward=-2.0, max_reward=-1.0)
    assert inspect_simulator(declare(register(Harsher)), workers).return_floor(9, 1) is None
    environment = declare(register(CartPoleEnv, additional_wrappers=(wrapper,)))
    assert inspect_simulator(environment, workers).return_floor(9, 1) is None
    assert isinstance(open_batch(environment), batches.ListedBatch)
