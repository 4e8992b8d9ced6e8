"""Files that mean two things, or ask for too much."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from reinproof_spec.errors import InputError
from reinproof_spec.graph import evaluate
from reinproof_spec.models import first_run, loading
from testkit.models import Net, load, write_cnn, write_random_mlp

OPSET = [helper.make_opsetid("", 17)]


def gated(shape=(1, 2), **options):
    """A unit that no probe turns on, so that comparing whole models shows nothing behind it."""
    net = Net(shape, **options)
    return net, net.Relu(net.Sub(net.input, 1000.0))


def sparse_twin():
    net, x = gated()
    model = net.model(net.Mul(x, weight := net.weight([1.0, 1.0])))
    values, places = numpy_helper.from_array(np.float32([-5]), weight), numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2]))
    return model


def two_opsets():
    net, x = gated((1, 2, 2), opset=11)
    model = net.model(net.Sub(net.Softmax(x, axis=1), net.Softmax(net.Mul(x, 0.0), axis=1)))
    model.opset_import.append(helper.make_opsetid("ai.onnx", 13))
    return model


def shadowed_operator():
    net, x = gated()
    model = net.model(net.Neg(x))
    body = [helper.make_node("Identity", ["a"], ["b"])]
    model.functions.append(helper.make_function("", "Neg", ["a"], ["b"], body, OPSET))
    return model


def leaky_function(**given):
    net, x = gated()
    model = net.model(net.LeakyRelu(net.Neg(x), **given))
    model.graph.node[-1].domain = "mine"
    model.opset_import.append(helper.make_opsetid("mine", 1))
    body = helper.make_node("LeakyRelu", ["a"], ["b"])
    body.attribute.add(name="alpha", ref_attr_name="alpha", type=onnx.AttributeProto.FLOAT)
    default = [helper.make_attribute("alpha", 0.5)]
    model.functions.append(
        helper.make_function("mine", "LeakyRelu", ["a"], ["b"], [body], OPSET, None, default)
    )
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (sparse_twin, "gives the tensor 'weight1' two values"),
        (two_opsets, "two versions of 'ai.onnx', which differ on 'Sub'"),
        (shadowed_operator, "its own 'Neg'"),
        (leaky_function, "'alpha' of its function 'LeakyRelu' to a default"),
    ],
)
def test_a_file_with_two_meanings_is_refused(tmp_path, make, message):
    onnx.save(make(), tmp_path / "net.onnx")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "net.onnx")


def test_harmless_repeats_and_a_given_attribute_load(tmp_path):
    proto = leaky_function(alpha=0.25)
    proto.opset_import.extend(OPSET)
    proto.graph.initializer.append(proto.graph.initializer[0])
    onnx.save(proto, tmp_path / "net.onnx")
    model, point = load(tmp_path / "net.onnx"), np.array([2000.0, 3000.0])
    assert evaluate(model.graph(), point[None])[0].tolist() == model.run_as_exported(point).tolist()


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_windows_behind_a_dead_unit_are_still_compared(tmp_path, operator):
    net, x = gated((1, 1, 7, 8), opset=19)
    pool = getattr(net, operator)(
        x, kernel_shape=[3, 3], strides=[3, 3], dilations=[2, 2], auto_pad="SAME_UPPER"
    )
    with pytest.raises(InputError, match="computes unlike the ONNX standard"):
        load(net.save(tmp_path / "net.onnx", pool)).graph()


@pytest.mark.parametrize(
    "bloat",
    [
        lambda n, x: n.Pad(x, [0, 0, 0, 2**30]),
        lambda n, x: n.Add(n.Expand(x, [2**14, 1, 1]), n.Expand(x, [2**14, 4])),
        lambda n, x: n.ConstantOfShape(n.Mul(n.Shape(x), 2**14)),
    ],
)
@pytest.mark.parametrize("is_read", [True, False])
def test_a_model_that_would_fill_the_memory_is_refused(tmp_path, bloat, is_read):
    net = Net([1, 4])
    total = net.ReduceSum(bloat(net, net.input))
    outputs = [net.Add(net.input, total)] if is_read else [net.Relu(net.input), total]
    with pytest.raises(InputError, match=r"net.onnx: .* exceeds the limit of 2.0 GiB"):
        load(net.save(tmp_path / "net.onnx", *outputs))


def test_an_endless_loop_is_refused(tmp_path, monkeypatch):
    def value(name, kind, shape=()):
        return helper.make_tensor_value_info(name, kind, shape)

    monkeypatch.setattr(first_run, "MAX_MODEL_SECONDS", 0)
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["again"]), helper.make_node("Neg", ["a"], ["b"])],
        "body",
        [
            value("turn", TensorProto.INT64),
            value("go", TensorProto.BOOL),
            value("a", TensorProto.FLOAT, [1, 4]),
        ],
        [value("again", TensorProto.BOOL), value("b", TensorProto.FLOAT, [1, 4])],
    )
    net = Net([1, 4])
    with pytest.raises(InputError, match="exceeds the limit of 0 CPU seconds"):
        load(net.save(tmp_path / "net.onnx", net.Loop(2**62, True, net.input, body=body)))


def test_ordinary_models_need_no_second_process(tmp_path, monkeypatch):
    monkeypatch.delattr(loading, "try_within_limits")
    assert load(write_random_mlp(tmp_path / "mlp.onnx", [4, 256, 256, 2], argmax=True)).output_size == 2
    assert load(write_cnn(tmp_path / "cnn.onnx", (4, 84, 84), dtype=np.uint8)).output_size == 3
