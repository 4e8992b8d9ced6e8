import pickle

import numpy as np
import pytest

from reinproof_spec.errors import InputError, RunError
from reinproof_spec.graph import evaluate
from reinproof_spec.language.spec import Action, GaussianNoise, History, Network, Normalize, Scale
from testkit.models import Net, load, random_layers, write_cnn, write_mlp, write_random_mlp
from testkit.policies import controller_of
from tests.spec.models.oracles import output_bounds

Q, EYE, ARGMAX = Network("q", "q.onnx"), Network("eye", "eye.onnx"), Action("argmax")


def forward(layers, x):
    for weight, bias in layers[:-1]:
        x = np.maximum(weight @ x + bias, 0)
    return layers[-1][0] @ x + layers[-1][1]


def test_inputs_lay_out_the_last_frames_and_the_actions_before_them(tmp_path):
    models = {"q": load(write_random_mlp(tmp_path / "q.onnx", [9, 2]))}
    controller = controller_of([History(3, with_actions=True), Q, ARGMAX], models, (1,), 2)
    observations, actions = [[10.0], [11.0], [12.0], [13.0]], [1, 0, 1]
    assert controller.inputs(observations[:1], []).tolist() == [10, 0, 0] * 3
    assert controller.inputs(observations[:2], actions[:1]).tolist() == [10, 0, 0, 10, 0, 0, 11, 0, 1]
    assert controller.inputs(observations, actions).tolist() == [11, 0, 1, 12, 1, 0, 13, 0, 1]
    assert controller.inputs(observations[1:], actions).tolist() == [11, 0, 1, 12, 1, 0, 13, 0, 1]
    assert controller.perturbable.tolist() == [True, False, False] * 3


@pytest.mark.parametrize("argmax", [False, True])
def test_stages_before_the_history_apply_to_each_frame(tmp_path, argmax):
    eye, q = random_layers([4, 8, 2], seed=1), random_layers([10, 8, 3], seed=2)
    models = {
        "eye": load(write_mlp(tmp_path / "eye.onnx", eye)),
        "q": load(write_mlp(tmp_path / "q.onnx", q, argmax=argmax)),
    }
    stages = [Normalize((1, 0, 0, -1), (0.5,), 2), EYE, History(2, with_actions=True), Scale(3), Q, ARGMAX]
    controller = pickle.loads(pickle.dumps(controller_of(stages, models, (2, 2), 3)))
    for inputs in np.random.default_rng(0).normal(size=(20, 14)):
        slots = inputs.reshape(2, 7)
        seen = [forward(eye, np.clip((slot[:4] - (1, 0, 0, -1)) / 0.5, -2, 2)) for slot in slots]
        expected = forward(q, 3 * np.hstack([seen, slots[:, 4:]]).ravel())
        assert evaluate(controller.graph, inputs[None])[0] == pytest.approx(expected, abs=1e-5)
        assert controller.act(inputs) == expected.argmax()


def test_preprocessing_adds_few_nodes_to_a_perceptron(tmp_path):
    models = {"q": load(write_random_mlp(tmp_path / "q.onnx", [8, 16, 16, 2]))}
    assert len(controller_of([Scale(0.1), History(2), Q, ARGMAX], models, (4,), 2).graph.nodes) == 6
    clipping = controller_of([Normalize((0,), (0.5,), 5), History(4), Q, ARGMAX], models, (2,), 2)
    assert len(clipping.graph.nodes) <= 9


def test_a_final_softmax_gives_way_to_its_logits(tmp_path):
    net = Net([1, 2])
    models = {"q": load(net.save(tmp_path / "q.onnx", net.Softmax(net.Mul(net.input, 2.0))))}
    assert evaluate(controller_of([Q, ARGMAX], models, (2,), 2).graph, np.array([[1, 300]])).tolist() == [
        [2, 600]
    ]
    worst_first = controller_of([Q, Scale(-1), ARGMAX], models, (2,), 2)
    assert evaluate(worst_first.graph, np.zeros((1, 2)))[0] == pytest.approx([-0.5, -0.5])


def test_an_integer_input_holds_only_whole_numbers_in_range(tmp_path):
    models = {"q": load(write_cnn(tmp_path / "q.onnx", (1, 2, 2), dtype=np.uint8))}
    controller = controller_of([Q, ARGMAX], models, (2, 2), 3)
    assert controller.representable(np.array([-3, 0.6, 7.4, 300])).tolist() == [0, 1, 7, 255]
    with pytest.raises(InputError, match="takes integers"):
        controller.inputs([np.full((2, 2), 3.4)], [])


def test_rounding_and_saturation_before_an_integer_input_are_modelled(tmp_path):
    net = Net([1, 2], np.uint8)
    models = {"q": load(net.save(tmp_path / "q.onnx", net.Cast(net.input, to=1)))}
    controller = controller_of([Scale(255), Q, ARGMAX], models, (2,), 2)
    lower, upper = output_bounds(controller.graph, np.array([[10.45 / 255, 2.0]]), 0)
    assert (lower[0] <= [10, 255]).all() and (upper[0] >= [10, 255]).all()
    assert (upper - lower).max() < 2.1
    assert controller.act(np.array([9.6, 10.4]) / 255) == 0


def test_a_float_input_is_rounded_to_float32(tmp_path):
    models = {"q": load(write_random_mlp(tmp_path / "q.onnx", [1, 2]))}
    assert controller_of([Q], models, (1,), 2).representable(np.array([0.1])) == float(np.float32(0.1))
    assert controller_of([Scale(2), Q], models, (1,), 2).representable(np.array([0.1])) == 0.1


@pytest.mark.parametrize(
    ("stages", "actions", "message"),
    [
        ([History(2), Q, ARGMAX], 2, "takes 4 numbers"),
        ([Q, ARGMAX], 3, "the action space needs 3"),
        ([Normalize((0, 0), (1,), 5), Q, ARGMAX], 2, "2 numbers in MEAN"),
        ([GaussianNoise(1), Q, ARGMAX], 2, "cannot be part"),
    ],
)
def test_stages_that_do_not_fit_are_refused(tmp_path, stages, actions, message):
    with pytest.raises(InputError, match=message):
        controller_of(stages, {"q": load(write_random_mlp(tmp_path / "q.onnx", [4, 2]))}, (4,), actions)


def test_a_nan_observation_is_an_error(tmp_path):
    controller = controller_of([Q], {"q": load(write_random_mlp(tmp_path / "q.onnx", [1, 2]))}, (1,), 2)
    with pytest.raises(RunError, match="NaN"):
        controller.inputs([np.array([np.nan])], [])
