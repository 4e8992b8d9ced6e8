"""Median smoothing with an error and a sigma for each sensor, goals, and early ends."""

import pytest

from reinproof_spec.language import parse_spec
from reinproof_spec.language.status import Status
from reinproof_verify.safety.evidence import read_starts
from testkit.models import write_mlp
from tests.checker.median.worlds import DECIDE, LINE, SEE, true_radius
from tests.checker.receps import worlds  # noqa: F401

LEDGE = """(declare-environment "RewardLedge-v0" (option "actions" 3)) (declare-unsafe terminated)"""


@pytest.mark.parametrize(
    ("before", "errors", "deviation", "slope"),
    [
        ("(gaussian-noise 0.5)", "[0.1, 0.05]", 0.5, 0.1),
        ("(gaussian-noise [0.5, 0])", "[0.1, 0]", 0.5, 0.1),
        ("(gaussian-noise [0.5, 10])", "[0.1, 1]", 0.5, 0.1),
        ("(gaussian-noise [0.5, 10])", "0", 0.5, 1),
        ("(normalize 0 [2, 100] 99) (gaussian-noise 0.5)", "[0.2, 9]", 0.5, 0.1),
    ],
)
def test_the_sensor_with_the_worst_ratio_sets_the_radius(desk, before, errors, deviation, slope):
    """The policy leaves the ledge if the first sensor's median passes 1."""
    desk.see([1, 0])
    write_mlp(desk.folder / "q.onnx", [([[0], [0], [1]], [1, -100, 0])])
    stages, query = f"{before} {SEE} (median 101) {DECIDE}", f"(radius {errors}) (search-up-to 100)"
    claim, truth = desk.check(desk.spec(stages, query, world=LEDGE)).claim, true_radius(1, deviation, slope)
    assert 0.85 * truth <= claim.radius <= truth < claim.attack_radius <= 1.3 * truth


def test_a_sensor_that_is_not_read_counts_too_since_the_smoothed_stages_are_a_black_box(desk):
    desk.see([1, 0])
    write_mlp(desk.folder / "q.onnx", [([[0], [0], [1]], [1, -100, 0])])
    stages = f"(gaussian-noise [0.5, 10]) {SEE} (median 101) {DECIDE}"
    claim = desk.check(desk.spec(stages, "(radius [0.1, 6]) (search-up-to 100)", world=LEDGE)).claim
    assert 0.85 < claim.radius / true_radius(1, 0.5, 0.5 * 6 / 10) <= 1


@pytest.mark.parametrize(
    ("requirement", "options", "failure"),
    [
        ("(declare-goal (>= x 3))", "", None),
        ("(declare-goal (>= x 4))", "", Status.GOAL_MISSED),
        ("(declare-unsafe (< x 0))", '(option "edge" 1.5)', Status.ENDED_EARLY),
    ],
)
def test_a_walker_who_always_steps_right(desk, requirement, options, failure):
    desk.see([1])
    desk.move_above(-50)
    world = LINE.splitlines()[0].replace("(declare-state", f"{options} (declare-state") + requirement
    certificate = desk.check(desk.spec(query="(radius 0.1)", world=world))
    (start,) = read_starts(parse_spec(certificate.spec_text, "spec"), certificate.evidence)
    assert certificate.claim.verdict == ("certified" if failure is None else "violated")
    assert (start.counterexample and start.counterexample.failure) == failure
