import re

import pytest

import reinproof
import tests.spec.simulators.toy  # noqa: F401
from reinproof.commands.authoring import lint, write_starter_spec
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from reinproof_spec.language import spec as s
from testkit.models import Net, write_mlp, write_random_mlp

BALANCE = [([[0, 0, 0, 0], [0.1, 0.5, 10, 2]], [0, 0])]
SHORT = ["max_episode_steps=20"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("question", "backend"), [(None, "tasc"), ("reward", "receps")])
def test_a_starter_is_certified_as_it_is(tmp_path, question, backend):
    model = write_mlp(tmp_path / "pole.onnx", BALANCE)
    path = write_starter_spec(model, "CartPole-v1", question=question, options=SHORT)
    assert path.resolve() == tmp_path / "pole.rlspec"
    assert {finding.level for finding in lint(path).findings} == {"ok"}
    result = reinproof.check(path, key=reinproof.keygen(tmp_path / "key").private)
    assert (result.verdict, result.backend) == ("certified", backend)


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
    assert s.Option("config.observation.type", "Kinematics") in spec.environment.options


@pytest.mark.parametrize(("inputs", "flag"), [(12, ""), (18, " with-actions")])
def test_a_history_is_offered(tmp_path, inputs, flag):
    model, stage = write_random_mlp(tmp_path / "q.onnx", [inputs, 2]), f"(history 3 (pad first){flag})"
    with pytest.raises(InputError, match=re.escape(f"--stage '{stage}'")):
        write_starter_spec(model, "CartPole-v1", options=SHORT)
    spec = read_spec(write_starter_spec(model, "CartPole-v1", options=SHORT, stages=[stage]))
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
    assert (query.event.kind, query.return_range) == ("never", (0, 1))
    assert lint(path).nominal_return == 1


def test_a_model_that_cannot_be_bounded_gets_a_reward_spec(tmp_path):
    net = Net([1, 4])
    model = net.save(tmp_path / "q.onnx", net.dense(net.Sin(net.input), *BALANCE[0]))
    with pytest.raises(InputError, match=r"sin0.*--question reward"):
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
