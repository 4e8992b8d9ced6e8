import re

import gymnasium
import numpy as np
import pytest

import reinproof
import tests.spec.simulators.toy  # noqa: F401
from reinproof.commands.authoring import lint, write_starter_spec
from reinproof.preflight.dry_run import DryRun
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.language import spec as s
from testkit.models import Net, write_mlp, write_random_mlp

BALANCE = [([[0, 0, 0, 0], [0.1, 0.5, 10, 2]], [0, 0])]
SHORT = ["max_episode_steps=20"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_reward_starter_is_certified_as_it_is(tmp_path):
    model = write_mlp(tmp_path / "pole.onnx", BALANCE)
    path = write_starter_spec(model, "CartPole-v1", question="reward", options=["max_episode_steps=40"])
    assert path.resolve() == tmp_path / "pole.rlspec"
    query = read_spec(path).query
    assert (query.horizon, query.return_range) == (40, (8, 40)) and query.radius > 0 and query.at_least > 22
    assert {finding.level for finding in lint(path).findings} == {"ok"}
    assert reinproof.check(path, key=reinproof.keygen(tmp_path / "key").private).verdict == "certified"


def test_a_small_policy_that_lasts_is_asked_about_every_start_for_ever(tmp_path):
    spec = read_spec(
        write_starter_spec(write_mlp(tmp_path / "q.onnx", BALANCE), "CartPole-v1", options=SHORT)
    )
    assert (spec.backend, spec.query.horizon, spec.query.starts.is_reset) == ("reach", s.UNBOUNDED, True)
    assert min(spec.perturbation.errors.values) > 0


@pytest.mark.parametrize(("gain", "verdict"), [(1, "certified"), (0, "violated")])
def test_a_tree_covers_whole_episodes_and_a_poor_policy_gets_no_easier_question(tmp_path, gain, verdict):
    model = write_mlp(tmp_path / "car.onnx", [([[0, -gain], [0, 0], [0, gain]], [0.001, -1, 0])])
    spec = read_spec(path := write_starter_spec(model, "MountainCar-v0"))
    assert (spec.backend, spec.query.horizon, spec.query.unsafe) == ("tasc", 200, None)
    assert spec.query.starts.at_least >= 0.7 and min(spec.perturbation.errors.values) > 0
    # Fewer starts keep the test short.
    path.write_text(re.sub(r"starts \d+", "starts 7", re.sub(r"at-least [\d.]+", "at-least 0.5", spec.text)))
    assert reinproof.check(path, key=reinproof.keygen(tmp_path / "key").private, workers=1).verdict == verdict


@pytest.mark.parametrize("question", [None, "safety"])
def test_a_tree_that_branches_at_every_step_is_not_asked_about_whole_episodes(tmp_path, question):
    model = write_mlp(tmp_path / "tie.onnx", [(np.zeros((3, 1)), [0, 0, 0])])
    spec = read_spec(write_starter_spec(model, "Ends-v0", question=question, options=["last=0", "length=50"]))
    assert (spec.backend, spec.query.horizon) == (("tasc", 7) if question else ("receps", 60))
    assert spec.query.radius > 0


def test_a_simulator_too_slow_for_whole_episodes_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(DryRun, "seconds_a_step", 1)
    model = write_random_mlp(tmp_path / "q.onnx", [1, 3])
    spec = read_spec(write_starter_spec(model, "Ends-v0", options=["length=50"]))
    assert (spec.query.episodes, spec.query.horizon) == (30, 2) and "ONLY the first steps" in spec.text


class Ends(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 100, (1,)), gymnasium.spaces.Discrete(3)

    def __init__(self, each=1, last=0, length=5):
        self.each, self.last, self.length = each, last, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock += 1
        is_over = self.clock == self.length
        return np.float32([self.clock]), float(self.last if is_over else self.each), is_over, False, {}


gymnasium.register("Ends-v0", Ends, max_episode_steps=60)


@pytest.mark.parametrize(
    ("each", "last", "form"),
    [(1, 1, "unsafe"), (0, -1, "unsafe"), (-1, -100, "unsafe"), (0, 1, "goal"), (-1, -1, "goal")],
)
def test_the_rewards_say_whether_an_unknown_end_is_a_goal(tmp_path, each, last, form):
    model, options = write_random_mlp(tmp_path / "q.onnx", [1, 3]), [f"each={each}", f"last={last}"]
    text = write_starter_spec(model, "Ends-v0", options=options).read_text()
    assert f"(declare-{form} terminated)" in text and "DECIDE" in text


@pytest.mark.parametrize("limit", [10, 60])
def test_an_example_unsafe_set_is_never_empty(tmp_path, limit):
    model = write_random_mlp(tmp_path / "q.onnx", [1, 3])
    path = write_starter_spec(model, "Ends-v0", options=["length=99", f"max_episode_steps={limit + 10}"])
    assert "AN EXAMPLE" in path.read_text() and lint(path).passed


@pytest.mark.parametrize(
    ("env_id", "sizes", "library", "words"),
    [
        ("LunarLander-v3", [8, 4], "Box2D", "(or game_over "),
        ("Hopper-v5", [11, 3], "mujoco", "(never terminated)"),
        ("Acrobot-v1", [6, 3], "gymnasium", "(declare-goal terminated)"),
    ],
)
def test_a_known_simulator_has_its_own_failure_or_goal(tmp_path, env_id, sizes, library, words):
    pytest.importorskip(library)
    path = write_starter_spec(write_random_mlp(tmp_path / "q.onnx", sizes), env_id, options=SHORT)
    assert words in path.read_text() and "DECIDE" not in path.read_text()
    assert lint(path).passed


def test_every_suggested_state_can_be_read(tmp_path):
    path = write_starter_spec(write_random_mlp(tmp_path / "q.onnx", [1, 3]), "toy/Line-v0", options=SHORT)
    path.write_text(re.sub(r"; (\(declare-state)", r"\1", path.read_text()))
    assert {
        state.name: (state.type, state.shape, state.source) for state in read_spec(path).environment.states
    } == {
        "position": ("Real", (), "position"),
        "steps": ("Real", (), "steps"),
        "fallen": ("Bool", (), "info.fallen"),
        "observation": ("Real", (1,), "observation"),
    }
    assert lint(path).passed


def test_highway_is_unsafe_on_a_crash(tmp_path):
    model = write_random_mlp(tmp_path / "q.onnx", [25, 5])
    options = ["config.duration=2", "config.vehicles_count=2", "config.observation.type=Kinematics"]
    spec = read_spec(write_starter_spec(model, "highway-fast-v0", options=options))
    assert (spec.query.unsafe, spec.query.horizon) == (s.Variable("crashed"), 2)
    assert spec.query.allows_termination
    assert s.Option("config.observation.type", "Kinematics") in spec.environment.options
    (cost,) = (finding for finding in lint(spec.path).findings if finding.topic == "cost")
    assert "Verifying steps highway-env itself" in cost.message


@pytest.mark.parametrize(("inputs", "flag"), [(12, ""), (18, " with-actions")])
def test_a_history_is_offered(tmp_path, inputs, flag):
    model, stage = write_random_mlp(tmp_path / "q.onnx", [inputs, 2]), f"(history 3 (pad first){flag})"
    with pytest.raises(InputError, match=re.escape(f"--stage '{stage}'")):
        write_starter_spec(model, "CartPole-v1", options=SHORT)
    spec = read_spec(
        write_starter_spec(model, "CartPole-v1", options=SHORT, stages=[stage], question="safety")
    )
    assert spec.policy[0] == s.History(3, with_actions=bool(flag))


def test_an_actor_that_ends_in_tanh_is_rescaled(tmp_path):
    net = Net([1, 3])
    squashed = net.save(tmp_path / "sac.onnx", net.Tanh(net.dense(net.input, [[1, 1, 1]], [0])))
    plain = write_mlp(tmp_path / "ppo.onnx", [([[1, 1, 1]], [0])])
    specs = [
        read_spec(write_starter_spec(model, "Pendulum-v1", options=SHORT)) for model in (squashed, plain)
    ]
    assert [spec.policy[-1].kind for spec in specs] == ["rescaled", "continuous"]
    assert specs[0].query.return_range == (-326, 0)  # 20 steps of -(pi^2 + 6.4 + 0.004)


def test_an_unknown_floor_is_never_guessed(tmp_path):
    model = write_mlp(tmp_path / "q.onnx", [([[-1]], [0.3])])
    path = write_starter_spec(model, "toy/ContinuousLine-v0", options=SHORT)
    query = read_spec(path).query
    assert query.event and query.return_range == (0, 1)
    assert lint(path).passed


def test_a_model_that_cannot_be_bounded_gets_a_reward_spec(tmp_path):
    net = Net([1, 4])
    model = net.save(tmp_path / "q.onnx", net.dense(net.Atan(net.input), *BALANCE[0]))
    with pytest.raises(InputError, match=r"atan0.*--question reward"):
        write_starter_spec(model, "CartPole-v1", question="safety", options=SHORT)
    assert read_spec(write_starter_spec(model, "CartPole-v1", options=SHORT)).backend == "receps"


def test_the_path_is_relative_to_the_spec_and_stays_a_string(tmp_path):
    model = write_mlp(tmp_path / 'mod\xe8le "(1); .onnx', BALANCE)
    path = write_starter_spec(model, "CartPole-v1", out="specs/a.rlspec", options=SHORT)
    assert read_spec(path).policy[0].file == f"../{model.name}"


@pytest.mark.parametrize(
    ("sizes", "env_id", "options", "words"),
    [
        ([5, 2], "CartPole-v1", [], r"takes the shape \[1, 5\], but CartPole-v1 observes the shape \[4\]"),
        ([4, 3], "CartPole-v1", [], "has 3 numbers, but the actions of CartPole-v1 need 2"),
        ([4, 2], "CartPol-v1", [], "CartPole"),
        ([4, 2], "module:CartPole-v1", [], "^an id with ':'.*--import"),
        ([4, 2], "CartPole-v1", ["gravity"], "KEY=VALUE"),
        ([4, 2], "CartPole-v1", ["max_episode_steps=1) (declare-state"], "^NAME is missing"),
    ],
)
def test_a_mismatch_is_refused_and_writes_nothing(tmp_path, sizes, env_id, options, words):
    with pytest.raises(InputError, match=words):
        write_starter_spec(write_random_mlp(tmp_path / "q.onnx", sizes), env_id, options=options)
    assert [file.name for file in tmp_path.iterdir()] == ["q.onnx"]


def test_a_spec_is_never_replaced(tmp_path):
    (tmp_path / "q.rlspec").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        write_starter_spec(write_mlp(tmp_path / "q.onnx", BALANCE), "CartPole-v1")
    assert (tmp_path / "q.rlspec").read_text() == "mine"
