"""Each rule of docs/format/network.md and bounds.md, on networks small enough to bound on paper."""

from dataclasses import replace

import numpy as np
import pytest

from reinproof_verify.answers import InvalidError
from reinproof_verify.bounds import refute
from reinproof_verify.bounds.proofs import read_refutations
from reinproof_verify.claim import Claim
from reinproof_verify.columns import Columns
from testkit.models import Net, load, write_mlp, write_random_mlp
from tests.verifier.desk import proof_columns
from tests.verifier.forge import with_claim

# y = relu(x) + relu(-x) - relu(x) / 2 - relu(-x) / 2, which is |x| / 2. Neuron 0 is x, and 1 to 4 the ReLUs.
VEE = (([[1], [-1], [1], [-1]], [0] * 4), ([[1, 1, -0.5, -0.5]], [0]))
SPLIT = {"rows": [1], "children": [2, 0, 0], "weights": [1, 1, 1], "split_neuron": [0], "split_point": [0]}
BOXES = SPLIT | {"method": [3], "tangent": [0, 0, 0]}
MULTIPLIER = {"multipliers": [0, 0, 1], "multiplier_neuron": [1], "multiplier_value": [1]}


def query(lower=-1, upper=1, outputs="(<= Y_0 -0.1)"):
    return f"""(declare-const X_0 Real) (declare-const Y_0 Real)
        (assert (>= X_0 {lower})) (assert (<= X_0 {upper})) (assert {outputs})"""


@pytest.fixture
def unsat(desk):
    write_mlp(desk.folder / "vee.onnx", VEE)

    def unsat(text=None, named=(0,), model="vee.onnx", **proof):
        evidence = proof_columns(**proof) | {"network.refutation": np.uint8(named)}
        return desk.issue(text or query(), Claim("certified", "network"), evidence, model)

    return unsat


@pytest.fixture
def sat(desk, unsat):
    def sat(text, witness, case=0, model="vee.onnx"):
        evidence = {"network.case": np.uint8([case]), "network.input": np.array([witness], np.float64)}
        return desk.issue(text, Claim("violated", "network"), evidence, model)

    return sat


def test_a_plain_bound_holds_up_to_its_value(desk, unsat):
    for method in 0, 1:
        desk.accepts(unsat(query(outputs="(<= Y_0 -0.501)"), method=[method]))
        desk.rejects(
            unsat(query(outputs="(<= Y_0 -0.5)"), method=[method]), "case 0: the bound does not hold"
        )


@pytest.mark.parametrize("method", [0, 1, 2])
def test_a_split_closes_what_one_bound_cannot(desk, unsat, method):
    desk.accepts(unsat(**SPLIT, method=[method]))
    desk.rejects(unsat(query(outputs="(<= Y_0 0)"), **SPLIT, method=[method]), "does not hold in subdomain")


def test_a_missing_split_is_rejected(desk, unsat):
    desk.rejects(unsat(rows=[1], children=[0], weights=[1]), "does not hold in subdomain 0: .* found -0.4")
    half = SPLIT | {"children": [2, 0], "weights": [1, 1]}
    desk.rejects(unsat(**half), "do not cover the region: 1 more are needed, and 0 more are listed")
    desk.rejects(
        unsat(**SPLIT | {"children": [0, 2, 0]}), "do not cover the region: 0 more are needed, and 2"
    )
    desk.rejects(unsat(**SPLIT | {"split_point": [-0.9]}), "does not hold in subdomain 2")


def test_a_multiplier_carries_a_neuron_split(desk, unsat):
    # y = relu(x) on [-1, 1], with slope 1 below: where x >= 0, only the multiplier knows it.
    write_mlp(desk.folder / "ramp.onnx", [([[1]], [0]), ([[1]], [0])])
    split = SPLIT | {"split_neuron": [1], "model": "ramp.onnx"}
    desk.accepts(unsat(**split, **MULTIPLIER, multiplier_upper=[False]))
    desk.rejects(unsat(**split), "does not hold in subdomain 2")
    desk.rejects(unsat(**split, **MULTIPLIER, multiplier_upper=[True]), "does not hold in subdomain 2")
    negative = MULTIPLIER | {"multiplier_value": [-1]}
    desk.rejects(unsat(**split, **negative, multiplier_upper=[True]), "multiplier 0 is negative: -1")


