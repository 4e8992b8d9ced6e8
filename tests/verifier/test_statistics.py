"""The verifier's statistics, against SciPy, linear programs and simulation."""

import itertools

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from reinproof_verify.binomial import lower_limit
from reinproof_verify.reward import bands
from reinproof_verify.reward.budgets import NO_ATTACK, GaussianShift, RandomisedResponse
from reinproof_verify.reward.duals import dual_value


@pytest.mark.parametrize(("successes", "trials"), [(0, 5), (1, 5), (5, 5), (9_990, 10_000)])
def test_the_binomial_limit_is_scipys(successes, trials):
    expected = stats.binomtest(successes, trials, alternative="greater").proportion_ci(0.99).low
    assert lower_limit(successes, trials, 0.01) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("count", "gap"), [(1, 0.9), (10, 0.4), (200, 0.1), (255, 0.25)])
def test_the_miss_probability_of_a_straight_band_is_kolmogorov_smirnovs(count, gap):
    chances = np.maximum(1 - np.arange(count) / count - gap, 0)
    assert bands.miss_probability(chances, count) == pytest.approx(stats.ksone.sf(gap, count), rel=1e-8)


def test_the_miss_probability_of_a_thinned_band_matches_simulation():
    count, trials = 4200, 1000
    band = bands.rank_band(np.arange(count) + 1.0, 0, 0.5, 0.002)
    ordered = np.sort(np.random.default_rng(0).random((trials, count)))[:, band.thresholds.astype(int) - 1]
    assert len(band.chances) < count
    misses = int((ordered > 1 - band.chances).any(axis=1).sum())
    assert stats.binomtest(misses, trials, bands.miss_probability(band.chances, count)).pvalue > 0.01


def test_the_limits_on_a_mean_hold_and_close_in():
    returns = np.random.default_rng(0).beta(2, 3, 20_000)
    lower = bands.rank_band(returns, 0, 0.01).bound(NO_ATTACK)
    assert 0.39 < lower < 0.4 < bands.upper_limit(returns, 1, 0.01, NO_ATTACK) < 0.415
    attacked = integrate.quad(lambda t: stats.norm.cdf(stats.norm.ppf(stats.beta.sf(t, 2, 3)) - 1), 0, 1)[0]
    lower = bands.rank_band(returns, 0, 0.01).bound(GaussianShift(1))
    assert (
        attacked - 0.01
        < lower
        < attacked
        < bands.upper_limit(returns, 1, 0.01, GaussianShift(1))
        < attacked + 0.015
    )


def test_the_threshold_band_sums_its_tails():
    returns = np.repeat([0.0, 1, 2, 3], [10, 20, 30, 40])
    tails = [stats.beta.ppf(0.01 / 3, c, 101 - c) for c in (90, 70, 40)]
    bound = bands.threshold_band(returns, 0.0, 3.5, 0.01).bound(NO_ATTACK)
    assert bound == pytest.approx(sum(tails))


def test_gaussian_divergences_are_their_integrals():
    shift = GaussianShift(1.0)
    assert shift.hockey_stick(2) == pytest.approx(0.19061, abs=1e-5)
    assert NO_ATTACK.hockey_stick(0.75) == 0.25
    for order in 0.5, 3:
        moment = stats.norm.expect(lambda z, order=order: np.exp(order * (z - 0.5)), lb=-20, ub=20)
        assert shift.moment(order) == pytest.approx(moment)


@pytest.mark.parametrize(("actions", "chance", "steps"), [(2, 0.2, 3), (3, 0.3, 3), (4, 0.5, 2), (2, 0.2, 0)])
def test_randomised_response_is_the_best_test_over_all_sequences(actions, chance, steps):
    one = np.array([1 - chance, *[chance / (actions - 1)] * (actions - 1)])
    sequences = np.array(list(itertools.product(range(actions), repeat=steps)), int)
    clean, attacked = one[sequences].prod(axis=1), np.roll(one, 1)[sequences].prod(axis=1)
    budget = RandomisedResponse(one[0], one[1], steps)
    for probability in 0, 0.3, 0.9, 0.99:
        best = optimize.linprog(attacked, [-clean], [-probability], bounds=(0, 1)).fun
        assert budget.least_chance(np.array(probability)) == pytest.approx(best, abs=1e-9)
    for order in 0.5, 2.5:
        assert budget.hockey_stick(order) == pytest.approx(np.maximum(attacked - order * clean, 0).sum())
        assert budget.moment(order) == pytest.approx((clean * (attacked / clean) ** order).sum())


@pytest.mark.parametrize("divergence", ["hockey-stick", "renyi"])
@pytest.mark.parametrize("budget", [GaussianShift(0.7), RandomisedResponse(0.6, 0.2, 2)])
def test_no_dual_point_beats_neyman_pearson(divergence, budget):
    generator, returns = np.random.default_rng(0), 1.0 * (np.arange(100) < 95)
    values = []
    for eta, nu, order in generator.uniform([0, 0.05, 1.5], [2, 1, 4], (500, 3)):
        below = divergence == "renyi" and order > 3
        point = [-eta, 4 * nu, 1 / order] if below else [eta, nu + eta * (divergence != "renyi"), order]
        values.append(dual_value(divergence, np.array(point), budget, returns, alpha=1.0))
    best = budget.least_chance(np.array(0.95))
    assert 0.6 * best < max(values) <= best
