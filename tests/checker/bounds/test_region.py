from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linprog, minimize

from reinproof.bounds import Region
from reinproof.bounds.region import LinearForm
from reinproof_verify.bounds import regions


def random_case(seed, norm):
    center, row, normal = torch.from_numpy(np.random.default_rng(seed).normal(size=(3, 1, 6)))
    constant = -(normal * center).sum(1) + 0.3 * normal.norm() * (seed % 3 - 1)
    return replace(Region.ball(center, 0.5, norm), cut=LinearForm(normal, constant)), row


@pytest.mark.parametrize("seed", range(9))
def test_a_cut_box_matches_linear_programming(seed):
    region, row = random_case(seed, "linf")
    box = list(zip(region.lower[0].tolist(), region.upper[0].tolist(), strict=True))

    def least(objective):
        return linprog(
            objective, region.cut.coefficients.numpy(), -region.cut.constant.numpy(), bounds=box
        ).fun

    assert region.minimum(row[None]).item() == pytest.approx(least(row[0].numpy()))
    lower, upper = region.box_within(region.cut)
    assert lower[0].tolist() == pytest.approx([least(axis) for axis in np.eye(6)])
    assert upper[0].tolist() == pytest.approx([-least(-axis) for axis in np.eye(6)])


@pytest.mark.parametrize("seed", range(9))
def test_a_cut_ball_matches_a_general_solver(seed):
    region, row = random_case(seed, "l2")
    center, normal = region.l2.center[0].numpy(), region.cut.coefficients[0].numpy()
    constraints = [
        {"type": "ineq", "fun": lambda x: 0.25 - ((x - center) ** 2).sum()},
        {"type": "ineq", "fun": lambda x: -(normal @ x + region.cut.constant.item())},
    ]
    solved = minimize(lambda x: row[0].numpy() @ x, center, constraints=constraints, tol=1e-10)
    assert region.minimum(row[None]).item() == pytest.approx(solved.fun, abs=1e-5)


def test_each_frame_has_its_own_ball_and_fixed_coordinates_stay():
    perturbable = np.array([True, True, False] * 2)
    region = Region.ball(np.zeros((1, 6)), 2.0, "l2", frames=2, scales=perturbable)
    row = torch.tensor([[3.0, 4, 100, 5, 12, 100]], dtype=torch.float64)
    assert region.minimum(row[None]).item() == pytest.approx(-2 * (5 + 13))
    assert (region.minimizer(row) * row).sum().item() == pytest.approx(-2 * (5 + 13))
    assert region.project(row)[0].tolist() == pytest.approx([1.2, 1.6, 0, 10 / 13, 24 / 13, 0])


def test_clipping_never_empties_a_region():
    region = Region.ball(np.array([[5.0, 0.9]]), 0.5, "linf", floor=0.0, ceiling=1.0)
    assert region.lower.tolist() == [[4.5, 0.4]]
    assert region.upper.tolist() == [[5.0, 1.0]]


@pytest.mark.parametrize("seed", range(6))
def test_a_cut_ellipsoid_is_a_cut_ball_in_other_units(seed):
    ball, row = random_case(seed, "l2")
    scales = torch.tensor([0.01, 1, 30, 2, 0.5, 7], dtype=torch.float64)
    cut = LinearForm(ball.cut.coefficients / scales, ball.cut.constant)
    ellipsoid = replace(Region.ball(ball.l2.center * scales, 0.5, "l2", scales=scales), cut=cut)
    least = ball.minimum(row[None]).item()
    assert ellipsoid.minimum(row[None] / scales).item() == pytest.approx(least)
    torch.testing.assert_close(ellipsoid.minimizer(row / scales), ball.minimizer(row) * scales)
    torch.testing.assert_close(ellipsoid.project(row * scales), ball.project(row) * scales)

    own = regions.Ball(ellipsoid.l2.center.numpy(), np.array([0.5]), scales.square().numpy()[:, None])
    theirs = regions.Regions(
        ellipsoid.lower.numpy(), ellipsoid.upper.numpy(), own, tuple(map(np.asarray, cut))
    )
    assert theirs.least((row / scales).numpy(), np.zeros(1, int)) == pytest.approx([least])
