"""Plain queries, against exact arithmetic and against the official `vnnlib` package."""

import math
import operator
import re
from decimal import Decimal
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import vnnlib
import vnnlib.compat
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec, read_spec
from tests.spec.language.refusals import assert_refused, edit
from tests.spec.language.samples import VNNLIB_1, VNNLIB_2

SCALARS = (
    "(declare-const X_0 Real) (declare-const Y_0 Real) (declare-const Y_1 Real) (declare-const Y_2 Real)\n"
)
UNIT = f"{SCALARS}(assert (>= X_0 0)) (assert (<= X_0 1))\n"
COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def cases(text):
    return parse_spec(text, "a.vnnlib").cases


def meets(case, x, y):
    sums = [sum(Fraction(a) * Fraction(b) for a, b in zip(row, y, strict=True)) for row in case.rows]
    return all(
        low <= value <= high for low, value, high in zip(case.lower, x, case.upper, strict=True)
    ) and all(
        total < limit if strict else total <= limit
        for total, limit, strict in zip(sums, case.exact_limits, case.strict, strict=True)
    )


def test_an_assertion_after_a_disjunction_joins_every_case():
    found = cases(f"{UNIT}(assert (or (<= Y_0 1) (> Y_1 2))) (assert (<= Y_2 Y_0))")
    assert [(case.rows, case.limits, case.strict) for case in found] == [
        (((-1, 0, 1), (1, 0, 0)), (0, 1), (False, False)),
        (((-1, 0, 1), (0, -1, 0)), (0, -2), (False, True)),
    ]


def test_a_disjunction_over_inputs_drops_its_empty_boxes():
    found = cases(f"{UNIT}(assert (or (<= X_0 0.25) (>= X_0 2) (and (>= X_0 0.5) (<= Y_0 0))))")
    assert [(case.lower, case.upper, case.rows) for case in found] == [
        ((0,), (0.25,), ((0, 0, 0),)),
        ((0.5,), (1,), ((1, 0, 0),)),
    ]


def test_tensors_are_flattened_in_row_major_order():
    bounds = "".join(f"(assert (== X[{i}, {j}] {10 * i + j}))" for j in range(3) for i in range(2))
    query = parse_spec(
        '(declare-network f (declare-input X real [2, 3]) (declare-output Y real [2, 2] "q"))'
        f"{bounds} (assert (<= Y[1, 0] 0))",
        "a.vnnlib",
    )
    assert (query.network.name, query.network.output, query.input_size, query.output_size) == ("f", "q", 6, 4)
    assert (query.cases[0].lower, query.cases[0].rows) == ((0, 1, 2, 10, 11, 12), ((0, 0, 1, 0),))


def test_tiny_and_decimal_coefficients_stay_exact():
    (case,) = cases(f"{UNIT}(assert (<= (+ (* 1e-12 Y_0) (* Y_1 0.3) (/ Y_2 -7)) 0.1))")
    scale = case.exact_limits[0] / Fraction("0.1")
    assert [Fraction(value) / scale for value in case.rows[0]] == [
        Fraction("1e-12"),
        Fraction("0.3"),
        Fraction(-1, 7),
    ]
    assert math.nextafter(case.limits[0], 0) < case.exact_limits[0] <= case.limits[0]


def test_an_input_fixed_at_a_decimal_keeps_its_nearest_float():
    (case,) = cases(f"{SCALARS}(assert (>= X_0 0.1)) (assert (<= X_0 0.1)) (assert (<= Y_0 0))")
    assert case.lower == case.upper == (0.1,)


def test_integer_inputs_have_integer_bounds():
    header = "(declare-network f (declare-input X uint8 []) (declare-output Y real []))"
    (case,) = cases(f"{header} (assert (> X 3)) (assert (<= X 7.5)) (assert (<= Y 0.5))")
    assert (case.lower, case.upper, case.limits) == ((4,), (7,), (0.5,))
    assert_refused(f"{header} (assert (> X 3)) (assert (< X 4))", "(< X", "empty set")


@settings(max_examples=100)
@given(
    near=st.floats(-1000, 1000, width=32),
    nudge=st.sampled_from(["0", "1e-30", "-1e-30", "1e-9", "-1e-9"]),
    relation=st.sampled_from(["<", "<=", ">", ">="]),
    factor=st.sampled_from([1, -1, 3, Fraction(-1, 10)]),
)
def test_a_box_holds_exactly_the_floats_that_meet_its_bounds(near, nudge, relation, factor):
    limit = (Fraction(near) + Fraction(nudge)) * factor
    (case,) = cases(
        f"{SCALARS}(assert (and (>= X_0 -1e4) (<= X_0 1e4) ({relation} (* {factor} X_0) {limit}) (<= Y_0 0)))"
    )
    centre = float(limit / factor)
    singles = np.nextafter(np.float32(centre), np.array([-np.inf, centre, np.inf], np.float32))
    for x in map(float, (*singles, *np.nextafter(centre, [-np.inf, centre, np.inf]))):
        assert (case.lower[0] <= x <= case.upper[0]) == COMPARE[relation](Fraction(x) * factor, limit)


