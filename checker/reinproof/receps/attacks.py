"""Tunes the attacker on pilot episodes, and measures it on others. No bound depends on it."""

import itertools
from collections.abc import Callable

import numpy as np

from reinproof.backend import Run
from reinproof.receps.budgets import curve_radii
from reinproof.receps.survey import survey
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.episodes import Attack, AttackBatch, Episodes, Stream
from reinproof_spec.executors import wait_for

_MOST_VIOLATION_EPISODES = 10_000
# The most promising first, because a small allowance tries only the first few.
_ATTACK_STEPS = (32, 1, 8, 128)
_GAP_QUANTILES = (0.0, 0.3, 0.8)
_L0_GAP_QUANTILES = (0.7, 0.0, 0.9, 0.3, 0.97, 0.99)


def attack_evidence(
    episodes: Episodes, run: Run, violates: Callable[[Floats], bool] | None
) -> dict[str, Array]:
    """The attack's curve, at about a tenth of the run's cost.

    With `violates`, the verdict is still open: the attack gets more trials, at the spec's own radius, and if
    it looks strong enough there it plays one full sample, which is kept if it shows a violation.
    """
    query = episodes.query
    grid = curve_radii(episodes.spec, query, episodes.sensors)
    quarters = np.quantile(grid, [0.25, 0.5, 0.75, 1], method="nearest")
    radii = np.union1d(quarters[np.abs(quarters - query.radius) > grid[-1] / 16], [query.radius])
    run.progress("attacking", 0, None)
    if violates and query.radius > 0:
        attack = _tune(episodes, run, query.radius, min(max(64, query.episodes // 4), 4096))
    else:  # few trials can tell attacks apart only at a large budget
        attack = _tune(episodes, run, grid[-1], min(max(8, query.episodes // 20), 1024))
    attacked = episodes.attacked(
        Stream.CURVE, attack, radii, range(min(query.episodes, 2 + query.episodes // 100, 256))
    )
    evidence = {
        "attack.slopes": attack.slopes,
        "attack.strikes": np.array([attack.attack_steps], np.int64),
        "attack.threshold": np.array([attack.threshold]),
        "attack.radii": radii,
        "attack.returns": attacked,
    }
    trial = attacked[np.searchsorted(radii, query.radius)]
    spread = np.ptp(query.return_range) / len(trial) + 2 * trial.std() / np.sqrt(len(trial))
    if violates and query.radius > 0 and trial.mean() - spread < query.at_least:
        count = min(query.episodes, _MOST_VIOLATION_EPISODES)
        sample = episodes.attacked(Stream.VIOLATION, attack, [query.radius], range(count))[0]
        if violates(sample):
            evidence["violation.returns"] = sample
    return evidence


def _tune(episodes: Episodes, run: Run, radius: float, allowance: int) -> Attack:
    """The attack that does most harm with this budget, in about `allowance` episodes of trials."""
    watched = min(max(1, allowance // 16), episodes.batch_size, 16)
    surveying = run.workers.submit(survey, episodes.rollouts, watched, episodes.slopes_shape)
    seen = wait_for(surveying, run.should_stop)
    if episodes.spec.perturbation.scope == "per-step":
        return _tune_direction(episodes, seen.slopes, radius, allowance)
    on_actions = episodes.spec.perturbation.norm == "l0"
    lengths = (
        [1] if on_actions else dict.fromkeys(min(count, episodes.query.horizon) for count in _ATTACK_STEPS)
    )
    # Thresholds lie just under the gaps: one equal to a recurring gap is a tie that CPUs break differently.
    quantiles = _L0_GAP_QUANTILES if on_actions else _GAP_QUANTILES
    thresholds = dict.fromkeys(float(f"{0.99 * np.quantile(seen.gaps, q) * (q > 0):.3g}") for q in quantiles)
    timings = list(itertools.product(thresholds, lengths))[: max(1, allowance // 2)]
    each = max(1, allowance // len(timings))
    gaps, counts = (np.repeat(column, each) for column in zip(*timings, strict=True))
    plan = AttackBatch(seen.slopes, np.full(len(gaps), radius), counts, gaps)
    returns = episodes.returns(Stream.PILOT, np.tile(np.arange(each), len(timings)), plan)
    threshold, count = timings[returns.reshape(len(timings), each).mean(axis=1).argmin()]
    return Attack(seen.slopes, count, threshold)


def _tune_direction(episodes: Episodes, slopes: Floats, radius: float, allowance: int) -> Attack:
    """A bound on each step leaves nothing to save up, so every step is attacked.

    Pushing a continuous action further can do more harm than pushing it back, so both are tried.
    """
    attacks = [Attack(sign * slopes, episodes.query.horizon, 0.0) for sign in (1, -1)]
    return min(
        attacks, key=lambda it: episodes.attacked(Stream.PILOT, it, [radius], range(allowance // 2)).mean()
    )
