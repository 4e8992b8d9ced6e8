import numpy as np
import pytest
from scipy.special import smirnov
from scipy.stats import norm

from reinproof.receps import ranks
from reinproof.receps.bands import exact_bound, upper_limit
from reinproof.receps.budgets import GaussianBudget
from reinproof.receps.comparison import fell_significantly
from testkit.reward_limits import clopper_pearson, dkw

COUNT, ALPHA = 10_000, 0.01
RETURNS = {
    "perfect": lambda random: np.full(COUNT, 200.0),
    "rare failures": lambda random: np.where(
        random.random(COUNT) < 0.001, random.integers(9, 200, COUNT), 200
    ),
    "some failures": lambda random: np.where(
        random.random(COUNT) < 0.03, random.integers(9, 200, COUNT), 200
    ),
    "geometric": lambda random: np.minimum(200, 8 + random.geometric(0.02, COUNT)),
    "all or nothing": lambda random: 200 * (random.random(COUNT) < 0.8),
    "uniform": lambda random: 200 * random.random(COUNT),
    "bell": lambda random: 200 * random.beta(8, 2, COUNT),
    "spike": lambda random: random.normal(150, 0.01, COUNT),
}


def moved(shift):
    return lambda probabilities: norm.cdf(norm.ppf(probabilities) - shift)


@pytest.mark.parametrize("name", RETURNS)
@pytest.mark.parametrize("shift", [0, 1, 2, 3])
def test_exact_is_within_one_percent_of_clopper_pearson_and_dkw(name, shift):
    returns = RETURNS[name](np.random.default_rng(1)).astype(float)
    ours = exact_bound(returns, (0, 200), 1 - ALPHA, GaussianBudget(shift))
    assert ours >= 0.99 * max(
        clopper_pearson(returns, 200, ALPHA, moved(shift)), dkw(returns, ALPHA, moved(shift))
    )


@pytest.mark.parametrize("shift", [0, 1, 2, 3])
def test_exact_is_within_one_percent_of_dkw_where_dkw_is_at_its_best(shift):
    for successes in range(4000, 6000, 97):
        returns = 200.0 * (np.arange(COUNT) < successes)
        ours = exact_bound(returns, (0, 200), 1 - ALPHA, GaussianBudget(shift))
        assert ours >= 0.99 * dkw(returns, ALPHA, moved(shift))


@pytest.mark.parametrize("high", [1, 5, 30])
@pytest.mark.parametrize("shift", [0, 1, 3])
def test_whole_returns_on_a_narrow_range_lose_nothing_to_clopper_pearson(high, shift):
    pilot, returns = np.split(np.random.default_rng(2).binomial(high, 0.9, 32 + COUNT).astype(float), [32])
    ours = exact_bound(returns, (0, high), 1 - ALPHA, GaussianBudget(shift), pilot)
    assert ours == pytest.approx(clopper_pearson(returns, high, ALPHA, moved(shift)), abs=2e-7 * high)
    assert ours >= 0.99 * dkw(returns, ALPHA, moved(shift))


@pytest.mark.parametrize("count", [1, 2, 30, 250])
def test_miss_probability_matches_the_theorems_of_daniels_and_smirnov(count):
    shares = np.arange(count, 0, -1) / count
    assert ranks.miss_probability(count, 0.03 * shares) == pytest.approx(0.03, rel=1e-9)
    assert ranks.miss_probability(count, np.maximum(shares - 0.1, 0)) == pytest.approx(smirnov(count, 0.1))


def test_the_rank_band_misses_as_often_as_it_says():
    count, runs, alpha = 1000, 6000, 0.2
    order_statistics = np.sort(np.random.default_rng(3).random((runs, count)))[:, ranks.ranks(count) - 1]
    missed = (1 - order_statistics < ranks.calibrated_limits(count, alpha)).any(axis=1).mean()
    assert missed == pytest.approx(0.985 * alpha, abs=3 * np.sqrt(alpha * (1 - alpha) / runs))


@pytest.mark.parametrize("count", [1, 3, 100, 5000])
@pytest.mark.parametrize("alpha", [0.9, 0.05, 1e-12])
def test_calibration_never_overspends(count, alpha):
    assert 0.9 * alpha < ranks.miss_probability(count, ranks.calibrated_limits(count, alpha)) < 0.999 * alpha


def test_the_upper_limit_covers_the_mean_and_is_close_to_it():
    limits = np.array([upper_limit(row, 1, 0.1) for row in np.random.default_rng(4).random((100, 300))])
    assert (limits < 0.5).mean() <= 0.1
    assert limits.mean() < 0.6


@pytest.mark.parametrize("returns", [[], [np.nan], [-1.0], [201.0]])
def test_returns_outside_the_range_prove_nothing(returns):
    with pytest.raises(ValueError, match="must lie in"):
        exact_bound(np.array(returns), (0, 200), 0.99, GaussianBudget(1))


@pytest.mark.parametrize("name", ["perfect", "rare failures", "uniform"])
def test_another_seed_is_rarely_a_significant_fall(name):
    random = np.random.default_rng(5)
    assert sum(fell_significantly(RETURNS[name](random), RETURNS[name](random), 0.95) for _ in range(20)) <= 2


def test_a_small_real_fall_is_significant_and_a_rise_is_not():
    random = np.random.default_rng(6)
    perfect, uniform = RETURNS["perfect"](random), RETURNS["uniform"](random)
    for old, new in [(perfect, np.append(perfect[20:], np.arange(20))), (uniform, 0.97 * uniform[::-1])]:
        assert fell_significantly(old, new, 0.99)
        assert not fell_significantly(new, old, 0.99)


def test_a_generous_ceiling_costs_nothing():
    returns, budget = RETURNS["bell"](np.random.default_rng(7)), GaussianBudget(1)
    assert exact_bound(returns, (0, 1e12), 0.99, budget) == exact_bound(returns, (0, 200), 0.99, budget)
