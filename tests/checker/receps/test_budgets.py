import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from reinproof.receps.budgets import ActionBudget, GaussianBudget
from reinproof.receps.duals import DualPoint
from reinproof.receps.solver import choose_point


def best_attack(slope, steps, changes, chance, actions):
    """The greatest Q(S) - slope P(S), over all events and all attackers, who adapt to the history."""

    def executed(intended):
        return np.where(np.arange(actions) == intended, 1 - chance, chance / (actions - 1))

    def value(history, left, clean, attacked):
        if len(history) == steps:
            return max(attacked - slope * clean, 0)
        own = sum(history) % actions  # the policy's intention depends on the history too
        return max(
            sum(
                value((*history, a), left - (forced != own), clean * p, attacked * q)
                for a, (p, q) in enumerate(zip(executed(own), executed(forced), strict=True))
            )
            for forced in (range(actions) if left else [own])
        )

    return value((), changes, 1, 1)


@pytest.mark.parametrize(
    ("steps", "changes", "chance", "actions"),
    [
        (4, 0, 0.2, 2),
        (4, 1, 0.2, 2),
        (5, 3, 0.2, 2),
        (3, 2, 0.3, 3),
        (3, 3, 0.1, 3),
        (3, 2, 0.9, 3),
        (2, 1, 0.4, 5),
    ],
)
def test_the_l0_curve_equals_a_dynamic_program_over_all_adaptive_attackers(steps, changes, chance, actions):
    slopes = ((1 - chance) * (actions - 1) / chance) ** np.arange(-changes, changes + 1)
    excesses = np.array([best_attack(slope, steps, changes, chance, actions) for slope in slopes])
    clean = np.linspace(0, 1, 201)
    least = (1 - excesses[:, None] - slopes[:, None] * (1 - clean)).max(axis=0).clip(0)
    budget = ActionBudget(changes, chance, actions)
    assert budget.least_probability(clean) == pytest.approx(least, abs=1e-10)
    assert [budget.hockey_stick(slope) for slope in slopes] == pytest.approx(excesses, abs=1e-12)


def test_known_values():
    assert ActionBudget(3, 0.2, 2).least_probability(np.array([0.99])) == pytest.approx(0.48)
    assert GaussianBudget(1).hockey_stick(2) == pytest.approx(0.19061, abs=1e-5)
    assert GaussianBudget(1.5).hockey_stick(1) == pytest.approx(2 * norm.cdf(0.75) - 1)


def test_huge_budgets_leave_nothing():
    clean = np.array([0, 0.5, 1 - 1e-9])
    for budget in (GaussianBudget(np.inf), ActionBudget(2000, 0.1, 3)):
        assert budget.least_probability(clean) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("order", [0.3, 2.5])
def test_moments_match_their_definition(order):
    integral, _ = quad(lambda x: norm.pdf(x - 0.8) ** order * norm.pdf(x) ** (1 - order), -15, 15)
    assert GaussianBudget(0.8).moment(order) == pytest.approx(integral)
    one_step = np.array([0.7, 0.15, 0.15])
    clean = np.outer(one_step, one_step)
    attacked = np.outer(np.roll(one_step, 1), np.roll(one_step, 1))
    assert ActionBudget(2, 0.3, 3).moment(order) == pytest.approx(
        (attacked**order * clean ** (1 - order)).sum()
    )


@pytest.mark.parametrize("divergence", ["hockey-stick", "total-variation", "renyi"])
@pytest.mark.parametrize(
    "budget", [GaussianBudget(0), GaussianBudget(1), GaussianBudget(40), ActionBudget(2, 0.3, 3)]
)
def test_a_dual_stays_below_the_neyman_pearson_value_and_the_solver_beats_random_points(divergence, budget):
    random = np.random.default_rng(0)
    shares = np.repeat([0.25, 1.0], [16, 112])
    truth = np.array([0.25, 0.75]) @ budget.least_probability(np.array([1, 112 / 128]))
    solved = choose_point(divergence, shares, budget, 0).value(shares, budget, 0)
    orders = np.exp(random.normal(size=300)) if divergence != "total-variation" else np.ones(300)
    points = zip(random.uniform(-1, 2, 300), np.exp(random.normal(size=300)), orders, strict=True)
    guessed = max(DualPoint(divergence, *point).value(shares, budget, 0) for point in points)
    assert max(solved, guessed) <= truth + 1e-9
    assert max(solved, 0) >= guessed - 0.01