def test_a_slope_replaces_the_default(desk, unsat):
    # On [-1, 2] the default lower line of relu(x) is x, which falls to -1. Step 0 is the line 0.
    write_mlp(desk.folder / "ramp.onnx", [([[1]], [0]), ([[1]], [0])])
    root = {"text": query(upper=2), "model": "ramp.onnx", "rows": [1], "children": [0], "weights": [1]}
    desk.rejects(unsat(**root), "does not hold")
    desk.accepts(unsat(**root, slopes=[1], slope_neuron=[1], slope_step=[24]))
    desk.rejects(unsat(**root, slopes=[1], slope_neuron=[1], slope_step=[26]), "does not hold")
    desk.rejects(unsat(**root, slopes=[1], slope_neuron=[1], slope_step=[251]), "outside its range: step 251")


def test_an_empty_subdomain_passes_and_its_sibling_still_counts(desk, unsat):
    outside = SPLIT | {"split_point": [-2], "weights": [1, 0, 1]}
    desk.accepts(unsat(query(outputs="(<= Y_0 -0.6)"), **outside))
    desk.rejects(unsat(**outside), "does not hold in subdomain 2")


def test_weights_of_zero_prove_nothing(desk, unsat):
    desk.rejects(unsat(rows=[1], children=[0], weights=[0]), "expected a margin above 0, found -?0$")


@pytest.mark.parametrize("proof", [{}, SPLIT | {"split_point": [1.5e37]}, BOXES | {"split_point": [1.5e37]}])
def test_a_possible_overflow_is_no_proof(desk, unsat, proof):
    desk.rejects(unsat(query(1e37, 2e37), **proof), "may overflow")


@pytest.mark.parametrize("proof", [{}, {"rows": [1], "children": [0], "weights": [1]}])
def test_a_bound_that_overflows_is_no_proof(desk, unsat, sat, proof):
    # The row times the bias is +inf in float64, and the row times the whole output is 1e308.
    write_mlp(desk.folder / "lifted.onnx", [([[1]], [2])])
    text = query(-1, -1, "(<= (* 1e308 Y_0) 1.5e308)")
    desk.accepts(sat(text, -1, model="lifted.onnx"))
    desk.rejects(unsat(text, model="lifted.onnx", **proof), "does not hold")


SLOPE = {"slopes": [2, 0, 0], "slope_step": [0, 0]}


@pytest.mark.parametrize(
    ("proof", "cause"),
    [
        ({"method": [2]}, "no method 2 for 0 subdomains"),
        (SPLIT | {"method": [4]}, "no method 4 for 3 subdomains"),
        ({"method": [3]}, "no method 3 for 0 subdomains"),
        (SPLIT | {"method": [3]}, "'proof.tangent' is missing"),
        (SPLIT | {"tangent": [0, 0, 0]}, r"no use of the columns \['proof.tangent'"),
        (BOXES | {"tangent": [0, 0, -1.5]}, "tangent 2 is outside -1 to 1"),
        (BOXES | {"split_neuron": [1]}, "quadratic subdomain 0 may only split an input"),
        (BOXES | {"children": [2, 1, 0, 0], "weights": [1] * 4}, "quadratic subdomain 1 may only"),
        (BOXES | SLOPE | {"slope_neuron": [1, 2]}, "quadratic subdomain 0 may only"),
        (BOXES | MULTIPLIER | {"multiplier_upper": [True]}, "quadratic subdomain 2 may only"),
        (BOXES | {"split_point": [1.5]}, "does not hold in subdomain 0"),
        (BOXES | {"split_point": [-1.5]}, "does not hold in subdomain 0"),
        ({"rows": [1]}, "has no subdomains, but 1 rows"),
        ({"rows": [1], "children": [3, 0, 0, 0], "weights": [1] * 4}, "a subdomain has 3 children"),
        (SPLIT | {"weights": [1, -1, 1]}, "row weight 1 is negative"),
        (SPLIT | {"rows": [2], "weights": [1] * 6}, "expected weights for 1 rows, found 2"),
        (SPLIT | {"split_neuron": [5]}, "a split names neuron 5, of 5"),
        (SPLIT | SLOPE | {"slope_neuron": [0, 1]}, "slope 0 names neuron 0"),
        (SPLIT | SLOPE | {"slope_neuron": [1, 5]}, "slope 1 names neuron 5"),
        (SPLIT | SLOPE | {"slope_neuron": [2, 2]}, "slope 1: a subdomain's neurons must rise"),
        (SPLIT | {"named": [1]}, "must name each of the 1 refutations"),
        ({"method": [1, 1], "rows": [0, 0], "pieces": [0, 0]}, "must name each of the 2 refutations"),
    ],
)
def test_a_malformed_refutation_is_rejected(desk, unsat, proof, cause):
    desk.rejects(unsat(**proof), cause)


