import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import reinproof
import tests.spec.simulators.toy  # noqa: F401
from reinproof.commands.authoring import lint
from reinproof.preflight.emptiness import is_contradiction
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
from reinproof_spec.language.evaluate import holds
from testkit.models import Net, write_mlp, write_random_mlp
from tests.spec.language.refusals import edit

# The policy walks back to 0, so it earns 1 at each of its 30 steps.
SAFETY = """(spec-version <1.0>)
(declare-environment "toy/Line-v0" (option "start" 2) (option "edge" 5) (option "max_episode_steps" 30)
  (declare-state x Real [] "position"))
(declare-policy (network q "home.onnx") (action argmax))
(declare-unsafe (> x 4))
(declare-perturbation observation linf per-step)
(certify-safety (horizon 4) (seeds 7 8) (radius 0.1))
"""
MAY_END = edit(SAFETY, "(radius 0.1)", "(radius 0.1) (allow-termination)")
REWARD = """(spec-version <1.0>)
(declare-environment "toy/Line-v0" (option "start" 2) (declare-state x Real [] "position"))
(declare-policy (gaussian-noise 0.01) (network q "home.onnx") (action argmax))
(declare-perturbation observation l2 per-episode)
(certify-reward (horizon 4) (return-range 0 4) (discount 0.5) (episodes 50) (confidence 0.9)
  (radius 0.01) (at-least 1))
"""
MEDIAN = edit(
    edit(
        SAFETY,
        '(network q "home.onnx")',
        '(gaussian-noise 0.1) (network g "arctangent.onnx") (median 5) (network q "home.onnx")',
    ),
    "linf per-step)\n(certify-safety",
    "l2 per-step)\n(certify-safety (samples 1000) (confidence 0.9) (risk 0.1)",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lint")
    home = [[1], [0], [-1]], [0, 0.5, 0]
    write_mlp(folder / "home.onnx", [home])
    write_mlp(folder / "right.onnx", [([[0], [0], [0]], [0, 0, 1])])
    write_random_mlp(folder / "wide.onnx", [2, 3])
    write_random_mlp(folder / "picture.onnx", [256, 3])
    net = Net([1, 1])
    net.save(folder / "arctangent.onnx", net.Atan(net.input))
    net = Net([1, 1])
    net.save(folder / "unbounded.onnx", net.dense(net.Atan(net.input), *home))
    return folder


def preflight(folder, text, **options):
    (folder / "a.rlspec").write_text(text)
    return lint(folder / "a.rlspec", workers=1, **options)


def message(result, topic):
    return " ".join(finding.message for finding in result.findings if finding.topic == topic)


def complaints(result):
    return [(finding.level, finding.topic) for finding in result.findings if finding.level != "ok"]


def test_a_good_safety_spec(folder):
    result = preflight(folder, SAFETY)
    assert (result.passed, complaints(result), result.nominal_return) == (True, [], 30)
    assert "stay safe for 4 steps from seeds 7, 8" in result.question
    assert "replays exactly" in message(result, "simulator")
    assert "met it by step 3" in message(result, "predicate")
    assert "At least 8 states" in message(result, "cost")
    assert f"at most {2 * (3 + 9 + 27 + 81)} " in message(result, "cost")


@pytest.mark.parametrize("unsafe", ["", "(declare-unsafe (or (> x 4) (== step 3)))"])
def test_a_good_goal_ends_the_run_and_errors_are_read_back_by_name(folder, unsafe):
    text = edit(edit(GOAL, "(declare-unsafe (> x 4))", unsafe), "radius 0.1", "radius [0.1]")
    result = preflight(folder, edit(text, "(declare-state", '(sensors ["gap", "m"]) (declare-state'))
    assert complaints(result) == []
    assert "2 of 2 episodes reach the goal, by step 2" in message(result, "predicate")
    assert "by up to [gap 0.1 m] in linf" in result.question


def test_a_good_reward_spec_needs_no_bounds_but_its_floor_is_an_assumption(folder):
    result = preflight(folder, REWARD, networks=folder / "unbounded.onnx")
    assert (complaints(result), result.nominal_return) == ([("warning", "return")], 1 + 1 / 2 + 1 / 4 + 1 / 8)
    assert "assume that no episode" in message(result, "return")
    assert message(result, "cost").startswith("50 episodes")


def test_only_the_network_after_a_median_needs_bounds(folder):
    assert complaints(preflight(folder, MEDIAN)) == []
    assert complaints(preflight(folder, MEDIAN, networks={"q": folder / "unbounded.onnx"})) == [
        ("error", "operators")
    ]


EVENT = edit(REWARD, "(return-range 0 4) (discount 0.5)", "(return (never (> x 1)))")
EVENT = edit(EVENT, "at-least 1", "at-least 0.5")
PICTURE = edit(edit(SAFETY, "home", "picture"), 'Line-v0"', 'PictureLine-v0" (option "brightness" 0)')
GOAL = SAFETY + "(declare-goal (< x 1))"
CLIFF = edit(SAFETY, '"edge" 5', '"edge" 2')
SAMPLED = "(sample-starts 10) (confidence 0.999) (at-least 0.9)"
OBSERVED = edit(edit(PICTURE, '"position"', '"observation.0.0"'), '"brightness" 0', '"brightness" 9')
FAULTS = [
    (SAFETY, "home", "absent", "error", "models", "absent.onnx"),
    (SAFETY, "home", "wide", "error", "policy", "takes 2 numbers"),
    (SAFETY, "home", "unbounded", "error", "operators", "atan0"),
    (SAFETY, '"edge"', '"egde"', "error", "simulator", "did you mean 'edge'"),
    (SAFETY, '"position"', '"positon"', "error", "simulator", "position"),
    (SAFETY, "horizon 4", "horizon 31", "error", "simulator", "after 30 steps"),
    (SAFETY, "toy/Line", "toy/UnseededLine", "error", "simulator", "not reproducible"),
    (PICTURE, "", "", "error", "simulator", "blank images"),
    (SAFETY, '"start" 2', '"stride" 0', "warning", "observations", "blank"),
    (SAFETY, "(> x 4)", "(and (> x 4) (< x -4))", "error", "predicate", "is empty"),
    (MAY_END, "(> x 4)", "(> x 7)", "warning", "predicate", "terminated first"),
    (SAFETY, "(> x 4)", "(> x 1)", "warning", "predicate", "start, from seed 7. That is a violation"),
    (SAFETY, "(> x 4)", "(< x 1)", "warning", "predicate", "unsafe at step 2 of seed 7"),
    (SAFETY, "(> x 4)", "(> (/ 1 x) 4)", "error", "predicate", "division by zero"),
    (SAFETY, "(> x 4)", "(and (> x 4) (> step 4))", "error", "predicate", "at no step up to the horizon"),
    (SAFETY, "radius 0.1", "radius [0.1, 0.2]", "error", "simulator", "this list has length 2"),
    (SAFETY, "(declare-state", '(sensors "a" "b") (declare-state', "error", "simulator", "names 2 sensors"),
    (CLIFF, "home", "right", "warning", "predicate", "ends early, at step 1 of seed 7"),
    (GOAL, "(< x 1)", "(and (< x 1) (> x 2))", "error", "predicate", "The goal is empty"),
    (GOAL, "(< x 1)", "(> x 5)", "error", "predicate", "every state in it is unsafe"),
    (GOAL, "(< x 1)", "(< x 3)", "error", "predicate", "goal holds at the start, from seed 7"),
    (GOAL, "horizon 4", "horizon 1", "warning", "predicate", "seed 7 misses the goal within 1 step"),
    (SAFETY, "home", "right", "warning", "policy", "same action"),
    (EVENT, "", "", "warning", "predicate", "holds at the start"),
    (REWARD, "at-least 1", "at-least 2", "warning", "return", "before any attack"),
    (REWARD, "at-least 1", "at-least 0", "warning", "return", "Any policy meets"),
    (REWARD, "at-least 1", "at-least 3.9", "error", "cost", "episodes are needed"),
    (SAFETY, "(seeds 7 8)", SAMPLED, "error", "cost", "at least 66 sampled starts"),
    (OBSERVED, "(> x 4)", "(> x 255)", "error", "predicate", "the observation space has x from 0 to 255"),
    (EVENT, "(> x 1)", "(or (> x 1) (< x 2))", "error", "predicate", "holds in every state"),
    (REWARD, "range 0 4", "range 0 1.5", "error", "return", "outside (return-range"),
]


@pytest.mark.parametrize(
    ("text", "old", "new", "level", "topic", "words"), FAULTS, ids=[row[-1] for row in FAULTS]
)
def test_a_fault_is_found(folder, text, old, new, level, topic, words):
    result = preflight(folder, edit(text, old, new))
    assert (level, topic) in complaints(result)
    assert words in message(result, topic)
    assert result.passed == (level != "error")
    with reinproof.Checker(workers=1) as checker:
        assert (checker.check(folder / "a.rlspec").verdict == "error") == (level == "error")


def test_a_fault_that_only_a_trial_meets_is_a_warning(folder):
    """Random play reaches x = -3, and no path of the proof does."""
    result = preflight(folder, edit(SAFETY, "(> x 4)", "(or (> x 4) (> (/ 1 (+ x 3)) 4))"))
    assert complaints(result) == [("warning", "predicate")]
    assert "division by zero" in message(result, "predicate")
    assert reinproof.check(folder / "a.rlspec", workers=1).verdict == "certified"


def test_the_simulator_is_tried_even_without_the_model(folder):
    result = preflight(folder, edit(edit(SAFETY, "home", "absent"), "edge", "egde"))
    assert complaints(result) == [("error", "models"), ("error", "simulator")]
    assert [finding.cause.place.line for finding in result.findings] == [4, 2]


def test_a_fault_in_the_text_is_raised(folder):
    with pytest.raises(InputError, match=r"a\.rlspec:6:35: "):
        preflight(folder, edit(SAFETY, "linf", "l9"))


def test_a_plain_query(folder):
    query = (
        "(declare-const X_0 Real) (declare-const Y_0 Real) (assert (and (<= 0 X_0) (<= X_0 1) (<= Y_0 0)))"
    )
    assert complaints(preflight(folder, query)) == [("error", "models")]
    assert complaints(preflight(folder, query, networks=folder / "arctangent.onnx")) == [
        ("error", "operators")
    ]
    line = write_mlp(folder / "line.onnx", [(np.ones((1, 1)), [0])])
    assert complaints(preflight(folder, query, networks=line)) == []


@pytest.mark.parametrize(
    ("predicate", "is_empty"),
    [
        ("(and (> x 1) (< x 1))", True),
        ("(and (>= x 1) (>= 1 x))", False),
        ("(and (> x 1) (< x 1.0000001))", False),
        ("(< (abs x) 0)", True),
        ("(and (> (abs x) 2) (< x 1))", False),
        ("(and (> (abs x) 2) (< x 1) (not (< x -1)))", True),
        ("(and (> n[0] 1) (< n[0] 2))", True),
        ("(and (> n[0] 1) (< n[0] 2.5))", False),
        ("(and (> n[0] 1) (< n[1] 0))", False),
        ("(and on (not on))", True),
        ("(and (> (+ x n[0]) 3) (< x 1) (<= n[0] 2))", True),
        ("(and (>= (+ x n[0]) 3) (<= x 1) (<= n[0] 2))", False),
        ("(and (< x n[0]) (< n[0] n[1]) (< n[1] x))", True),
        ("(and (> (abs (- x n[0])) 2) (< (abs x) 1) (< (abs (/ n[0] 2)) 0.5))", True),
        ("(< (+ (* x x) 1) 0)", True),
        ("(> (sin x) 1)", True),
        ("(> (* x n[0]) 1)", False),
        ("(and (== (> x 1) on) (not on))", False),
        ("(or (and on false) (and (== x 3) (!= x 3)))", True),
        ("(and (== on true) (> (* x x) 100) (< x 0))", False),
    ],
)
def test_contradictions(predicate, is_empty):
    states = '(declare-state n Int [2] "n") (declare-state on Bool [] "on") (declare-state x'
    spec = parse_spec(edit(edit(SAFETY, "(> x 4)", predicate), "(declare-state x", states), "a")
    assert is_contradiction(spec.query.unsafe, spec.environment.states) == is_empty


_TERMS = st.recursive(
    st.sampled_from(["x", "n[0]", "1", "-2", "0.5"]),
    lambda terms: (
        st.builds("({} {} {})".format, st.sampled_from("+-*"), terms, terms)
        | st.builds("(abs {})".format, terms)
    ),
    max_leaves=3,
)
_PREDICATES = st.recursive(
    st.builds("({} {} {})".format, st.sampled_from(["<", "<=", ">", ">=", "==", "!="]), _TERMS, _TERMS),
    lambda parts: (
        st.builds("({} {} {})".format, st.sampled_from(["and", "and", "or"]), parts, parts)
        | st.builds("(not {})".format, parts)
    ),
    max_leaves=5,
)


@settings(max_examples=150)
@given(_PREDICATES)
def test_a_set_that_holds_a_state_is_never_called_empty(predicate):
    assume("x" in predicate or "n[" in predicate)
    states = '(declare-state n Int [1] "n") (declare-state x'
    spec = parse_spec(edit(edit(SAFETY, "(> x 4)", predicate), "(declare-state x", states), "a")
    x, n = (axis.ravel() for axis in np.meshgrid(np.arange(-16, 17) / 4, np.arange(-4, 5)))
    if holds(spec.query.unsafe, {"x": x, "n": n[:, None]}, len(x)).any():
        assert not is_contradiction(spec.query.unsafe, spec.environment.states)
