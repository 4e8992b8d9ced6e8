"""What loads, how it runs, and what is refused."""

import hashlib
import pickle
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from reinproof_spec.errors import InputError, Place, ReinproofError, RunError
from reinproof_spec.graph import evaluate
from reinproof_spec.graph.builder import combine
from reinproof_spec.language.spec import Network, NetworkDeclaration, TensorDeclaration
from reinproof_spec.models import batching, load_model, loading, lowering
from testkit.models import Net, load, random_layers, write_cnn, write_random_mlp
from tests.spec.models.oracles import runtime_outputs

INPUTS = np.random.default_rng(0).normal(size=(5, 4))


def written(tmp_path, body, shape=(1, 4), **options):
    net = Net(shape, **options)
    return net.save(tmp_path / "net.onnx", body(net, net.input))


@pytest.mark.parametrize("shape", [(4,), (1, 4), ("batch", 4), (None, 2, 2), (2, 2)])
def test_a_mean_over_everything_never_mixes_the_rows(tmp_path, shape):
    model = load(written(tmp_path, lambda n, x: n.Sub(x, n.ReduceMean(x)), shape))
    assert model.batched and model.input_size == 4
    assert model.run(INPUTS) == pytest.approx(INPUTS - INPUTS.mean(axis=1, keepdims=True), abs=1e-6)


def test_a_large_batch_runs_in_parts_and_an_empty_one_is_empty(tmp_path):
    model = load(write_random_mlp(tmp_path / "net.onnx", [4, 4096, 2]))
    inputs = np.random.default_rng(0).normal(size=(2 * model.rows_per_call + 1, 4))
    assert model.run(inputs) == pytest.approx(evaluate(model.graph(), inputs), abs=1e-4)
    assert model.run(inputs[:0]).shape == model.run_precisely(inputs[:0]).shape == (0, 2)


def attention(n, x):
    tokens = n.Gelu(n.MatMul(n.Reshape(x, [1, 2, 2]), [[1.0, 2.0], [-1.0, 0.5]]))
    return n.MatMul(n.Softmax(n.MatMul(tokens, n.Transpose(tokens, perm=[0, 2, 1]))), tokens)


def branch(n, x):
    def arm(operator):
        result = helper.make_tensor_value_info(operator, TensorProto.FLOAT, [1, 4])
        return helper.make_graph([helper.make_node(operator, [captured], [operator])], operator, [], [result])

    captured = n.Tanh(x)
    return n.If(n.Greater(n.ReduceSum(x), 0.0), then_branch=arm("Abs"), else_branch=arm("Neg"))


def count_positive(n, x):
    return n.Mul(x, n.Cast(n.Size(n.NonZero(n.Relu(x))), to=1))


@pytest.mark.parametrize(
    ("body", "is_batched", "node"),
    [
        (attention, True, r"'matmul4' \(MatMul\)"),
        (lambda n, x: n.CumSum(x, 1), False, r"'cumsum0' \(CumSum\)"),
        (branch, False, r"'if3' \(If\)"),
        (count_positive, False, r"'nonzero1' \(NonZero\)"),
    ],
)
def test_any_deterministic_operator_runs_as_a_black_box(tmp_path, body, is_batched, node):
    path = written(tmp_path, body, opset=20)
    model, expected = load(path), pytest.approx(runtime_outputs(path, INPUTS), abs=1e-5)
    assert model.run(INPUTS) == expected and model.run_precisely(INPUTS) == expected
    assert bool(model.batched) == is_batched
    with pytest.raises(InputError, match=f"net.onnx: node {node} can.* be bounded.*certify-reward"):
        model.graph()


@pytest.mark.parametrize("last", ["Identity", "Floor"])
def test_the_precise_run_keeps_what_float32_loses(tmp_path, last):
    model = load(written(tmp_path, lambda n, x: getattr(n, last)(n.Sub(n.Add(x, 2.0**30), 2.0**30)), (1, 1)))
    assert (model.run(np.array([[3.0]])), model.run_precisely(np.array([[3.0]]))) == (0, 3)


