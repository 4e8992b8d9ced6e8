"""`init` on ONNX files laid out as other frameworks export them."""

import re
import shlex

import gymnasium
import numpy as np
import onnx
import pytest

import reinproof
import tests.checker.commands.authoring.sb3_worlds  # noqa: F401
from reinproof import cli
from reinproof_spec.language import read_spec
from reinproof_spec.language import spec as s
from testkit.models import Net, random_layers, write_cnn, write_mlp, write_random_mlp

GAINS = np.array([0, 0.3, 3, 1])
BALANCE = ([0 * GAINS, GAINS], [0, 0])
SHORT = ["max_episode_steps=12"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def further_input(net, name, shape):
    net.inputs.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return name


def save(net, folder, **outputs):
    net.nodes += [onnx.helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
    return net.save(folder / "policy.onnx", *outputs)


def assert_acts_as(agent, model, env_id, **options):
    """`init`'s spec reproduces a recording of `agent`, which is a function of the environment."""
    spec = reinproof.write_starter_spec(model, env_id, options=SHORT, **options)
    env = gymnasium.make(env_id, max_episode_steps=12)
    reinproof.record(agent(env), env, "agent.npz")
    spec.write_text(spec.read_text() + '(declare-reference "agent.npz")')
    findings = reinproof.lint(spec).findings
    assert not [it for it in findings if it.level == "error"]
    assert [it.level for it in findings if it.topic == "reference"] == ["ok"]
    return read_spec(spec)


def balancing(env):
    return lambda x: x @ GAINS > 0


def ml_agents(folder, weight, bias):
    net = Net(["batch", len(weight[0])])
    mask = further_input(net, "action_masks", ["batch", len(weight)])
    scores = net.Sub(net.Mul(net.dense(net.input, weight, bias), mask), net.Mul(net.Sub(1.0, mask), 1e8))
    return save(
        net,
        folder,
        version_number=net.weight([3.0]),
        memory_size=net.weight([0.0]),
        discrete_actions=net.Multinomial(net.LogSoftmax(scores)),
        deterministic_discrete_actions=net.ArgMax(net.Softmax(scores), axis=1),
    )


def test_ml_agents_with_no_mask_in_the_simulator(tmp_path):
    assert assert_acts_as(balancing, ml_agents(tmp_path, *BALANCE), "CartPole-v1").backend != "receps"


def test_ml_agents_with_the_simulators_mask(tmp_path):
    def agent(env):
        return lambda x: np.where(env.unwrapped.action_masks(), x, -np.inf).argmax()

    assert_acts_as(agent, ml_agents(tmp_path, np.eye(3), np.zeros(3)), "draws/Vector-v0")


def test_godot_and_rllib_pass_an_unused_state_through(tmp_path):
    net = Net(["batch", 4])
    state = further_input(net, "state_ins", ["batch"])
    model = save(net, tmp_path, output=net.dense(net.input, *BALANCE), state_outs=state)
    assert not assert_acts_as(balancing, model, "CartPole-v1").policy[0].sources


def test_an_output_after_a_constant_is_found_and_one_of_two_is_asked_for(tmp_path):
    net = Net([1, 4])
    scores, value = net.dense(net.input, *BALANCE), net.dense(net.input, [GAINS], [0])
    model = save(net, tmp_path, revision=net.weight([3.0]), value=value, logits=scores)
    with pytest.raises(reinproof.InputError, match=r"'value', 'logits'.*--output NAME"):
        reinproof.write_starter_spec(model, "CartPole-v1")
    assert_acts_as(balancing, model, "CartPole-v1", output="logits")


@pytest.mark.parametrize(("head", "threshold"), [("Sigmoid", "0.5"), ("Identity", "0")])
def test_one_number_chooses_between_two_actions(tmp_path, head, threshold):
    net = Net([1, 4])
    model = save(net, tmp_path, y=getattr(net, head)(net.dense(net.input, [GAINS], [0])))
    assert f"(action threshold {threshold})" in assert_acts_as(balancing, model, "CartPole-v1").text


def test_a_mean_and_a_deviation_need_their_units_unless_both_readings_agree(tmp_path):
    model = write_mlp(tmp_path / "p.onnx", [([[0.5, 0, 0], [0, 0, 0]], [0, -2])])
    with pytest.raises(reinproof.InputError, match="--action rescaled"):
        reinproof.write_starter_spec(model, "Pendulum-v1")
    assert_acts_as(lambda _: lambda x: x[:1], model, "Pendulum-v1", action="rescaled")


def test_keys_are_told_by_name_or_by_size(tmp_path):
    net, [(weight, bias)] = Net([1, 3]), random_layers([9, 3], seed=3)
    parts = [net.input, further_input(net, "goal", [1, 2]), further_input(net, "in2", [1, 4])]
    model = save(net, tmp_path, y=net.dense(net.Concat(*parts, axis=1), weight, bias))

    def agent(env):
        return lambda x: (weight @ [*x["speed"], *x["goal"], *np.eye(4)[x["gear"]]] + bias).argmax()

    assert_acts_as(agent, model, "draws/Keys-v0")


def test_an_index_reaches_a_model_that_takes_one(tmp_path):
    net, table = Net([1], np.int64), np.eye(3)[np.arange(9) % 3]
    model = save(net, tmp_path, y=net.MatMul(net.OneHot(net.input, 9, [0.0, 1.0]), table))
    assert assert_acts_as(lambda _: lambda cell: cell % 3, model, "draws/Cell-v0").environment.indices


def test_an_input_that_nothing_explains_is_asked_for(tmp_path):
    net = Net([1, 4])
    scores = net.Mul(net.dense(net.input, *BALANCE), further_input(net, "temperature", [1]))
    model = save(net, tmp_path, y=scores)
    with pytest.raises(reinproof.InputError, match=r"'temperature'.*--input 'NAME=SOURCE'"):
        reinproof.write_starter_spec(model, "CartPole-v1")
    assert_acts_as(balancing, model, "CartPole-v1", inputs=["temperature=(constant 2)"])


@pytest.mark.parametrize(
    ("kind", "write", "first_stages"),
    [
        ("Vector", lambda path: write_random_mlp(path, [9, 3]), [s.History(3), s.History(3, pad="zeros")]),
        (
            "Vector",
            lambda path: write_random_mlp(path, [12, 3], input_shape=[1, 4, 3]),
            [s.History(4), s.History(4, pad="zeros")],
        ),
        (
            "Table",
            lambda path: write_random_mlp(path, [12, 3], input_shape=[1, 2, 6]),
            [s.History(2, pad=pad, along=((None, -1),)) for pad in ("first", "zeros")],
        ),
        (
            "SmallImage",
            lambda path: write_cnn(path, (3, 7, 8)),
            [s.Transpose((2, 0, 1)), s.Reshape((3, 7, 8))],
        ),
    ],
)
def test_a_layout_is_never_guessed_and_each_choice_works(tmp_path, kind, write, first_stages):
    model, env_id = write(tmp_path / "q.onnx"), f"draws/{kind}-v0"
    with pytest.raises(reinproof.InputError, match="Say how the agent gets") as refusal:
        reinproof.write_starter_spec(model, env_id)
    found = []
    for number, choice in enumerate(re.findall(r"--stage.*", str(refusal.value))):
        words = [*shlex.split(choice, comments=True), "--question", "safety"]
        assert cli.run(["init", str(model), "--env", env_id, "-o", f"{number}.rlspec", *words]) == 0
        found.append(read_spec(tmp_path / f"{number}.rlspec").policy[0])
    assert found == first_stages


@pytest.mark.parametrize(
    ("name", "env_id"),
    [
        ("faults/action-mask-input/policy", "CartPole-v1"),
        ("faults/action-not-first-output/policy", "CartPole-v1"),
        ("faults/dict-observation/policy", "parking-v0"),
        ("faults/discrete-observation/policy", "FrozenLake-v1"),
        ("faults/mean-and-log-std/policy", "MountainCarContinuous-v0"),
        ("faults/single-probability/policy", "CartPole-v1"),
        ("exports/lstm.legacy", "CartPole-v1"),
    ],
)
def test_real_files_that_were_refused(real_data, name, env_id):
    spec = reinproof.write_starter_spec(real_data / f"{name}.onnx", env_id, options=["max_episode_steps=5"])
    assert not [it for it in reinproof.lint(spec).findings if it.level == "error"]
