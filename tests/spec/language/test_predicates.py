import numpy as np
import pytest

from reinproof_spec.errors import RunError
from reinproof_spec.language import parse_spec
from reinproof_spec.language.evaluate import holds

STATE = {
    "x": np.array([-2.0, 0.0, 0.1, 3.0], np.float32),
    "on": np.array([True, False, True, False]),
    "pixels": np.arange(24, dtype=np.uint8).reshape(4, 2, 3),
}


def evaluate(predicate, **changes):
    spec = parse_spec(
        f"""(spec-version <1.0>) (declare-unsafe {predicate})
        (declare-environment "E" (declare-state x Real [] "x") (declare-state on Bool [] "on")
          (declare-state pixels Int [2, 3] "observation"))
        (declare-policy (network q "q") (action argmax)) (declare-perturbation observation l2 per-step)
        (certify-safety (horizon 1) (seeds 0) (radius 0))""",
        "a.rlspec",
    )
    result = holds(spec.query.unsafe, STATE | changes, 4)
    assert result.dtype == bool
    return "".join(str(int(value)) for value in result)


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        ("on", "1010"),
        ("(not on)", "0101"),
        ("(or on)", "1010"),
        ("(== on true)", "1010"),
        ("(!= on (< x 0))", "0010"),
        ("(and on (>= x 0) true)", "0010"),
        ("(or false (<= x 0) on)", "1110"),
        ("(> (abs x) 1)", "1001"),
        ("(== (- x) 2)", "1000"),
        ("(== (- 5 x 2) 0)", "0001"),
        ("(== (+ x x 1) (* 1/2 2 7))", "0001"),
        ("(< (/ x -2) 0)", "0011"),
        ("(== pixels[1, 0] 9)", "0100"),
        ("(< (- pixels[0, 0] pixels [0, 1]) 0)", "1111"),  # uint8 would wrap
        ("(> x 0.1)", "0011"),  # float32's 0.1 is above 0.1
    ],
)
def test_truth(predicate, expected):
    assert evaluate(predicate) == expected


def test_an_infinite_state_can_be_compared():
    assert evaluate("(< x 5)", x=np.array([np.inf, -np.inf, 0, 6])) == "0110"


@pytest.mark.parametrize(
    ("predicate", "x", "cause"),
    [
        ("(> x 1)", np.nan, "NaN for the state 'x'"),
        ("(and false (> x 1))", np.nan, "NaN"),
        ("(or true (> x 1))", np.nan, "NaN"),
        ("(and (!= x 0) (> (/ 1 x) 1))", 0, "division by zero"),
        ("(> (- x x) 1)", np.inf, "NaN"),
        ("(> (* x 0) 1)", np.inf, "NaN"),
        ("(< (/ (* x x) x) 1e300)", 1e200, "overflowed"),
    ],
)
def test_an_undefined_value_never_reads_as_safe(predicate, x, cause):
    with pytest.raises(RunError, match=rf"a\.rlspec:1:\d+: .*{cause}"):
        evaluate(predicate, x=np.array([1, 1, 1, x], float))


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        ("(< (sin x) 0)", "1000"),
        ("(> (cos x) 0.999)", "0100"),
        ("(> (tan x) 2)", "1000"),
        ("(> (exp x) 20)", "0001"),
        ("(< (abs (tanh x)) 0.97)", "1110"),
        ("(> (sqrt (abs x)) 1.5)", "0001"),
        ("(== (min x 1 0) x)", "1100"),
        ("(== (max x 0) x)", "0111"),
        ("(== (clip x -1 1) x)", "0110"),
        ("(ite on (< x 0) (> x 0))", "1001"),
        ("(> (ite (> x 0) (/ 1 (sqrt x)) 0) 1)", "0010"),
    ],
)
def test_functions(predicate, expected):
    assert evaluate(predicate) == expected


@pytest.mark.parametrize("term", ["(sqrt x)", "(exp (* 1000 x))", "(min 0 (sqrt x))"])
def test_a_function_with_no_value_is_an_error(term):
    with pytest.raises(RunError, match="overflowed or gave NaN"):
        evaluate(f"(> {term} 0)")


def test_a_state_may_have_a_functions_name():
    spec = parse_spec(
        """(spec-version <1.0>) (declare-unsafe (> (min min exp) 0))
        (declare-environment "E" (declare-state min Real [] "a") (declare-state exp Real [] "b"))
        (declare-policy (network q "q") (action argmax)) (declare-perturbation observation l2 per-step)
        (certify-safety (horizon 1) (seeds 0) (radius 0))""",
        "a.rlspec",
    )
    state = {"min": np.array([1, 1]), "exp": np.array([1, -1])}
    assert holds(spec.query.unsafe, state, 2).tolist() == [True, False]
