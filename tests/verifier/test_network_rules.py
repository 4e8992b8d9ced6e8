"""Each rule of docs/format/network.md and bounds.md, on networks small enough to bound on paper."""

from dataclasses import replace

import numpy as np
import pytest

from reinproof_verify.bounds import refute
from reinproof_verify.claim import Claim
from testkit.models import write_mlp
from tests.verifier.desk import proof_columns
from tests.verifier.forge import with_claim

# y = relu(x) + relu(-x) - relu(x) / 2 - relu(-x) / 2, which is |x| / 2. Neuron 0 is x, and 1 to 4 the ReLUs.
VEE = (([[1], [-1], [1], [-1]], [0] * 4), ([[1, 1, -0.5, -0.5]], [0]))
SPLIT = {"rows": [1], "children": [2, 0, 0], "weights": [1, 1, 1], "split_neuron": [0], "split_point": [0]}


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
    multiplier = {"multipliers": [0, 0, 1], "multiplier_neuron": [1], "multiplier_value": [1]}
    desk.accepts(unsat(**split, **multiplier, multiplier_upper=[False]))
    desk.rejects(unsat(**split), "does not hold in subdomain 2")
    desk.rejects(unsat(**split, **multiplier, multiplier_upper=[True]), "does not hold in subdomain 2")
    negative = multiplier | {"multiplier_value": [-1]}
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


@pytest.mark.parametrize("proof", [{}, SPLIT])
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
        (SPLIT | {"method": [3]}, "no method 3 for 3 subdomains"),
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
    cases = " ".join(f"(<= Y_0 {-1 - i})" for i in range(40))
    desk.accepts(unsat(query(outputs=f"(or {cases})"), named=[0] * 40))
    desk.rejects(unsat(query(outputs=f"(or {cases} (>= Y_0 0.4))"), named=[0] * 41), "case 40: the bound")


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
