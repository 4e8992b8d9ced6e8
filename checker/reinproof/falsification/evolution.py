"""The search's work units: a generation of an evolution strategy, and one attack on many starts."""

from dataclasses import dataclass, replace

import numpy as np

from reinproof.falsification.runs import Objective, Outcomes, Runs
from reinproof.falsification.strategies import Layout, Strategies, random_strategies
from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.language.spec import SampledStarts
from reinproof_verify.falsification.evidence import Counterexample

_ELITES = 4
_DESCENTS = 4
_COARSE, _FINE = (0.96, 0.3), (0.99, 0.75)  # shares of the radius at which an attack last worked
_CONFIRMATIONS = 4


@dataclass(frozen=True, eq=False)
class Hit:
    path: Counterexample
    strategy: Strategies | None  # None if the start fails with no attack


@dataclass(frozen=True, eq=False)
class Population:
    """One restart, on one start state."""

    start: int
    layout: Layout
    objective: Objective
    size: int
    random: np.random.Generator
    elites: Strategies | None = None  # the best first


def evolve(runs: Runs, radius: float, population: Population) -> tuple[Population, Hit | None]:
    strategies = Strategies(population.layout, _offspring(population))
    starts = np.full(population.size, population.start)
    outcomes = runs.play(starts, strategies, np.full(population.size, radius))
    scores = outcomes.scores[:, population.objective]
    scores[outcomes.failed] = np.inf
    ranked = np.argsort(-scores, kind="stable")[:_ELITES]
    hit = _smallest(
        runs, population.start, strategies[ranked[: len(outcomes.failed)]], radius, population.size
    )
    elites = strategies.rows[ranked]
    if hit and hit.strategy:
        elites = np.vstack([hit.strategy.rows, elites[:-1]])
    return replace(population, elites=Strategies(population.layout, elites)), hit


def transfer(
    runs: Runs, radius: float, size: int, trial: tuple[Strategies | None, Integers]
) -> tuple[Outcomes, list[Hit]]:
    """One strategy, or no attack, on each of some starts. Listed seeds need only one counterexample."""
    strategy, starts = trial
    strategies = strategy and strategy[np.zeros(len(starts), np.int64)]
    outcomes = runs.play(starts, strategies, np.full(len(starts), radius))
    hits = []
    for start in starts[outcomes.failed].tolist():
        if strategy:
            hit = _smallest(runs, start, strategy, radius, size)
        else:
            path = runs.confirm(start, None, 0.0)
            hit = Hit(path, None) if path else None
        hits += [hit] if hit else []
        if hits and not isinstance(runs.query.starts, SampledStarts):
            break
    return outcomes, hits


def _offspring(population: Population) -> Floats:
    """The elites, their mean, and mutations of those at several scales. Half change only a few parameters."""
    random, size = population.random, population.size
    if population.elites is None:
        return random_strategies(population.layout, size, random)
    elites = population.elites.rows
    weights = 0.5 ** np.arange(len(elites))
    parents = np.vstack([elites, weights @ elites / weights.sum()])
    count, chances = size - len(parents), np.append(weights, 1)
    chosen = parents[random.choice(len(parents), count, p=chances / chances.sum())]
    changes = random_strategies(population.layout, count, random)
    sparse = random.standard_normal(changes.shape) * (random.random(changes.shape) < 3 / changes.shape[1])
    changes = np.where(random.random((count, 1)) < 0.5, changes, 2 * sparse)
    return np.vstack([parents, chosen + changes * np.exp(random.uniform(np.log(0.1), 0, (count, 1)))])


def _smallest(runs: Runs, start: int, strategies: Strategies, radius: float, size: int) -> Hit | None:
    """These strategies all fail the run at `radius`. Try them on a ladder of smaller ones."""
    found = [(radius, row) for row in range(len(strategies.rows))]

    def descend(rows: Integers, shares: tuple[float, float]) -> bool:
        """Try a ladder of smaller radii. Returns whether the run still failed near its bottom."""
        radii = min(found)[0] * np.geomspace(*shares, size)
        failed = runs.play(np.full(size, start), strategies[rows], radii).failed
        found.extend(zip(radii[failed].tolist(), rows[failed].tolist(), strict=True))
        return bool((failed >= size - len(strategies.rows)).any())

    if found and not isinstance(runs.query.starts, SampledStarts):
        for _ in range(_DESCENTS):
            if not descend(np.arange(size) % len(strategies.rows), _COARSE):
                break
        descend(np.full(size, min(found)[1]), _FINE)
    found.sort()
    for least, row in dict.fromkeys([*found[: _CONFIRMATIONS - 1], *found[-1:]]):
        if path := runs.confirm(start, strategies[[row]], least):
            return Hit(path, strategies[[row]])
    return None