def test_an_integer_input_is_rounded_and_then_saturated(tmp_path):
    model = load(written(tmp_path, lambda n, x: n.Cast(x, to=1), dtype=np.uint8))
    for inputs in (np.array([[-7, 0.6, 254.4, 1e30]]), np.array([[-7, 1, 254, 256]])):
        assert model.run(inputs).tolist() == model.run_precisely(inputs).tolist() == [[0, 1, 254, 255]]
        assert model.run_as_exported(inputs[0]).tolist() == [0, 1, 254, 255]


@pytest.mark.parametrize("argmax", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39, 3e38])
def test_a_value_that_is_not_finite_is_an_error(tmp_path, argmax, value):
    model = load(written(tmp_path, lambda n, x: (n.ArgMax if argmax else n.Relu)(n.Add(x, x)), (4,)))
    for run in (model.run, model.run_as_exported):
        with pytest.raises(RunError, match="NaN or infinite"):
            run(np.array([[value, 0, 0, 0]]))


def test_a_failure_while_running_names_the_file(tmp_path):
    model = load(written(tmp_path, lambda n, x: n.Gather(np.eye(3), x), (1,), dtype=np.int64))
    assert model.batched and model.run(np.array([[2], [0]])).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(RunError, match=r"net.onnx: onnxruntime cannot run"):
        model.run(np.array([[3]]))


def test_the_chosen_output_is_pruned_of_the_others(tmp_path):
    net = Net([1, 4])
    net.inputs.append(helper.make_tensor_value_info("goal", TensorProto.FLOAT, [1, 4]))
    scores = net.Neg(net.input)
    sampled = net.Add(net.RandomNormalLike(scores), "goal")
    logits = net.Sub(scores, net.ReduceLogSumExp(scores, axes=[1]))
    action = net.Cast(net.Reshape(net.ArgMax(net.Softmax(logits), axis=1), [1]), to=TensorProto.INT32)
    path = net.save(tmp_path / "net.onnx", sampled, action)
    model = load(path, action)
    assert model.ends_in_argmax and model.output_size == 4 and len(model.graph().nodes) == 2
    assert model.run(INPUTS) == pytest.approx(-INPUTS)
    assert model.run_as_exported(INPUTS[0]) == INPUTS[0].argmin()
    with pytest.raises(InputError, match="draws random numbers"):
        load(path)
    with pytest.raises(InputError, match=f"no output 'value'. The outputs are '{sampled}', '{action}'"):
        load(path, "value")


def test_weights_listed_as_inputs_and_nodes_out_of_order(tmp_path):
    proto = onnx.load(path := write_random_mlp(tmp_path / "net.onnx", [4, 8, 2]))
    expected = load(path).run(INPUTS)
    listed = [helper.make_tensor_value_info(it.name, it.data_type, it.dims) for it in proto.graph.initializer]
    graph = proto.graph
    graph = helper.make_graph(
        graph.node[::-1], "old", [*listed, *graph.input], graph.output, graph.initializer
    )
    onnx.save(helper.make_model(graph, ir_version=3, opset_imports=[helper.make_opsetid("", 8)]), path)
    assert evaluate(load(path).graph(), INPUTS) == pytest.approx(expected, abs=1e-6)


def test_a_models_own_functions_are_written_out(tmp_path):
    body = [helper.make_node("Add", ["x", "x"], ["y"])]
    proto = Net([1, 4]).model()
    proto.opset_import.append(helper.make_opsetid("mine", 1))
    proto.functions.append(helper.make_function("mine", "Twice", ["x"], ["y"], body, proto.opset_import[:1]))
    proto.graph.node.append(helper.make_node("Twice", ["input"], ["twice"], domain="mine"))
    proto.graph.output.append(helper.make_tensor_value_info("twice", TensorProto.FLOAT, [1, 4]))
    onnx.save(proto, tmp_path / "net.onnx")
    assert evaluate(load(tmp_path / "net.onnx").graph(), INPUTS) == pytest.approx(2 * INPUTS)


def test_graphs_are_short(tmp_path):
    def unfused(n, x):
        x = n.Div(n.Sub(n.Flatten(x), [1.0, 2.0, 3.0, 4.0]), 3.0)
        for at, (weight, bias) in enumerate(random_layers([4, 8, 8, 2])):
            x = n.Add(n.MatMul(n.Relu(x) if at else x, weight.T), bias)
        return x

    assert len(load(written(tmp_path, unfused, (1, 1, 1, 4))).graph().nodes) == 6
    assert len(load(write_cnn(tmp_path / "cnn.onnx", dtype=np.uint8)).graph().nodes) == 6


