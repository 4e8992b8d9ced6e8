"""An error for each sensor, against closed forms."""

import numpy as np
import pytest

import reinproof
from reinproof_spec.errors import InputError
from reinproof_spec.language import read_spec
from testkit.marabou import solve_with_marabou
from testkit.models import write_mlp
from tests.checker.commands.export.test_vnnlib import instances
from tests.checker.tasc.worlds import BALANCE, POLE, balancer, exact_radius, line

ERRORS = [0.02, 0.1, 0.002, 0.05]


def exact_multiple(seed, errors, dual_norm):
    """A step needs its score's distance from 0, over the dual norm of the weights times the errors."""
    distance = exact_radius(seed, 8, dual_norm) * np.linalg.norm(BALANCE, dual_norm)
    return distance / np.linalg.norm(BALANCE * np.array(errors), dual_norm)


@pytest.mark.parametrize(("norm", "dual_norm"), [("linf", 1), ("l2", 2)])
@pytest.mark.parametrize("errors", [ERRORS, [3, 0, 0.01, 0]])
def test_a_linear_policys_multiple_is_just_below_the_exact_one(desk, norm, dual_norm, errors):
    balancer(desk.model)
    query = f"(horizon 8) (seeds 0 1) (radius {errors}) (search-up-to 1000)"
    for start in desk.check(POLE, query, attack=f"{norm} per-step").starts:
        exact = exact_multiple(start.seed, errors, dual_norm)
        assert 0.98 * exact <= start.radius <= exact <= start.attack_radius <= 1.02 * exact


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_each_frame_of_a_history_has_the_same_errors(desk, norm):
    """The same linear score, through ReLUs and from the newest frame of a history."""
    weights = np.concatenate([np.zeros(4), BALANCE])
    write_mlp(desk.model, [([weights, -weights], [0, 0]), ([[0, 0], [1, -1]], [0, 0])])
    query = f"(horizon 8) (seeds 0) (radius {ERRORS}) (search-up-to 1000)"
    (start,) = desk.check(POLE, query, attack=f"{norm} per-step", stages="(history 2 (pad zeros))").starts
    exact = exact_multiple(0, ERRORS, 1 if norm == "linf" else 2)
    assert 0.98 * exact <= start.radius <= exact <= start.attack_radius <= 1.02 * exact


def test_a_list_may_have_the_observations_shape(desk):
    """Only one pixel is read, and moves the walker from 20 up."""
    write_mlp(desk.model, [(np.outer([0, 0, 1], np.eye(256)[17]), [-99, 20, 0])])
    errors = np.full((16, 16), 100)
    errors[1, 1] = 4
    query = f"(horizon 1) (seeds 0) (radius {errors.tolist()}) (search-up-to 9)"
    claim = desk.check(line("PictureLine", wall=0.5), query).claim
    assert 4.9 < claim.radius < 5 <= claim.attack_radius < 5.1


@pytest.mark.parametrize(
    ("errors", "found"), [("[1, 1, 1]", r"length 3 and shape \[3\]"), ("[[1, 1], [1, 1]]", "2, 2")]
)
def test_a_list_that_does_not_fit_is_refused_with_both_shapes(desk, errors, found):
    balancer(desk.model)
    with pytest.raises(InputError, match=rf"{found}.* has length 4 and shape \[4\]"):
        desk.check(POLE, f"(horizon 8) (seeds 0) (radius {errors})")


def test_the_sentence_the_report_and_the_export_use_each_sensors_error(desk):
    balancer(desk.model)
    claim = desk.check(POLE, "(horizon 8) (seeds 0) (radius [0.02, 0, 0.002, 0.05]) (search-up-to 99)").claim
    certificate = desk.folder / "safety.cert.json"
    sentence = reinproof.verify(certificate, desk.keys.public, workers=1).summary
    assert f"cart velocity: 0 m/s, pole angle: {claim.radius * 0.002:.4f}"[:-1] in sentence
    assert "[0.02, 0, 0.002, 0.05]" in sentence

    reinproof.report(certificate, desk.folder / "report.html", workers=1)
    page = (desk.folder / "report.html").read_text()
    assert "pole angle (rad)" in page
    assert "cannot be drawn" not in page

    exported = reinproof.export_vnnlib(certificate, desk.folder / "out", workers=1)
    model, query = instances(exported.folder)[0]
    assert solve_with_marabou(model, query) == "unsat"
    (case,) = read_spec(query).cases
    widths = np.subtract(case.upper, case.lower) / 2
    assert widths == pytest.approx(claim.radius * np.array([0.02, 0, 0.002, 0.05]), abs=1e-6)
