import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import reinproof
from reinproof_spec.reference.recording import read_recording


class Counter:
    """Alternates from 0 in each episode, and spoils the observation that it is given."""

    def reset(self):
        self.calls = 0

    def __call__(self, observation):
        observation[:] = 9
        self.calls += 1
        return np.array([(self.calls - 1) % 2])


class Still(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None):
        self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        return self.observation, 0, False, False, {}


@pytest.fixture
def pole():
    return gymnasium.make("CartPole-v1")


def test_it_holds_what_the_simulator_gave_and_the_agent_did(tmp_path, pole):
    episodes = read_recording(reinproof.record(Counter(), pole, tmp_path / "a.npz", steps=3)).episodes
    assert [it.seed for it in episodes] == list(range(10))
    for episode in episodes:
        assert episode.actions.tolist() == [0, 1, 0]
        expected = [pole.reset(seed=episode.seed)[0], pole.step(0)[0], pole.step(1)[0]]
        assert np.array_equal(episode.observations, expected)


def test_images_shorten_the_episodes_and_keep_their_number(tmp_path):
    path = reinproof.record(lambda _: 0, Still(spaces.Box(0, 0, (210, 160, 3), np.uint8)), tmp_path / "a.npz")
    assert [len(it.actions) for it in read_recording(path).episodes] == [16] * 10


def test_a_file_is_replaced_only_on_request(tmp_path, pole):
    (path := tmp_path / "a.npz").write_text("mine")
    with pytest.raises(reinproof.InputError, match="exists"):
        reinproof.record(Counter(), pole, path)
    with pytest.raises(ZeroDivisionError):
        reinproof.record(lambda _: 1 / 0, pole, path, overwrite=True)
    assert path.read_text() == "mine"
    assert read_recording(reinproof.record(Counter(), pole, path, overwrite=True)).episodes


@pytest.mark.parametrize(
    ("action", "name", "options", "words"),
    [
        (2, "a.npz", {}, r"episode 0, step 0: the agent returned 2, which is not an action in Discrete\(2\)"),
        (0.5, "a.npz", {}, "not an action"),
        (None, "a.npz", {}, "not an action"),
        ((np.array(1), None), "a.npz", {}, r"predict\(...\)\[0\]"),
        (0, "a.onnx", {}, "must end in .npz"),
        (0, "a.npz", {"episodes": 0}, "at least one episode"),
        (0, "a.npz", {"steps": 0}, "at least one step"),
    ],
)
def test_a_fault_leaves_no_file(tmp_path, pole, action, name, options, words):
    with pytest.raises(reinproof.InputError, match=words):
        reinproof.record(lambda _: action, pole, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_an_agent_that_cannot_be_called_is_shown_how_to_wrap_it(tmp_path, pole):
    with pytest.raises(reinproof.InputError, match="lambda observation"):
        reinproof.record(object(), pole, tmp_path / "a.npz")


def test_a_vector_of_environments_is_refused(tmp_path):
    with pytest.raises(reinproof.InputError, match="one Gymnasium environment"):
        reinproof.record(lambda _: 0, gymnasium.make_vec("CartPole-v1"), tmp_path / "a.npz")