def test_a_pickled_model_needs_neither_its_file_nor_onnx(tmp_path):
    model = load(path := write_random_mlp(tmp_path / "net.onnx", [4, 8, 2]))
    model.graph()
    path.unlink()
    script = "import pickle,sys; print(pickle.load(sys.stdin.buffer).run([[1,2,3,4]]), 'onnx' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(model), capture_output=True)
    assert done.stdout.decode().strip() == f"{model.run([[1, 2, 3, 4]])} False"
    assert np.array_equal(
        pickle.loads(pickle.dumps(model)).run_precisely(INPUTS), model.run_precisely(INPUTS)
    )


def test_a_faulty_translation_is_caught_by_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.setitem(lowering.RULES, "Tanh", lambda o: combine([(o.x, 1.0)], roundings=1))
    with pytest.raises(InputError, match="computes unlike the ONNX standard"):
        load(write_random_mlp(tmp_path / "net.onnx", [4, 8, 2], "Tanh")).graph()


def test_a_faulty_batching_rule_falls_back_to_single_rows(tmp_path, monkeypatch):
    monkeypatch.setitem(batching._RULES, "Softmax", batching._RULES["Relu"])
    model = load(path := written(tmp_path, lambda n, x: n.Softmax(x, axis=0), (4,)))
    assert not model.batched and np.array_equal(model.run(INPUTS), runtime_outputs(path, INPUTS))


def training_batch_norm(n, x):
    return n.BatchNormalization(x, *np.ones((4, 4)), training_mode=1, outputs=3)[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda n, x: n.Add(x, n.RandomUniform(shape=[4])), r"'randomuniform0' .* draws random numbers"),
        (lambda n, x: n.Cast(n.Multinomial(n.Softmax(x)), to=1), r"'multinomial1' .* draws random numbers"),
        (lambda n, x: n.Dropout(x, 0.5, True), r"'dropout0' .* training mode. Call eval"),
        (lambda n, x: n.Mul(x, n.Dropout(np.ones(4), 0.5, True)), r"'dropout0' .* training mode"),
        (lambda n, x: n.Cast(n.Dropout(x, outputs=2)[1], to=1), r"'dropout0' .* has its mask used"),
        (training_batch_norm, r"'batchnormalization0' .* training mode"),
        (lambda n, x: n.Cast(n.Cast(x, to=TensorProto.FLOAT16), to=1), r"'cast0' .* computes in float16"),
        (lambda n, x: n.Tanh(n.Cast(x, to=TensorProto.FLOAT16)), r"'cast0' .* computes in float16"),
        (lambda n, x: n.Add(x, [0, np.nan, 0, 0]), r"'add0' .* NaN or infinite values in 'weight0'"),
        (lambda n, x: n.MatMul(x, np.full((4, 2), np.inf)), r"'matmul0' .* NaN or infinite"),
        (lambda n, x: n.Mul(x, n.Log(-1.0)), r"'mul1' .* NaN or infinite"),
        (lambda n, x: n.LeakyRelu(x, alpha=np.nan), r"'leakyrelu0' .* NaN or infinite values in 'alpha'"),
        (lambda n, x: n.Clip(x, np.nan), r"'clip0' .* NaN"),
        (lambda n, x: n.ArgMin(x, axis=1), r"'argmin0' .* not the ArgMax"),
        (lambda n, x: n.ArgMax(x, axis=0), r"'argmax0' .* not the ArgMax"),
        (lambda n, x: n.ArgMax(x, axis=1, select_last_index=1), r"'argmax0' .* breaks ties"),
        (lambda n, x: n.Cast(n.Shape(x), to=1), "ignores the input"),
        (lambda n, x: n.Slice(x, [0], [0]), "output has 0 numbers"),
        (lambda n, x: n.Reshape(x, [3]), "onnxruntime cannot"),
    ],
)
def test_what_is_no_modelled_function_of_the_observation_is_refused(tmp_path, body, message):
    with pytest.raises(InputError, match=f"net.onnx: .*{message}"):
        load(written(tmp_path, body))


