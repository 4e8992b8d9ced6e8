import csv

import numpy as np
import pytest

import reinproof
from reinproof_verify.certificate import read_certificate
from testkit import models as build
from testkit.marabou import solve_with_marabou
from tests.checker.network.queries import check_and_verify, write_query

VERDICTS = {"unsat": "certified", "sat": "violated"}
IDENTITY = [(np.eye(1), np.zeros(1))]


def threshold(model, box, outputs, key, folder):
    """Bisect on our own verdicts for the least value of the first output."""
    low, high = -8.0, 8.0
    while high - low > 0.004:
        middle = (low + high) / 2
        query = write_query(folder / "q.vnnlib", box, outputs, f"(assert (<= Y_0 {middle:.6f}))")
        verdict = check_and_verify(query, model, key).verdict
        low, high = {"certified": (middle, high), "violated": (low, middle)}[verdict]
    return low, high


def test_marabou_agrees_on_both_sides_of_the_minimum(tmp_path, key):
    model, box = build.write_random_mlp(tmp_path / "m.onnx", [4, 10, 10, 2]), [(-1, 1)] * 4
    for limit, expected in zip(threshold(model, box, 2, key, tmp_path), VERDICTS, strict=True):
        query = write_query(tmp_path / "q.vnnlib", box, 2, f"(assert (<= Y_0 {limit:.6f}))")
        assert solve_with_marabou(model, query) == expected


@pytest.mark.parametrize("activation", ["Tanh", "Sigmoid"])
def test_smooth_networks_meet_onnxruntime_on_a_grid(tmp_path, key, activation):
    model = build.write_random_mlp(tmp_path / "m.onnx", [2, 12, 12, 1], activation)
    grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 201)] * 2), -1).reshape(-1, 2)
    least = build.load(model).run(grid).min()
    for limit, verdict in ((least - 0.002, "certified"), (least + 0.0001, "violated")):
        query = write_query(tmp_path / "q.vnnlib", [(-3, 3)] * 2, 1, f"(assert (<= Y_0 {limit:.6f}))")
        assert check_and_verify(query, model, key).verdict == verdict


@pytest.mark.parametrize(("side", "radius"), [(8, 0.4), (18, 0.1)])  # with cuts, and without
def test_a_convolutional_network_is_split_until_it_meets_the_attack(tmp_path, key, side, radius):
    model = build.write_cnn(tmp_path / "m.onnx", (1, side, side), 2, channels=(2, 2))
    box = [(round(x - radius, 4), round(x + radius, 4)) for x in np.random.default_rng(0).random(side * side)]
    low, _ = threshold(model, box, 2, key, tmp_path)
    query = write_query(tmp_path / "q.vnnlib", box, 2, f"(assert (<= Y_0 {low:.6f}))")
    evidence = read_certificate(check_and_verify(query, model, key).certificate).evidence
    assert evidence["proof.pieces"].sum() >= 1


@pytest.mark.parametrize(
    ("box", "condition", "verdict"),
    [
        ((0, 1), "(assert (<= Y_0 0))", "violated"),
        ((0, 1), "(assert (< Y_0 0))", "unknown"),  # true of the reals, but within the rounding allowance
        ((0, 1), "(assert (<= Y_0 -0.001))", "certified"),
        ((0, 1), "", "violated"),
        ((0, 1), "(assert (or (<= Y_0 -1) (>= Y_0 0.9))) (assert (<= Y_0 0.8))", "certified"),
        ((0, 1), "(assert (or (<= Y_0 -1) (>= Y_0 0.7))) (assert (<= Y_0 0.8))", "violated"),
        ((0.1, 0.1), "(assert (>= Y_0 0.05))", "violated"),
        # float32(0.3) meets the condition, but lies just outside the box.
        ((0, 0.3), "(assert (>= Y_0 0.30000001))", "unknown"),
    ],
)
def test_the_edges_of_a_box(tmp_path, key, box, condition, verdict):
    model = build.write_mlp(tmp_path / "m.onnx", IDENTITY)
    query = write_query(tmp_path / "q.vnnlib", [box], 1, condition)
    assert check_and_verify(query, model, key).verdict == verdict


def typed_query(path, kind, *assertions):
    declaration = f"(declare-network f (declare-input X {kind} [1, 1]) (declare-output Y {kind} [1, 1]))"
    asserted = "".join(f"(assert {it})" for it in assertions).replace("X", "X[0, 0]").replace("Y", "Y[0, 0]")
    path.write_text(f"(vnnlib-version <2.0>) {declaration} {asserted}")
    return path


