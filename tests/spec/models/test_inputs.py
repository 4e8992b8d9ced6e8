"""Models with several inputs, several outputs or several heads."""

import pickle

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Discrete
from onnx import TensorProto

from reinproof_spec.errors import InputError
from reinproof_spec.graph import evaluate
from reinproof_spec.language import parse_spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import load_problem
from testkit.models import REWARD, Net, load, load_with
from testkit.projects import query
from tests.spec.models.oracles import output_bounds

RNG = np.random.default_rng(0)


def by_hand(path, **feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds)


@pytest.fixture
def gated(tmp_path):
    """mask * (input + level), where the mask is Boolean and the level is a byte."""
    net = Net([1, 3])
    level = net.Cast(net.another_input("level", [1], np.uint8), to=TensorProto.FLOAT)
    mask = net.Cast(net.another_input("mask", [1, 3], bool), to=TensorProto.FLOAT)
    net.another_input("ignored", [2])
    return net.save(tmp_path / "net.onnx", net.Mul(mask, net.Add(net.input, level)))


def test_a_row_holds_the_inputs_in_the_files_order_and_each_has_its_own_type(gated):
    model = pickle.loads(pickle.dumps(load_with(gated, '(input "mask" (state S)) (input "level" (key "k"))')))
    assert [(it.name, it.shape, it.dtype, it.kind) for it in model.inputs] == [
        ("input", (1, 3), np.float32, None),
        ("level", (1,), np.uint8, "key"),
        ("mask", (1, 3), bool, "state"),
    ]
    rows = np.array([[0.5, 1, 2, 3.4, 1, 0, 1], [0.5, 1, 2, 300, 0, 1, 1]])
    expected = [[3.5, 0, 5], [0, 256, 257]]
    assert model.batched and model.run(rows).tolist() == expected
    assert model.run_precisely(rows) == pytest.approx(np.array(expected))
    assert [model.run_as_exported(row).tolist() for row in rows] == expected
    lower, upper = output_bounds(model.graph(), rows, 0)
    assert ((lower <= expected) & (expected <= upper)).all() and (upper - lower).max() < 1.5


def test_constants_are_folded_in(gated):
    model = load_with(gated, '(input "mask" (constant [1, 0, 1])) (input "level" (constant 2))')
    assert model.input_shape == (1, 3) and model.input_dtype == np.float32
    row = np.array([[1.0, 2, 3]])
    for result in (
        model.run(row),
        model.run_precisely(row),
        model.run_as_exported(row),
        evaluate(model.graph(), row),
    ):
        assert result.ravel().tolist() == [3, 0, 5]


@pytest.mark.parametrize(
    ("clauses", "message"),
    [
        ('(input "masc" (constant 1))', "no input 'masc'. The inputs are 'input', 'level'"),
        ('(input "mask" (constant [1, 0]))', "takes 3 numbers, but its constant has 2"),
        ('(input "mask" (constant 2))', "is bool, and cannot hold"),
        ('(input "level" (constant 0.5))', "is uint8, and cannot hold"),
        ('(input "input" (constant 1e39))', "is float32, and cannot hold"),
        ('(input "mask" (constant 1)) (input "mask" (constant 0))', "two sources"),
        ('(input "mask" 1)', r'\(key "KEY"\)'),
        ('(input "mask" (memory "next"))', "no output 'next'"),
        (
            '(output "mul3") (input "mask" (constant 1)) (input "level" (memory "mul3"))',
            "cannot be the next state",
        ),
    ],
)
def test_an_input_is_never_guessed(gated, clauses, message):
    with pytest.raises(InputError, match=message):
        load_with(gated, clauses)


def test_a_needed_input_with_no_source_is_an_error_that_shows_the_forms(gated):
    with pytest.raises(InputError, match=r'\(input "mask" SOURCE\).* \(constant V\)'):
        load(gated)
    stage = '(network q "net.onnx" (input "level" (constant 0)))'
    spec = parse_spec(REWARD.replace("STAGES", stage), gated.with_suffix(".rlspec"))
    for shape in [(3,), (6,)]:  # that of one input, and that of both together
        with pytest.raises(InputError, match=r"only one can take .* \(state NAME\)"):
            fit_policy(spec.policy, load_problem(spec).models, shape, Discrete(3))