def test_every_case_is_checked_in_workers_too(desk, unsat, monkeypatch):
    monkeypatch.setattr(refute, "_COORDINATES_IN_A_TASK", 1)
    monkeypatch.setattr(refute, "_FEWEST_IN_A_TASK", 4)
    cases = " ".join(f"(<= Y_0 {-1 - i})" for i in range(40))
    desk.accepts(unsat(query(outputs=f"(or {cases})"), named=[0] * 40))
    desk.rejects(unsat(query(outputs=f"(or {cases} (>= Y_0 0.4))"), named=[0] * 41), "case 40: the bound")


@pytest.mark.parametrize("method", [2, 3])
def test_every_leaf_of_a_tree_in_parts_is_checked(desk, unsat, monkeypatch, method):
    monkeypatch.setattr(refute, "_MOST_IN_A_PART", 4)
    monkeypatch.setattr(refute, "_FEWEST_IN_A_TASK", 4)
    monkeypatch.setattr(refute, "_COORDINATES_IN_A_TASK", 1)
    tree = SPLIT | {"method": [method], "children": [2] * 7 + [0] * 8, "split_neuron": [0] * 7}
    tree |= {"split_point": [0, -0.5, 0.5, -0.75, -0.25, 0.25, 0.75]}
    tree |= {"tangent": [0] * 15} if method == 3 else {}
    # Only the leaves have weights, so that no cut empties a subdomain.
    weights = np.arange(15) >= 7
    desk.accepts(unsat(**tree | {"weights": weights}))
    for leaf in range(7, 15):
        desk.rejects(unsat(**tree | {"weights": weights & (np.arange(15) != leaf)}), f"in subdomain {leaf}:")


def test_a_quadratic_form_lets_squares_cancel(desk, unsat):
    # y = x^2 - (x/2)^2 + x/2 is least at -1/3, where it is -1/12.
    net = Net([1, 1])
    half = net.Mul(net.input, 0.5)
    net.save(desk.folder / "bowl.onnx", net.Add(net.Sub(net.Pow(net.input, 2.0), net.Pow(half, 2.0)), half))
    root = {"model": "bowl.onnx", "method": [3], "rows": [1], "children": [0], "weights": [1]}
    desk.accepts(unsat(query(outputs="(<= Y_0 -0.084)"), **root, tangent=[-1 / 3]))
    desk.rejects(unsat(query(outputs="(<= Y_0 -0.0833)"), **root, tangent=[-1 / 3]), "does not hold")
    desk.rejects(unsat(query(outputs="(<= Y_0 -0.084)"), **root, tangent=[0]), "found -0.41")


def test_quadratic_forms_are_for_small_graphs_in_format_2(desk, unsat):
    desk.accepts(unsat(**BOXES))
    with pytest.raises(InvalidError, match="no method 3"):
        read_refutations(Columns(proof_columns(**BOXES)), load(desk.folder / "vee.onnx").graph(), 1)
    write_random_mlp(desk.folder / "wide.onnx", [1, 1024, 1])
    desk.rejects(unsat(**BOXES, model="wide.onnx"), "1 inputs and 2050 values is too large")
    write_random_mlp(desk.folder / "many.onnx", [33, 1])
    inputs = "".join(
        f"(declare-const X_{i} Real) (assert (>= X_{i} 0)) (assert (<= X_{i} 1))" for i in range(33)
    )
    text = f"{inputs} (declare-const Y_0 Real) (assert (<= Y_0 -100))"
    desk.rejects(unsat(text, **BOXES, model="many.onnx"), "33 inputs and 34 values is too large")


