"""Chooses a dual point from pilot returns. Nothing here is trusted: a poor point only lowers the bound."""

import contextlib
import math
import warnings
from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from reinproof.receps.budgets import Budget
from reinproof.receps.duals import DualPoint
from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import Divergence

_ATOMS = 128
_SLOPES = np.concatenate(([1.0], np.geomspace(1.05, 1000, 48)))
# The conjugate exponents beta / (beta - 1), as the small fractions that cvxpy represents exactly.
_EXPONENTS = (-8, -4, -2, -1, -1 / 2, -1 / 4, 33 / 32, 17 / 16, 9 / 8, 5 / 4, 3 / 2, 2, 3, 4, 6, 8, 12, 16)


def choose_point(divergence: Divergence, pilot: Floats, budget: Budget, slack: float) -> DualPoint:
    """The point whose bound, confidence step included, is best on the pilot's rescaled returns."""
    quantiles = np.quantile(pilot, (np.arange(_ATOMS) + 0.5) / _ATOMS)
    atoms, counts = np.unique(quantiles, return_counts=True)
    # The confidence step costs at most what a further mass of `slack` at the floor would.
    atoms, masses = np.append(atoms, 0), np.append(counts / _ATOMS, slack)
    atoms, masses = atoms[masses > 0], masses[masses > 0]
    if divergence == "renyi":
        points = [DualPoint(divergence, -1, 1e-9, 0.5), *_renyi_points(atoms, masses, budget)]
    else:
        points = [DualPoint(divergence, 0, 0, 1), *_hockey_stick_points(divergence, atoms, masses, budget)]
    return max(points, key=lambda point: point.value(pilot, budget, slack))


def _solved(program: cp.Problem) -> bool:
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(cp.SolverError):
        program.solve(solver=cp.CLARABEL)
        return program.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
    return False


def _hockey_stick_points(
    divergence: Divergence, atoms: Floats, masses: Floats, budget: Budget
) -> Iterator[DualPoint]:
    """The best nu is the least feasible one, eta, which leaves a linear program for each slope."""
    eta, slope, excess = cp.Variable(), cp.Parameter(nonneg=True), cp.Parameter(nonneg=True)
    objective = eta - excess * eta - slope * (masses @ cp.pos(eta - atoms))
    program = cp.Problem(cp.Maximize(objective), [eta >= 0, eta <= 1])
    for order in _SLOPES[:1] if divergence == "total-variation" else _SLOPES:
        slope.value, excess.value = order, budget.hockey_stick(order)
        if _solved(program):
            best = max(float(eta.value), 0)
            yield DualPoint(divergence, best, best, float(order))


def _renyi_points(atoms: Floats, masses: Floats, budget: Budget) -> Iterator[DualPoint]:
    """The best nu has a closed form, which leaves Holder's inequality: a weighted p-norm for each order."""
    for exponent in _EXPONENTS:
        order = exponent / (exponent - 1)
        moment, sign = budget.moment(order), math.copysign(1, exponent)
        if not 0 < moment < math.inf:
            continue
        eta = cp.Variable()
        gaps = cp.pos(eta - atoms) if sign > 0 else atoms - eta
        norm = cp.pnorm(cp.multiply(masses ** (1 / exponent), gaps), exponent)
        program = cp.Problem(cp.Maximize(eta - sign * moment ** (1 / order) * norm), [cp.abs(eta) <= 100])
        if _solved(program) and (size := float(norm.value)) > 0:
            yield DualPoint("renyi", float(eta.value), size / (order * moment ** (1 / exponent)), order)