@pytest.mark.parametrize(
    ("kind", "assertions", "verdict"),
    [
        # float32(0.7) is less than 0.7, and float32(0.1) is more than 0.1.
        ("float32", ["(== X 0.7)", "(>= Y 0.7)"], "violated"),
        ("float32", ["(>= X 0)", "(<= X 0.7)", "(>= Y (+ 0.5 0.2))"], "violated"),
        ("Real", ["(== X 0.7)", "(< Y 0.7)"], "unknown"),
        ("float32", ["(== X 0.1)", "(> Y 0.1)"], "unknown"),
        ("Real", ["(== X 0.1)", "(> Y 0.1)"], "unknown"),
        ("Real", ["(== X 0.1)", "(> Y 0.0999)"], "violated"),
        ("Real", ["(== X 0.1)"], "violated"),
    ],
)
def test_a_constant_has_its_variables_type(tmp_path, key, kind, assertions, verdict):
    model = build.write_mlp(tmp_path / "m.onnx", IDENTITY)
    result = check_and_verify(typed_query(tmp_path / "q.vnnlib", kind, *assertions), model, key)
    assert result.verdict == verdict
    assert ("rounding" in result.summary) == (verdict == "unknown")


@pytest.mark.parametrize("width", [0, 1e-3])
def test_a_near_tie_is_unknown_at_once(tmp_path, key, width):
    model = build.write_random_mlp(tmp_path / "m.onnx", [1, 64, 64, 1], "Sigmoid")
    least = build.load(model).run(np.array([[1.0], [1 + width]])).min()
    query = write_query(tmp_path / "q.vnnlib", [(1, 1 + width)], 1, f"(assert (<= Y_0 {least - 2e-6:.9f}))")
    result = check_and_verify(query, model, key, timeout=60)
    assert (result.verdict, result.claim.cause, result.was_stopped) == ("unknown", "rounding", False)
    assert "more time" not in result.summary


def test_overflow_is_never_a_proof(tmp_path, key):
    model = build.write_mlp(tmp_path / "m.onnx", [([[-1e30]], [0]), ([[1]], [1])])
    query = write_query(tmp_path / "q.vnnlib", [(1e7, 2e7)], 1, "(assert (<= Y_0 0))")
    assert check_and_verify(query, model, key).verdict == "unknown"


@pytest.mark.parametrize(("dtype", "greatest"), [(bool, 1), (np.uint8, 255), (np.int64, 300)])
def test_a_witness_is_a_value_of_the_inputs_type(tmp_path, key, dtype, greatest):
    model = build.write_mlp(tmp_path / "m.onnx", IDENTITY, dtype=dtype)
    query = write_query(tmp_path / "q.vnnlib", [(0, 300.5)], 1, f"(assert (>= Y_0 {greatest - 0.5}))")
    result = check_and_verify(query, model, key)
    assert result.verdict == "violated"
    assert read_certificate(result.certificate).evidence["network.input"].tolist() == [greatest]


def test_a_timeout_is_never_a_proof(tmp_path, key):
    model = build.write_mlp(tmp_path / "m.onnx", IDENTITY)
    query = write_query(tmp_path / "q.vnnlib", [(0, 1)], 1, "(assert (<= Y_0 -1))")
    assert check_and_verify(query, model, key, timeout=1e-9).verdict == "unknown"


def test_a_model_that_ends_in_argmax_is_refused(tmp_path, key):
    model = build.write_random_mlp(tmp_path / "m.onnx", [1, 2], argmax=True)
    query = write_query(tmp_path / "q.vnnlib", [(0, 1)], 1, "(assert (<= Y_0 -1))")
    with pytest.raises(reinproof.InputError, match="ArgMax"):
        reinproof.check(query, key=key, networks={"": model})


@pytest.mark.parametrize("name", ["cartpole", "lunarlander", "dubinsrejoin"])
def test_the_competitions_verdicts(real_data, tmp_path, key, name):
    folder = real_data / "vnncomp"
    with (folder / "expected.csv").open() as file:
        instances = [row for row in csv.DictReader(file) if name in row["onnx"]]
    assert len(instances) >= 96
    networks = {"": folder / instances[0]["onnx"]}
    with (
        reinproof.Checker(key=key, out=tmp_path, networks=networks) as checker,
        reinproof.Auditor(trust=f"{key}.pub", networks=networks) as auditor,
    ):
        for instance in instances:
            result = checker.check(folder / instance["vnnlib"])
            assert result.verdict == VERDICTS[instance["verdict"]], (instance, result.message)
            audit = auditor.verify(result.certificate)
            assert audit.valid, (instance, audit.message)