@pytest.mark.parametrize("method", [0, 1, 2])
def test_a_divisor_that_may_be_zero_must_be_split_away(desk, unsat, method):
    # The divisor is 0.4 + |x|/2, but its interval on [-1, 1] holds 0.
    net = Net([1, 1])
    hidden = net.Relu(net.dense(net.input, VEE[0][0], VEE[0][1]))
    net.save(desk.folder / "over.onnx", net.Reciprocal(net.dense(hidden, [[1, 1, -0.5, -0.5]], [0.4])))
    quarters = {"children": [2, 2, 2, 0, 0, 0, 0], "weights": [1] * 7, "split_neuron": [0] * 3}
    tree = SPLIT | quarters | {"model": "over.onnx", "method": [method], "split_point": [0, -0.5, 0.5]}
    desk.accepts(unsat(**tree))
    desk.rejects(unsat(query(outputs="(<= Y_0 1.12)"), **tree), "does not hold in subdomain")
    desk.rejects(unsat(**tree | {"split_neuron": [1, 0, 0]}), "may overflow")
    desk.rejects(unsat(**tree | {"children": [1, 2, 2, 2, 0, 0, 0, 0], "weights": [1] * 8}), "may overflow")
    desk.rejects(
        unsat(model="over.onnx", method=[method], rows=[1], children=[0], weights=[1]), "may overflow"
    )
    outside = {"children": [2, 0, 2, 2, 2, 0, 0, 0, 0], "weights": [1] * 9, "split_neuron": [0] * 4}
    desk.rejects(unsat(**tree | outside | {"split_point": [-1.01, 0, -0.5, 0.5]}), "in subdomain 1:")


def test_a_query_has_no_figures_and_no_simulator(desk, unsat):
    certificate = unsat(**SPLIT)
    for figure in "radius", "attack_radius", "bound", "confidence":
        desk.rejects(with_claim(certificate, **{figure: 1.0}), f"the claim's {figure} is 1.0")
    record = {"id": "CartPole-v1", "version": "1", "configuration": {}}
    desk.rejects(replace(certificate, simulator=record), "has no simulator", "subject")
    desk.rejects(replace(certificate, assumptions=()), "the assumptions were altered", "subject")


def test_each_verdict_has_its_own_evidence(desk, unsat):
    unknown = with_claim(unsat(**SPLIT), verdict="unknown")
    desk.rejects(unknown, "no use of the columns")
    desk.accepts(replace(unknown, evidence={}))
    desk.rejects(replace(unsat(), evidence={}), "'proof.method' is missing")


def test_a_witness_must_meet_the_query_exactly(desk, sat):
    desk.accepts(sat(query(outputs="(>= Y_0 0.5)"), 1))
    desk.rejects(sat(query(outputs="(> Y_0 0.5)"), 1), "misses output constraint 0 of case 0, by 0", "replay")
    desk.rejects(sat(query(outputs="(>= Y_0 0.50000000000000000001)"), 1), "by 1e-20", "replay")
    desk.rejects(sat(query(outputs="(>= Y_0 0.5)"), 1, case=1), "names case 1, and the query has 1")
    for outside in -1.5, 1.5:
        desk.rejects(
            sat(query(outputs="(>= Y_0 0.5)"), outside), rf"input 0 is {outside}, outside \[-1.0, 1.0\]"
        )


def test_a_witness_must_be_an_input_of_the_model(desk, sat):
    positive = "(>= Y_0 0)"
    desk.accepts(sat(query(0.1, 0.1, positive), 0.1))
    # Only the rounded input, which is outside the box, gives more than 0.05.
    desk.rejects(sat(query(0.1, 0.1, "(> Y_0 0.05)"), 0.1), "output constraint 0, unrounded", "replay")
    desk.rejects(sat(query(0.1, 1, positive), 0.1), "input type does not hold")
    desk.rejects(sat(query(0.9, 1, positive), 0.9), "input type does not hold")
    desk.rejects(sat(query(1e39, 1e39, positive), 1e39), "input type does not hold")
    write_mlp(desk.folder / "bytes.onnx", VEE, dtype=np.uint8)
    desk.accepts(sat(query(0, 300, positive), 255, model="bytes.onnx"))
    for witness in 0.5, 256:
        desk.rejects(sat(query(0, 300, positive), witness, model="bytes.onnx"), "input type does not hold")
