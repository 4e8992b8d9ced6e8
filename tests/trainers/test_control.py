import numpy as np
import pytest

from reinproof.commands.deployment import load_policy
from reinproof_spec.errors import InputError, RunError
from reinproof_train import train
from testkit.equations import spec_text
from tests.trainers.worlds import STEPS, Pointer, pointer_spec, train_on, write_config

NOISY = pointer_spec(
    '(gaussian-noise 0.3) (history 2 (pad first)) (network q "models/q.onnx") (action argmax)'
)
LISTED = NOISY.replace("noise 0.3", "noise [0.3]").replace("radius 1", "radius [1]")
RANDOM = pointer_spec('(network q "q.onnx") (action argmax) (random-action 0.05)', "action l0")
CONTINUOUS = pointer_spec(
    '(gaussian-noise 0.1) (network q "q.onnx") (action rescaled)', options='(option "continuous" true)'
)
LEARN = "rounds = 3\nepisodes = 16\nupdates = 60\nlearning-rate = 0.01\ndiscount = 0.5"
DQN = f'[network]\nhidden = [16]\n[[phase]]\nmethod = "dqn"\n{LEARN}'
DDPG = DQN.replace("dqn", "ddpg")
SEARCH = '[network]\nhidden = []\n[[phase]]\nmethod = "search"\nrounds = 4\nepisodes = 8\npopulation = 8'
FILTER_SEARCH = SEARCH.replace('"search"', '"filter-search"')


def mean_reward(spec_path, env):
    policy, rewards = load_policy(spec_path, env=env, seed=0), []
    for seed in range(30):
        policy.reset()
        observation, _ = env.reset(seed=seed)
        rewards += [env.step(policy(observation))[1] for _ in range(STEPS)]
    return np.mean(rewards)


@pytest.mark.parametrize(
    ("spec", "config"),
    [(NOISY, DQN), (RANDOM, DQN), (CONTINUOUS, DDPG), (NOISY, SEARCH), (RANDOM, SEARCH), (LISTED, SEARCH)],
    ids=["dqn-noise", "dqn-random-action", "ddpg", "search-noise", "search-random-action", "search-lists"],
)
def test_learns_to_point(trainer_workers, tmp_path, spec, config):
    trained = train_on(trainer_workers, tmp_path, spec, config)
    # A policy that ignores what it sees earns 0.5.
    assert mean_reward(trained.spec, Pointer(continuous=spec is CONTINUOUS)) > 0.85


def test_filter_search_averages_the_noise_away(trainer_workers, tmp_path):
    spec = pointer_spec(
        '(gaussian-noise 1.5) (history 8 (pad first) with-actions) (network q "q.onnx") (action argmax)'
    )
    trained = train_on(
        trainer_workers, tmp_path, spec, FILTER_SEARCH.replace("episodes = 8", "episodes = 32")
    )
    # The best that one frame allows is Phi(1 / 1.5) = 0.75.
    assert mean_reward(trained.spec, Pointer()) > 0.78


@pytest.mark.parametrize(
    ("spec", "config"),
    [(NOISY, DQN), (CONTINUOUS, DDPG), (NOISY, SEARCH)],
    ids=["dqn", "ddpg", "search"],
)
def test_a_resumed_run_equals_an_unbroken_one(trainer_workers, tmp_path, spec, config):
    config = config.replace("updates = 60", "updates = 10")
    unbroken = train_on(trainer_workers, tmp_path / "unbroken", spec, config)

    def interrupt(_label, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_on(trainer_workers, tmp_path / "broken", spec, config, interrupt)
    assert not list((tmp_path / "broken" / "out").rglob("*.onnx"))
    reported = []
    resumed = train_on(
        trainer_workers, tmp_path / "broken", spec, config, lambda *step: reported.append(step[1])
    )
    assert min(reported) > 50
    assert resumed.models[0].read_bytes() == unbroken.models[0].read_bytes()


def test_the_model_depends_on_the_seed_and_not_on_the_workers(trainer_workers, tmp_path):
    config = DQN.replace("updates = 60", "updates = 5").replace("rounds = 3", "rounds = 1")
    on_one = train_on(trainer_workers, tmp_path, NOISY, config).models[0].read_bytes()
    on_two = train(write_config(tmp_path, NOISY, config), out=tmp_path / "two", workers=2)
    assert on_two.models == (tmp_path / "two" / "models" / "q.onnx",)
    assert on_two.spec.read_text() == NOISY
    assert on_two.models[0].read_bytes() == on_one
    assert train_on(trainer_workers, tmp_path, NOISY, f"seed = 1\n{config}").models[0].read_bytes() != on_one


@pytest.mark.parametrize("pattern", ["*.pt", "*.0.npz"])
def test_a_damaged_checkpoint_is_named(trainer_workers, tmp_path, pattern):
    config = SEARCH.replace("rounds = 4", "rounds = 1")
    train_on(trainer_workers, tmp_path, NOISY, config)
    (damaged,) = (tmp_path / "saved").glob(pattern)
    damaged.write_bytes(damaged.read_bytes()[:10])
    with pytest.raises(RunError, match=r"\.pt: this checkpoint .* is damaged"):
        train_on(trainer_workers, tmp_path, NOISY, config)


def test_trains_for_every_start_for_ever(trainer_workers, tmp_path):
    plant = """(declare-state x Real []) (declare-action a Int [] 0 1) (starts (<= (abs x) 1))
    (next x (+ x (ite (== a 1) 0.2 -0.2))) (observe x) (terminates (> (abs x) 1.5))"""
    query, config = "(horizon unbounded) (all-starts) (radius 0)", DQN.replace("= 16", "= 4")

    def spec(reward):
        return spec_text(plant + reward, "(declare-unsafe terminated)", query, action="argmax")

    with pytest.raises(InputError, match=r"add \(reward TERM\)"):
        train_on(trainer_workers, tmp_path, spec(""), config)
    policy = load_policy(train_on(trainer_workers, tmp_path, spec("(reward (- 2 (abs x)))"), config).spec)
    assert [policy(np.float32([x])) for x in (-1.2, 1.2)] == [1, 0]