small = st.integers(-2, 2)
linear = st.recursive(
    st.sampled_from(["Y_0", "Y_1"]) | small,
    lambda inner: (
        st.tuples(st.sampled_from("+-"), inner, inner)
        | st.tuples(st.just("-"), inner)
        | st.tuples(st.just("*"), small, inner)
    ),
    max_leaves=3,
)
relations = st.sampled_from(sorted(COMPARE))
formulas = st.recursive(
    st.tuples(relations, linear, linear) | st.tuples(relations, st.just("X_0"), small),
    lambda inner: st.tuples(st.sampled_from(["and", "or"]), inner, inner) | st.tuples(st.just("not"), inner),
    max_leaves=5,
)


def written(term):
    return f"({' '.join(map(written, term))})" if isinstance(term, tuple) else str(term)


def value(term, point):
    if not isinstance(term, tuple):
        return point.get(term, term)
    functions = {"and": min, "or": max, "not": operator.not_, "+": operator.add, "*": operator.mul, **COMPARE}
    functions["-"] = operator.sub if len(term) == 3 else operator.neg
    return functions[term[0]](*(value(operand, point) for operand in term[1:]))


@settings(max_examples=100)
@given(st.lists(formulas, min_size=1, max_size=2))
def test_the_cases_hold_exactly_where_the_assertions_do(assertions):
    assertions = [(">=", "X_0", -1), ("<=", "X_0", 1), *assertions]
    try:
        found = cases(SCALARS + "".join(f"(assert {written(term)})" for term in assertions))
    except InputError as error:
        assert "empty set" in error.message
        found = []
    for x, y0, y1 in product([-2, -1, -0.5, 0, 1], [-1, 0, 2], [-1, 0, 0.5]):
        expected = all(value(term, {"X_0": x, "Y_0": y0, "Y_1": y1}) for term in assertions)
        assert any(meets(case, [x], [y0, y1, 0]) for case in found) == expected


def canonical(lower, upper, rows, limits):
    """Equal for two cases that differ only in the order and scale of their rows, or in their last bits."""
    table = np.column_stack([rows, limits]) / np.abs(rows).max(axis=1, keepdims=True)
    return np.round([*lower, *upper], 9).tolist(), sorted(table.round(9).tolist())


def assert_agrees_with_the_official_reader(query, text):
    official = [
        canonical(*zip(*case.input_box, strict=True), polytope.coeff_matrix, polytope.rhs)
        for case in vnnlib.compat.transform(vnnlib.parse_query_string(text))
        for polytope in case.output_constraints
    ]
    ours = [canonical(case.lower, case.upper, case.rows, case.limits) for case in query.cases]
    assert sorted(ours) == sorted(official)


def test_the_official_reader_agrees():
    """Its conversion to boxes loses a bound inside `and` or `or`, so these stand alone. It gives float64."""
    text = """(vnnlib-version <2.0>)
    (declare-network f (declare-input X float64 [2, 1]) (declare-output Y float64 [2, 2]))
    (assert (>= X[0, 0] -1.0)) (assert (<= X[0, 0] 0.3))
    (assert (>= X[1, 0] 0.1)) (assert (<= X[1, 0] 0.7))
    (assert (or (<= (- Y[0, 1] Y[1, 0] 1.5) (* 0.3 Y[1, 1])) (>= (- Y[0, 0]) (+ Y[0, 1] 2.0))))
    (assert (>= Y[1, 0] -4.25))"""
    query = parse_spec(text, "a.vnnlib")
    assert len(query.cases) == 2
    assert_agrees_with_the_official_reader(query, text)
    assert parse_spec(str(vnnlib.parse_query_string(text)), "printed.vnnlib") == query


def test_the_official_reader_agrees_on_the_competition(real_data):
    paths = sorted((real_data / "vnncomp" / "vnnlib").glob("*.vnnlib"))
    assert len(paths) == 296
    for path in paths:
        query = read_spec(path)
        # The official package reads only 2.0, and no exponents.
        body = re.sub(r"\(declare-const .*|;.*", "", path.read_text())
        body = re.sub(r"([XY])_(\d+)", r"\1[\2]", body)
        body = re.sub(r"[\d.]+e-?\d+", lambda number: f"{float(number[0]):.30f}", body)
        text = (
            f"(vnnlib-version <2.0>) (declare-network f (declare-input X real [{query.input_size}]) "
            f"(declare-output Y real [{query.output_size}])) {body}"
        )
        assert_agrees_with_the_official_reader(query, text)


