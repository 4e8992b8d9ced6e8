"""An operator means what the ONNX standard says, in the graph form and in float64."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, save

from reinproof_spec.errors import InputError
from reinproof_spec.graph import evaluate
from reinproof_spec.models.lowering.operands import Operands
from testkit.models import Net, load
from tests.spec.models.blocks import BLOCKS, OLD_BLOCKS, SHAPE, SIZE
from tests.spec.models.oracles import output_bounds, runtime_outputs

ROWS = np.random.default_rng(0).normal(size=(3, SIZE))


def require_same_as_onnxruntime(path, rows=ROWS):
    assert evaluate(load(path).graph(), rows) == pytest.approx(runtime_outputs(path, rows), abs=1e-5)


@given(
    kernel=st.integers(2, 4),
    stride=st.integers(1, 3),
    pad=st.integers(0, 1),
    ceil=st.booleans(),
    with_pads=st.booleans(),
    opset=st.sampled_from([11, 17, 19, 22]),
)
@settings(max_examples=60)
def test_average_pooling_divides_as_torch_does(tmp_path_factory, kernel, stride, pad, ceil, with_pads, opset):
    net = Net(SHAPE, opset=opset)
    geometry = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    pooled = net.AveragePool(net.input, ceil_mode=int(ceil), count_include_pad=int(with_pads), **geometry)
    graph = load(net.save(tmp_path_factory.mktemp("pool") / "net.onnx", pooled)).graph()
    expected = torch.nn.AvgPool2d(kernel, stride, pad, ceil, with_pads)(
        torch.tensor(ROWS).view(-1, *SHAPE[1:])
    )
    assert evaluate(graph, ROWS) == pytest.approx(expected.flatten(1).numpy())


@pytest.mark.parametrize("of_weights", [False, True])
def test_a_runtime_with_another_divisor_is_refused_and_not_copied(tmp_path, monkeypatch, of_weights):
    def whole_kernel(operands, *examples):
        padded = (
            np.pad(image, [(0, 0), (0, 0), (0, 1), (0, 1)]) for each in examples for image in each.values()
        )
        return [[image.reshape(1, 1, 2, 2, 2, 2).mean(axis=(3, 5))] for image in padded]

    monkeypatch.setattr(Operands, "run", whole_kernel)
    net = Net([1, 1, 3, 3])
    image = np.ones((1, 1, 3, 3)) if of_weights else net.input
    pooled = net.AveragePool(image, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, count_include_pad=1)
    pooled = net.Add(pooled, net.ReduceSum(net.input))
    with pytest.raises(InputError, match=r"unlike the ONNX standard. Upgrade onnxruntime"):
        load(net.save(tmp_path / "net.onnx", pooled)).graph()


@given(
    mode=st.sampled_from(
        ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    ),
    nearest=st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    sizes=st.tuples(st.integers(1, 13), st.integers(1, 13)),
    by_scale=st.booleans(),
)
@settings(max_examples=80)
def test_resizing_picks_the_pixels_that_onnxruntime_picks(tmp_path_factory, mode, nearest, sizes, by_scale):
    net = Net(SHAPE, opset=19)
    target = [[1.0, 1.0, *(np.add(sizes, 0.5) / 4)]] if by_scale else ["", [1, 2, *sizes]]
    assume(not by_scale or 4 not in sizes)
    resized = net.Resize(net.input, "", *target, coordinate_transformation_mode=mode, nearest_mode=nearest)
    require_same_as_onnxruntime(net.save(tmp_path_factory.mktemp("resize") / "net.onnx", resized))


MOVES = {
    "blocks by channel": lambda n, x: n.DepthToSpace(n.Reshape(x, [1, 8, 2, 2]), blocksize=2, mode="CRD"),
    "batched gather": lambda n, x: n.GatherND(
        n.Reshape(x, [2, 4, 4]), [[[3], [0]], [[1], [-1]]], batch_dims=1
    ),
    "negative elements": lambda n, x: n.GatherElements(n.Reshape(x, [4, 8]), [[-1, 2], [0, -8]], axis=-1),
    "edge": lambda n, x: n.Pad(x, [2, 0, -1, 3], "", [-1, 2], mode="edge"),
    "wrap": lambda n, x: n.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0], mode="wrap"),
    "slice from before the start": lambda n, x: n.Slice(x, [-9], [-20], [3], [-1]),
    "slice to the end": lambda n, x: n.Slice(x, [9], [-(2**63)], [3], [-2]),
    "uneven split": lambda n, x: n.Split(n.Flatten(x), axis=1, num_outputs=3, outputs=3)[2],
    "kept aspect": lambda n, x: n.Resize(
        x, "", "", [8, 6], axes=[2, 3], keep_aspect_ratio_policy="not_larger"
    ),
}


@pytest.mark.parametrize("name", MOVES)
def test_a_layout_operator_moves_values_as_onnxruntime_does(tmp_path, name):
    net = Net(SHAPE, opset=19)
    require_same_as_onnxruntime(net.save(tmp_path / "net.onnx", MOVES[name](net, net.input)))


@pytest.mark.parametrize(
    ("name", "opset"),
    [*((name, 17) for name in BLOCKS), *((name, 9) for name in [*OLD_BLOCKS, "BatchNormalization"])],
)
def test_an_operator_keeps_its_meaning_in_a_model_that_has_no_graph_form(tmp_path, name, opset):
    rng, net = np.random.default_rng(0), Net(SHAPE, opset=opset)
    block = (BLOCKS | OLD_BLOCKS if opset == 9 else BLOCKS)[name]
    path = net.save(
        tmp_path / "net.onnx", net.Atan(block(net, net.input, lambda *shape: rng.normal(size=shape)))
    )
    assert load(path).run_precisely(ROWS) == pytest.approx(runtime_outputs(path, ROWS), abs=1e-4)


def test_float64_constants_keep_their_digits(tmp_path):
    net = Net([1, 1], np.float64)
    joined = net.Concat(net.input, net.weight([[0.1]], np.float64), axis=1)
    model = load(net.save(tmp_path / "net.onnx", net.Div(joined, net.weight(3.0, np.float64))))
    row = np.array([[0.7]])
    assert model.run(row).tolist() == [[0.7 / 3, 0.1 / 3]]
    assert evaluate(model.graph(), row) == pytest.approx(model.run(row), rel=1e-15, abs=0)


def test_a_bound_covers_the_rounding_from_float64_to_float32(tmp_path):
    net = Net([1, 1], np.float64)
    shifted = net.Cast(net.Max(net.input, net.weight(1e6 + 0.03, np.float64)), to=TensorProto.FLOAT)
    model = load(net.save(tmp_path / "net.onnx", shifted))
    lower, upper = output_bounds(model.graph(), [[0.0]], 0)
    assert lower <= model.run(np.zeros((1, 1))) == 1e6 <= upper


def test_only_a_test_of_the_value_itself_counts_as_a_guard_against_nan(tmp_path):
    net = Net([1, 2])
    guarded = net.Where(net.IsNaN(net.Sqrt(net.input)), 0.0, net.input)
    with pytest.raises(InputError, match=r"can be bounded only|cannot be bounded"):
        load(net.save(tmp_path / "net.onnx", guarded)).graph()


@pytest.mark.parametrize(("operator", "loads"), [("Tanh", True), ("Softmax", False)])
def test_two_opsets_must_agree_on_each_operator_that_is_used(tmp_path, operator, loads):
    net = Net(SHAPE, opset=12)
    proto = net.model(getattr(net, operator)(net.input))
    proto.opset_import.append(helper.make_opsetid("", 9))
    save(proto, path := tmp_path / "net.onnx")
    if loads:
        require_same_as_onnxruntime(path)
    else:
        with pytest.raises(InputError, match=r"two versions of 'ai.onnx', which differ on 'Softmax'"):
            load(path)
