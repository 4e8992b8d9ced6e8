import gymnasium
import numpy as np
import pytest

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import State
from reinproof_spec.simulators import Explorer, open_simulator
from reinproof_spec.simulators.trials import play
from tests.spec.simulators.declare import FREEWAY, NEVER, declare

pytest.importorskip("ale_py")

GAME = "ALE/Freeway-v5"


@pytest.mark.parametrize("colours", ["grayscale", "rgb"])
def test_a_shrunk_screen_is_the_rounded_mean_of_each_area(colours):
    ram = State("ram", "Int", (128,), "ram")
    simulator = open_simulator(declare(GAME, FREEWAY | {"obs_type": colours}, ram))
    env = gymnasium.make(GAME, difficulty=1, obs_type=colours)
    env.reset(seed=3)
    *_, ours = play(simulator, 3, [1] * 5)
    screen = [env.step(1)[0] for _ in range(5)][-1]
    fine = screen.repeat(2, axis=0).repeat(21, axis=1)  # 420 by 3360, which 84 divides
    means = fine.reshape(84, 5, 84, 40, *screen.shape[2:]).mean(axis=(1, 3))
    assert np.array_equal(ours.observation, np.floor(means + 0.5))
    assert np.array_equal(ours.state["ram"], env.unwrapped.ale.getRAM())


def test_a_game_with_sticky_actions_is_replayed_and_never_copied(workers):
    environment = declare(GAME, FREEWAY | {"max_num_frames_per_episode": 1000})
    explorer = Explorer(environment, NEVER, workers)
    facts, path = explorer.facts, (1, 2, 1, 1, 0, 1, 2, 1)
    assert (facts.time_limit, facts.step_is_random, facts.return_floor(250, 1)) == (250, True, 0)
    explorer.visit([(0, path[:4])])
    (visit,) = explorer.visit([(0, path)])
    assert visit.fingerprint is None
    assert np.array_equal(visit.observation, list(play(open_simulator(environment), 0, path))[-1].observation)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"game": "../pong"}, "cannot be"),
        ({"obs_type": "greyscale"}, "did you mean 'grayscale'"),
        ({"dificulty": 1}, "did you mean 'difficulty'"),
        ({"difficulty": 9}, "cannot open"),
        ({"screen_size": 500}, "from 1 to 160"),
        ({"screen_size": 84, "obs_type": "ram"}, "needs a screen"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        open_simulator(declare(GAME, options))
