import numpy as np
import pytest

import tests.spec.simulators.toy  # noqa: F401
from reinproof.commands.authoring import lint
from reinproof.preflight.emptiness import is_contradiction
from reinproof_spec.errors import InputError
from reinproof_spec.language import parse_spec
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
        '(gaussian-noise 0.1) (network g "sine.onnx") (median 5) (network q "home.onnx")',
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
    net.save(folder / "sine.onnx", net.Sin(net.input))
    net = Net([1, 1])
    net.save(folder / "unbounded.onnx", net.dense(net.Sin(net.input), *home))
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
PICTURE = edit(edit(SAFETY, "home", "picture"), 'Line-v0"', 'PictureLine-v0" (option "brightness" 0)')
GOAL = SAFETY + "(declare-goal (< x 1))"
CLIFF = edit(SAFETY, '"edge" 5', '"edge" 2')
FAULTS = [
    (SAFETY, "home", "absent", "error", "models", "absent.onnx"),
    (SAFETY, "home", "wide", "error", "policy", "takes 2 numbers"),
    (SAFETY, "home", "unbounded", "error", "operators", "sin0"),
    (SAFETY, '"edge"', '"egde"', "error", "simulator", "did you mean 'edge'"),
    (SAFETY, '"position"', '"positon"', "error", "simulator", "position"),
    (SAFETY, "horizon 4", "horizon 31", "error", "simulator", "after 30 steps"),
    (SAFETY, "toy/Line", "toy/UnseededLine", "error", "simulator", "not reproducible"),
    (PICTURE, "", "", "error", "simulator", "blank images"),
    (SAFETY, '"start" 2', '"stride" 0', "warning", "observations", "blank"),
    (SAFETY, "(> x 4)", "(and (> x 4) (< x -4))", "error", "predicate", "is empty"),
    (MAY_END, "(> x 4)", "(> x 7)", "warning", "predicate", "terminated first"),
    (SAFETY, "(> x 4)", "(> x 1)", "error", "predicate", "holds at the start, from seed 7"),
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
    (REWARD, "at-least 1", "at-least 3", "warning", "return", "before any attack"),
    (REWARD, "at-least 1", "at-least 0", "warning", "return", "Any policy meets"),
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
    assert complaints(preflight(folder, query, networks=folder / "sine.onnx")) == [("error", "operators")]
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
        ("(or (and on false) (and (== x 3) (!= x 3)))", True),
        ("(and (== on true) (> (* x x) 100) (< x 0))", False),
    ],
)
def test_contradictions(predicate, is_empty):
    states = '(declare-state n Int [2] "n") (declare-state on Bool [] "on") (declare-state x'
    spec = parse_spec(edit(edit(SAFETY, "(> x 4)", predicate), "(declare-state x", states), "a")
    assert is_contradiction(spec.query.unsafe, spec.environment.states) == is_empty