def test_a_float16_input_is_refused(tmp_path):
    with pytest.raises(InputError, match="Export it as float32"):
        load(written(tmp_path, lambda n, x: n.Cast(x, to=1), dtype=np.float16))


def test_a_custom_domain_is_refused(tmp_path):
    proto = onnx.load(path := written(tmp_path, lambda n, x: n.Relu(x)))
    proto.graph.node[0].domain = "com.example"
    onnx.save(proto, path)
    with pytest.raises(InputError, match=r"'relu0' \(Relu\) is from the custom domain 'com.example'"):
        load(path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda n, x: n.Mul(x, n.Erf(x)), "'erf0' .* part of a Gelu"),
        (lambda n, x: n.Where(n.Less(x, 0.0), -np.inf, x), "'where1' .* Mask with -1e9"),
        (lambda n, x: n.Div(x, [1.0, 0.0, 1.0, 1.0]), "'div0' .* divides by zero"),
        (lambda n, x: n.Sqrt(n.Abs(x)), "'sqrt1' .* only as a divisor"),
        (
            lambda n, x: n.Conv(n.Reshape(x, [1, 1, 4]), [[[1.0]]], strides=[4], auto_pad="SAME_UPPER"),
            "'conv1' .* negative auto_pad",
        ),
        (lambda n, x: n.Softmax(n.Tile(x, [1, 1000])), "'softmax1' .* too wide"),
        (lambda n, x: n.Pow(x, 1.5), "'pow0' .* exponent"),
        (lambda n, x: n.MatMul(x, n.Transpose(x)), "'matmul1' .* exactly one of its matrices"),
        (lambda n, x: n.Cast(n.Cast(x, to=TensorProto.INT32), to=1), "'cast0' .* rounds to int32"),
        (lambda n, x: n.Clip(x, n.ReduceMin(x, keepdims=0)), "'clip1' .* takes its min from the observation"),
        (lambda n, x: n.LogSoftmax(x), "'logsoftmax0' .* Export the scores that it reads"),
        (lambda n, x: n.Tanh(n.Pad(x, [0, 1, 0, 0], -np.inf)), "'pad0' .* adds infinite values"),
        (lambda n, x: n.Mul(n.Mul(x, 1e20), 1e20), "product overflows"),
    ],
)
def test_what_cannot_be_bounded_is_named(tmp_path, body, message):
    model = load(written(tmp_path, body))
    with pytest.raises(InputError, match=f"net.onnx: .*{message}"):
        model.graph()


def declared(x=("Real", (1, 4)), y=("float32", (1, 2))):
    tensors = TensorDeclaration("X", *x, place=Place("a.rlspec", 3, 5)), TensorDeclaration("Y", *y)
    return Network("q", "", declaration=NetworkDeclaration("q", *tensors), place=Place("a.rlspec", 9, 1))


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (declared(x=("Real", (2, 2))), r"a.rlspec:3:5: .*input has shape \[1, 4\], not \[2, 2\]"),
        (declared(x=("uint8", (1, 4))), "input has type float32, not uint8"),
        (declared(x=("Real", (4,), "obs")), "input is named 'input', not 'obs'"),
        (declared(y=("Real", (1, 3))), r"a.rlspec:9:1: .*output has shape \[1, 2\]"),
    ],
)
def test_a_declaration_is_checked_against_the_file(tmp_path, network, message):
    path = write_random_mlp(tmp_path / "net.onnx", [4, 2])
    assert load_model(declared(), path).output_size == 2
    with pytest.raises(InputError, match=message):
        load_model(network, path)


def test_an_open_shape_needs_a_declaration(tmp_path):
    path = written(tmp_path, lambda n, x: n.Relu(x), ("batch", "width"))
    assert load_model(declared(y=("Real", (4,))), path).input_shape == (1, 4)
    with pytest.raises(InputError, match="left open"):
        load(path)