def test_a_state_must_be_declared(gated):
    stage = '(network q "net.onnx" (input "level" (constant 0)) (input "mask" (state M)))'
    with pytest.raises(InputError, match="no state named M"):
        load_problem(parse_spec(REWARD.replace("STAGES", stage), gated.with_suffix(".rlspec")))


def test_several_heads_give_their_scores_in_order(tmp_path):
    net = Net([1, 5])
    first, second = net.Split(net.input, [3, 2], axis=1, outputs=2)
    choices = net.ArgMax(second, axis=1), net.ArgMax(net.Softmax(first), axis=1)
    model = load(net.save(tmp_path / "net.onnx", net.Concat(*choices, axis=1)))
    row = np.array([[1.0, 2, 3, 5, 4]])
    assert model.head_sizes == (2, 3) and model.run_as_exported(row).tolist() == [0, 2]
    assert model.batched and model.run(row).tolist() == model.run_precisely(row).tolist() == [[5, 4, 1, 2, 3]]


def test_an_index_into_a_table_runs(tmp_path):
    table, net = RNG.normal(size=(6, 3)).astype(np.float32), Net([1], np.int64)
    model, states = (
        load(net.save(tmp_path / "net.onnx", net.Gather(table, net.input))),
        np.arange(6.0)[:, None],
    )
    assert (
        model.batched and (model.run(states) == table).all() and (model.run_precisely(states) == table).all()
    )


def versioned(path, *widths):
    """A constant first output, then one of each width."""
    net = Net(["batch", 2])
    sums = [net.MatMul(net.input, np.full((2, width), 1.0 + at)) for at, width in enumerate(widths)]
    return net.save(path, net.Identity([3.0]), *sums)


def test_a_constant_is_never_the_default_output(tmp_path):
    assert load(versioned(tmp_path / "net.onnx", 1)).run(np.ones((1, 2))).tolist() == [[2]]


def test_several_outputs_that_fit_are_listed_and_the_way_out_works(tmp_path):
    path = versioned(tmp_path / "net.onnx", 1, 1)
    with pytest.raises(
        InputError, match=r"""'matmul0', 'matmul1' all fit. Pick one with \(output "NAME"\)"""
    ):
        load(path)
    assert load(path, "matmul1").run(np.ones((1, 2))).tolist() == [[4]]


def queried(text, path):
    [model] = load_problem(parse_spec(text, path.with_suffix(".vnnlib")), {"": path}).models.values()
    return model.run(np.ones((1, 2))).tolist()


def test_a_query_takes_the_output_of_its_size_or_of_its_name(tmp_path):
    assert queried(query(3), versioned(tmp_path / "sizes.onnx", 4, 1)) == [[4]]
    with pytest.raises(InputError, match=r"all fit. Pick one with VNN-LIB 2.0's \(declare-output"):
        queried(query(3), path := versioned(tmp_path / "alike.onnx", 1, 1))
    named = """(vnnlib-version <2.0>)
    (declare-network n (declare-input X float32 [1, 2] "input") (declare-output Y float32 [1, 1] "matmul1"))
    (assert (<= 0.0 X[0, 0])) (assert (<= X[0, 0] 1.0)) (assert (<= 0.0 X[0, 1])) (assert (<= X[0, 1] 1.0))
    (assert (>= Y[0, 0] 9.0))"""
    assert queried(named, path) == [[4]]


def test_a_real_multidiscrete_export_exposes_its_heads(real_data):
    model = load(path := real_data / "exports" / "ppo_multidiscrete_doc.legacy.onnx")
    rows = RNG.normal(size=(20, 4)).astype(np.float32)
    assert model.head_sizes == (3, 2)
    for scores in (model.run(rows), evaluate(model.graph(), rows)):
        actions = np.stack([scores[:, :3].argmax(axis=1), scores[:, 3:].argmax(axis=1)], axis=1)
        assert actions.tolist() == [by_hand(path, input=row[None])[0][0].tolist() for row in rows]


def test_a_real_export_with_an_input_for_each_key_runs(real_data):
    path = real_data / "exports" / "ppo_multiinput_doc.legacy.onnx"
    model = load_with(path, '(input "in1" (key "pos")) (input "in0" (key "goal"))')
    rows = RNG.normal(size=(20, 6)).astype(np.float32)
    expected = [by_hand(path, in0=row[None, :2], in1=row[None, 2:])[0].item() for row in rows]
    assert (
        model.run(rows).argmax(axis=1).tolist()
        == evaluate(model.graph(), rows).argmax(axis=1).tolist()
        == expected
    )
