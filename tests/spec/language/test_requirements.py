"""Goals, `step`, `terminated`, early ends, and a number for each sensor."""

import numpy as np
import pytest

from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from reinproof_spec.language.spec import Sensor
from reinproof_spec.language.status import Status, judge
from tests.spec.language.refusals import assert_refused, edit
from tests.spec.language.samples import ACTIONS, MEDIAN, REWARD

SPEC = """(spec-version <1.0>)
(declare-environment "toy/Line-v0" (declare-state x Real [] "position"))
(declare-policy (network q "q.onnx") (action argmax))
(declare-unsafe (> x 5))
(declare-perturbation observation linf per-step)
(certify-safety (horizon 9) (seeds 0) (radius 0.5))
"""
MAY_END = edit(SPEC, "(seeds 0)", "(seeds 0) (allow-termination)")
BOTH = SPEC + "(declare-goal (> x 3))"
GOAL = edit(BOTH, "(declare-unsafe (> x 5))", "")
LISTS = edit(edit(REWARD, "noise 0.2", "noise [0.2, 0, 0.1, 1]"), "radius 0.2", "radius [0.1, 0, 0.1, 0]")


def status(text, x, step, terminated, format_version=2, **state):
    query = parse_spec(text, "a.rlspec", format_version).query
    values = {name: np.array([value]) for name, value in {"x": x, **state}.items()}
    return Status(judge(query, values, step, np.array([terminated]))[0]).name


@pytest.mark.parametrize(
    ("x", "step", "terminated", "plain", "may_end", "both", "goal"),
    [
        (0, 8, False, "GOING_ON", "GOING_ON", "GOING_ON", "GOING_ON"),
        (0, 8, True, "ENDED_EARLY", "DONE", "ENDED_EARLY", "ENDED_EARLY"),
        (0, 9, False, "DONE", "DONE", "GOAL_MISSED", "GOAL_MISSED"),
        (0, 9, True, "DONE", "DONE", "GOAL_MISSED", "GOAL_MISSED"),
        (4, 8, False, "GOING_ON", "GOING_ON", "DONE", "DONE"),
        (4, 8, True, "ENDED_EARLY", "DONE", "DONE", "DONE"),
        (4, 9, False, "DONE", "DONE", "DONE", "DONE"),
        (6, 8, True, "UNSAFE", "UNSAFE", "UNSAFE", "DONE"),
        (6, 9, False, "UNSAFE", "UNSAFE", "UNSAFE", "DONE"),
    ],
)
def test_a_state_fails_is_done_or_goes_on(x, step, terminated, plain, may_end, both, goal):
    found = [status(text, x, step, terminated) for text in (SPEC, MAY_END, BOTH, GOAL)]
    assert found == [plain, may_end, both, goal]
    assert status(SPEC, x, step, terminated, format_version=1) == may_end


def test_predicates_read_the_step_and_the_flag():
    late = edit(SPEC, "(> x 5)", "(or terminated (and (>= step 4) (> x 0)))")
    assert [status(late, 1, step, False) for step in (3, 4)] == ["GOING_ON", "UNSAFE"]
    assert status(late, 0, 9, True) == "UNSAFE"


def test_a_declared_state_keeps_the_name_step():
    text = edit(SPEC, "(declare-state x", '(declare-state step Real [2] "gait") (declare-state x')
    query = parse_spec(edit(text, "(> x 5)", "(> step[1] 5)"), "a.rlspec").query
    state = {"step": np.array([[0, 0], [0, 6]])}
    assert judge(query, state, 7, np.zeros(2, bool)).tolist() == [Status.GOING_ON, Status.UNSAFE]


def test_format_1_has_no_goal():
    with pytest.raises(InputError, match="format 1 cannot have a goal"):
        parse_spec(BOTH, "a.rlspec", 1)


def test_a_list_is_the_unit_of_every_radius():
    flat, nested = (
        parse_spec(edit(SPEC, "(radius 0.5)", f"(radius {errors}) (search-up-to 3)"), "a.rlspec")
        for errors in ("[1/2, 0, 3, 4]", "[[0.5 0] [3 4]]")
    )
    assert (flat.query.radius, flat.query.search_up_to) == (1, 3)
    assert (nested.perturbation.errors.values, nested.perturbation.errors.shape) == ((0.5, 0, 3, 4), (2, 2))
    assert flat == nested != parse_spec(edit(flat.text, "1/2", "1/3"), "a.rlspec")


def test_a_spec_names_its_sensors():
    spec = parse_spec(edit(SPEC, "(declare-state", '(sensors ["air", "K"] "door") (declare-state'), "a")
    assert spec.environment.sensors == (Sensor("air", "K"), Sensor("door"))


@pytest.mark.parametrize(
    ("text", "old", "new", "at", "words"),
    [
        (SPEC, "(declare-unsafe (> x 5))", "", "(spec-version", "(declare-goal PREDICATE) or both"),
        (BOTH, "(seeds 0)", "(seeds 0) (allow-termination)", "(allow-", "none may end outside it"),
        (MAY_END, "termination)", "termination false)", "(allow-", "with nothing after it"),
        (SPEC, "(declare-unsafe", "(allow-termination) (declare-unsafe", "(allow-", "inside (certify-safety"),
        (
            REWARD,
            "(declare-policy",
            "(declare-goal terminated) (declare-policy",
            "(declare-goal",
            "eventually",
        ),
        (SPEC, "(> x 5)", "step", "step)", "is a number"),
        (SPEC, "0.5", "[0, 0]", "[0, 0]", "above 0 for at least one sensor"),
        (SPEC, "0.5", "[]", "[]))", "above 0 for at least one sensor"),
        (SPEC, "0.5", "[1, -2]", "-2", "at least 0"),
        (SPEC, "0.5", "[1, 1e-200]", "1e-200", "0, or from 1e-30"),
        (SPEC, "0.5", "[[1, 2], [3]]", "[[1", "differ in length"),
        (SPEC, "0.5", "[[1], 3]", "[[1", "differ in length"),
        (SPEC, "0.5", "[1, [3]]", "[3]", "a number"),
        (SPEC, "0.5)", "[0.1]) (search-up-to 0.5)", "(search-up", "must be at least 1"),
        (SPEC, "(declare-state", '(sensors ["a" "b" "c"]) (declare-state', '["a"', '["NAME", "UNIT"]'),
        (ACTIONS, "radius 3", "radius [3]", "[3]", "a number"),
        (LISTS, "[0.1, 0, 0.1, 0]", "[0.1, 0.1, 0.1, 0]", "[0.2, 0", "sensor 1 (counting from 0) can be"),
        (LISTS, "[0.1, 0, 0.1, 0]", "0.1", "[0.2, 0", "sensor 1 (counting from 0) can be"),
        (LISTS, "[0.1, 0, 0.1, 0]", "[0.1, 0]", "[0.1, 0]", "lists 2 sensors, and the noise 4"),
        (MEDIAN, "noise 0.25", "noise [1, 1, 1, 1]", "(gaussian", "put it first"),
    ],
)
def test_refusals(text, old, new, at, words):
    assert_refused(edit(text, old, new), at, words)