def with_external_weights(folder, location):
    """The weights are really in folder/weights.bin, and the model says that they are at `location`."""
    folder.mkdir()
    proto = onnx.load(path := write_random_mlp(folder / "net.onnx", [4, 8, 2]))
    onnx.save(proto, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(proto.SerializeToString())
    return path


def test_external_weights_are_hashed_and_read_once(tmp_path):
    model = load(with_external_weights(tmp_path / "módels", "./weights.bin"))
    paths = [tmp_path / "módels" / name for name in ("net.onnx", "weights.bin")]
    assert list(model.files) == [(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in paths]
    paths[1].write_bytes(b"cut")
    expected = runtime_outputs(write_random_mlp(tmp_path / "inline.onnx", [4, 8, 2]), INPUTS)
    assert evaluate(model.graph(), INPUTS) == pytest.approx(expected, abs=1e-6)
    with pytest.raises(InputError, match="too short"):
        load(paths[0])
    paths[1].unlink()
    with pytest.raises(InputError, match=r"weights file 'weights.bin', which belongs beside it"):
        load(paths[0])


@pytest.mark.parametrize(
    "location",
    ["../weights.bin", "{}/weights.bin", "link", "up/weights.bin", "..\\weights.bin", "C:w", "", "a\0"],
)
def test_external_weights_come_only_from_the_models_folder(tmp_path, location):
    path = with_external_weights(tmp_path / "models", location.format(tmp_path))
    (path.parent / "weights.bin").rename(tmp_path / "weights.bin")
    (path.parent / "link").symlink_to(tmp_path / "weights.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(InputError, match="outside the model's folder"):
        load(path)


def test_external_data_inside_a_node_is_held_to_the_folder_too(tmp_path):
    tensor = TensorProto(dims=[4], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="../weights.bin")
    with pytest.raises(InputError, match="outside the model's folder"):
        load(written(tmp_path, lambda n, x: n.Add(x, n.Constant(value=tensor))))


@pytest.mark.parametrize(
    ("opset", "ir_version", "advice"), [(99, 9, "opset_version"), (17, 99, "ir_version =")]
)
def test_a_model_too_new_for_onnxruntime_is_told_what_to_change(tmp_path, opset, ir_version, advice):
    model = onnx.load(write_random_mlp(tmp_path / "net.onnx", [4, 2]))
    model.opset_import[0].version, model.ir_version = opset, ir_version
    onnx.save(model, tmp_path / "net.onnx")
    with pytest.raises(InputError, match=advice):
        load(tmp_path / "net.onnx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an ONNX model"),
        (b"PK\x03\x04 a checkpoint", "`reinproof init`.*torch.onnx.export"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x1f\x8b\x08", "gunzip"),
    ],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, content, message):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "net.onnx")


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load(tmp_path / "absent.onnx")
    with pytest.raises(InputError, match="not a regular file"):
        load(tmp_path)


@settings(max_examples=150)
@given(position=st.integers(0, 10**6), byte=st.integers(0, 255))
def test_a_damaged_file_loads_faithfully_or_is_refused(tmp_path_factory, position, byte):
    path = write_cnn(tmp_path_factory.getbasetemp() / "damaged.onnx", (1, 2, 2), 2, channels=(1,))
    content = bytearray(path.read_bytes())
    content[position % len(content)] = byte
    path.write_bytes(content)
    try:
        with patch.object(loading, "try_within_limits"):  # a process for each would take minutes
            model = load(path)
        inputs = np.ones((2, model.input_size))
        found, expected = evaluate(model.graph(), inputs), model.run(inputs)
    except ReinproofError as error:
        assert "damaged.onnx" in str(error)
    else:
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(
    ("layer", "message", "way_out"),
    [
        (lambda: torch.nn.Dropout(0.5), r"Call eval\(\)", "eval"),
        (lambda: torch.nn.Linear(4, 4).half().eval(), "Export it as float32", "float"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_refused_module_loads_once_its_advice_is_followed(tmp_path, layer, message, way_out):
    def export(module):
        example = torch.ones(1, 4, dtype=next(module.parameters(), torch.ones(1)).dtype)
        mode = torch.onnx.TrainingMode.PRESERVE
        torch.onnx.export(module, (example,), tmp_path / "net.onnx", dynamo=False, training=mode)
        return load(tmp_path / "net.onnx")

    module = torch.nn.Sequential(layer(), torch.nn.Tanh())
    with pytest.raises(InputError, match=message):
        export(module)
    expected = getattr(module, way_out)()(torch.tensor(INPUTS).float()).detach().numpy()
    assert export(module).run(INPUTS) == pytest.approx(expected, abs=1e-6)