REFUSED = [
    (f"{UNIT}(assert (>= X_0 2))", "(<= X_0 1)", "empty set of inputs"),
    (f"{UNIT}(assert (> X_0 1))", "(<= X_0 1)", "empty set of inputs"),
    (f"{UNIT}(assert (or (> X_0 1) (< X_0 0)))", "(assert", "empty set"),
    (f"{UNIT}(assert (< 1 0))", "(assert", "empty set"),
    (f"{SCALARS}(assert (>= X_0 0))", "(assert", "X_0 has no upper bound"),
    (
        f"{SCALARS}(assert (<= X_0 1)) (assert (or (>= X_0 0) (<= Y_0 0)))",
        "(assert",
        "X_0 has no lower bound",
    ),
    (edit(VNNLIB_2, "(== X[0, 1] 0.25)", ""), "(assert", "X[0, 1] has no lower bound"),
    (SCALARS, "(declare-const", "needs (assert"),
    (f"{UNIT}(assert (<= Y_0 X_0))", "(<= Y_0", "an input with an output"),
    (edit(VNNLIB_1, "X_0 0.1", "X_0 X_1"), "(<= X_0", "several inputs"),
    (f"{UNIT}(assert (<= (* Y_0 Y_1) 0))", "(*", "not linear"),
    (f"{UNIT}(assert (<= (/ 1 Y_1) 0))", "(/", "not linear"),
    (f"{UNIT}(assert (<= (abs Y_1) 0))", "(abs", "not linear"),
    (f"{UNIT}(assert (<= (/ Y_1 (- 1 1)) 0))", "(- 1", "divides by zero"),
    (f"{UNIT}(assert (<= (* 0.12345678901234567891 Y_0) Y_1))", "(<= (*", "cannot hold"),
    (f"{UNIT}(assert (<= Y_0 1e400))", "(<= Y_0", "range of float64"),
    (f"{UNIT}(assert (<= Y_0 nan))", "nan", "finite"),
    (f"{UNIT}(assert (<= Y_3 0))", "Y_3", "not declared"),
    (f"{UNIT}(assert (+ Y_0 1))", "(+", "expected a truth value"),
    (f"{UNIT}(assert (<= (< Y_0 1) 0))", "(< Y_0", "expected a number"),
    (f"{UNIT}(assert (<= Y_0 1) (<= Y_1 1))", "(<= Y_1", "too many"),
    (f"{UNIT}(assert (ite true true true))", "(ite", "(ite ...) has no known operator"),
    (f"{UNIT}(check-sat)", "(check-sat", "delete it"),
    (edit(UNIT, "Y_1", "Y_4"), "(declare-const", "Y_1 is not declared"),
    (edit(UNIT, "Y_1", "Y_0"), "Y_0", "declared twice"),
    (edit(UNIT, "Y_1", "hidden"), "hidden", "such as Y_0"),
    (edit(UNIT, "Real", "Int"), "Int", "the type Real"),
    (edit(VNNLIB_2, "<2.0>", "<3.0>"), "<3.0>", "<2.0>"),
    (edit(VNNLIB_2, "float32", "complex64"), "complex64", "supported element type"),
    (
        edit(VNNLIB_2, "(declare-o", '(declare-hidden H real [1] "h") (declare-o'),
        "(declare-h",
        "hidden nodes",
    ),
    (edit(VNNLIB_2, "(declare-o", "(declare-input Z real [1]) (declare-o"), "(declare-input Z", "one input"),
    (edit(VNNLIB_2, "output Y", "output X"), "(declare-output", "same name"),
    (f"{VNNLIB_2}(declare-network g)", "(declare-network g", "several networks"),
    (f"{VNNLIB_1}(declare-network g)", "(declare-network g", "not both"),
]


@pytest.mark.parametrize(("text", "at", "words"), REFUSED, ids=[row[-1] for row in REFUSED])
def test_refused(text, at, words):
    assert_refused(text, at, words)


def typed(kind, assertions, version=2):
    network = f"(declare-network f (declare-input X {kind} [1]) (declare-output Y {kind} [1]))"
    return parse_spec(f"(vnnlib-version <2.0>) {network} {assertions}", "q", version).cases[0]


@given(st.floats(-6e4, 6e4), st.sampled_from(["float16", "float32", "float64"]))
def test_a_typed_constant_is_rounded_as_numpy_rounds(value, kind):
    number, exact = np.dtype(kind).type(value), f"{Decimal(value):f}"[:300]
    case = typed(kind, f"(assert (>= X[0] -65000)) (assert (< X[0] {exact})) (assert (<= Y[0] {exact}))")
    assume(abs(value) > 1e-60)
    assert case.exact_limits == (Fraction(float(number)),)
    assert case.upper == (float(np.nextafter(number, number.dtype.type(-np.inf))),)


def test_a_typed_constant_is_rounded_once_and_must_fit():
    just_over_a_tie = "1.00000005960464477539062500000000000000001"
    assert typed("float32", f"(assert (== X[0] {just_over_a_tie}))").lower == (1 + 2**-23,)
    with pytest.raises(InputError, match="outside the range of float16"):
        typed("float16", "(assert (== X[0] 1e5))")


def test_format_1_keeps_exact_constants():
    case = typed("float32", "(assert (== X[0] 0.1)) (assert (<= Y[0] 0.7))", version=1)
    assert (case.lower, case.exact_limits) == ((0.1,), (Fraction("0.7"),))
