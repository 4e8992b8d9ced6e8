"""Bounds from real episodes against the true worst-case mean, with and without the confidence step."""

import pytest
from scipy.stats import binom, norm

from reinproof.receps import bands, duals, ranks, solver
from reinproof.receps.bounding import bound_returns
from reinproof_spec.episodes import Episodes, Stream
from reinproof_spec.language import read_spec
from tests.checker.receps.worlds import cliff, finding_of, problem_of, slippery

RUNS, EPISODES, ALPHA = 100, 100, 0.1
# All four divergences are nearly tight here, so the confidence step alone keeps them below the truth.
CASES = {
    "l2": (lambda folder, **query: cliff(folder, 0.1, "l2", radius=0.2, **query), norm.cdf(-0.1)),
    "l1": (lambda folder, **query: cliff(folder, 0.15, "l1", radius=0.3, **query), norm.cdf(-0.15)),
    "l0": (lambda folder, **query: slippery(folder, 0.45, radius=1, **query), 0.45),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory, workers):
    write, truth = CASES[request.param]
    episodes = Episodes(problem_of(write(tmp_path_factory.mktemp("coverage"))), workers)
    runs = episodes.returns(Stream.MAIN, range(RUNS * EPISODES)).reshape(RUNS, EPISODES)
    return write, truth, runs, episodes.returns(Stream.PILOT, range(1000))


def remove_the_confidence_step(monkeypatch):
    monkeypatch.setattr(duals, "hoeffding_slack", lambda count, alpha: 0)
    monkeypatch.setattr(bands, "betaincinv", lambda reached, rest, alpha: reached / (reached + rest - 1))
    monkeypatch.setattr(ranks, "calibrated_limits", lambda count, alpha: 1 - (ranks.ranks(count) - 1) / count)


@pytest.mark.parametrize("with_confidence", [True, False])
@pytest.mark.parametrize(
    ("divergence", "high"),
    [("exact", 1), ("exact", 100), ("hockey-stick", 1), ("total-variation", 1), ("renyi", 1)],
    ids=["threshold band", "rank band", "hockey-stick", "total-variation", "renyi"],
)
def test_coverage_holds_and_needs_the_confidence_step(
    case, divergence, high, with_confidence, tmp_path, monkeypatch
):
    write, truth, runs, pilot = case
    spec = read_spec(write(tmp_path, divergence=divergence, confidence=1 - ALPHA, return_range=f"0 {high}"))
    if not with_confidence:
        remove_the_confidence_step(monkeypatch)
    # The pilot is the same for every run, so the solver's answer is too.
    solved, solve = [], solver.choose_point
    monkeypatch.setattr(
        solver, "choose_point", lambda *given: (solved or solved.append(solve(*given)) or solved)[0]
    )

    exceeded = sum(bound_returns(spec, spec.query, 2, 2, returns, pilot)[0] > truth for returns in runs)
    assert (exceeded <= binom.ppf(0.99, RUNS, ALPHA)) == with_confidence


@pytest.mark.parametrize("divergence", ["exact", "hockey-stick", "total-variation", "renyi"])
@pytest.mark.parametrize("sigmas", [1, 3, 5])
def test_a_cliff_that_no_sample_reaches_is_still_allowed_for(divergence, sigmas, tmp_path, workers):
    finding = finding_of(cliff(tmp_path, 4.5, radius=sigmas, divergence=divergence), workers)
    assert finding.evidence["returns"].min() == 1
    assert (0.4 if sigmas == 1 else 0) <= finding.claim.bound < norm.cdf(4.5 - sigmas)
