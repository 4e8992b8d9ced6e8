"""Searching on float32 estimates, and confirming in float64 only the exclusions that the proof uses.

Raising a radius probes each node many times, and the proof keeps at most one probe of each edge. An estimate
can steer the search, but this module cannot turn it into a `Reason`: only `BoundOracle` makes those.
"""

import numpy as np

from reinproof.bounds import estimate_bounds
from reinproof.search.best_first import BestFirstSearch
from reinproof.search.bound_oracle import BoundOracle
from reinproof.search.forest import Forest
from reinproof.search.protocols import ActionBounder
from reinproof.search.radii import NO_RADIUS
from reinproof.search.settings import SearchSettings
from reinproof.search.trees import proved_starts
from reinproof_spec.arrays import Booleans, Floats, Integers


class EstimateOracle:
    """Its margins are those of `bounds` until `begin`, and after that wherever an estimate saves no time."""

    def __init__(
        self, forest: Forest, bounder: ActionBounder, bounds: BoundOracle, settings: SearchSettings
    ) -> None:
        self._forest, self._bounder, self._bounds, self._settings = forest, bounder, bounds, settings
        self._proved_before: Floats | None = None  # by edge, its excluded radius at `begin`
        self._estimates: list[tuple[Integers, Floats]] = []  # edges that seem excluded, and their radii

    def begin(self, search: BestFirstSearch) -> None:
        """Allow estimates from now on. What the search has already proved stands, whatever they say."""
        if self._proved_before is None:
            self._proved_before = search.excluded_radii.copy()

    def margins(self, nodes: Integers, radii: Floats, wanted: Booleans) -> Floats:
        scorer, settings = self._bounder.scorer, self._settings
        neurons = scorer.network.neuron_count
        is_worthwhile = settings.least_estimated <= neurons <= settings.most_unconfirmed / len(self._forest)
        if self._proved_before is None or not is_worthwhile or self._bounds.method != "crown":
            return self._bounds.margins(nodes, radii, wanted)
        region = self._bounder.region(self._forest.inputs(nodes), radii)
        rows = scorer.on_outputs(scorer.distinct_rows.expand(len(nodes), -1, -1), region)
        margins = scorer.margins(region, estimate_bounds(scorer.network, region, rows).double())
        places, actions = np.nonzero(margins > 0)
        self._estimates.append((nodes[places] * self._forest.actions + actions, radii[places]))
        return margins

    def confirm(self, search: BestFirstSearch, cap: float) -> BoundOracle:
        """Return an oracle that has a reason for all that the search proves, up to the cap.

        An estimate that fails is withdrawn from the search, which may then prove less. Nothing else changes,
        so the evidence does not depend on how often this was called.
        """
        while self._estimates:
            edges, radii = (np.concatenate(column) for column in zip(*self._estimates, strict=True))
            used, bounds = self._used(search, cap, edges, radii), self._bounds.fork()
            failed = used[~self._holds(bounds, edges[used], radii[used])]
            if not len(failed):
                return bounds
            self._withdraw(search, edges, radii, failed)
        return self._bounds

    def _used(self, search: BestFirstSearch, cap: float, edges: Integers, radii: Floats) -> Integers:
        """The estimates that the evidence shows: the least that serves each tree's edge, and the limits."""
        floors = np.minimum(search.proved(), cap)[self._forest.start_of(edges)]
        serving = np.flatnonzero(np.isin(edges, proved_starts(search, cap)[1]) & (radii >= floors))
        serving = serving[np.argsort(radii[serving], kind="stable")]
        least = serving[np.unique(edges[serving], return_index=True)[1]]
        paths = [search.limiting_path(start) for start in range(len(self._forest.seeds))]
        is_limit = np.isin(edges, [edge for path in paths if path is not None for edge in path.tolist()])
        return np.union1d(least, np.flatnonzero(is_limit & (radii == search.excluded_radii[edges])))

    def _holds(self, bounds: BoundOracle, edges: Integers, radii: Floats) -> Booleans:
        nodes, actions = np.divmod(edges, self._forest.actions)
        _, first, probe = np.unique(np.stack([nodes, radii]), True, True, axis=1)
        wanted = np.zeros((len(first), self._forest.actions), bool)
        wanted[probe, actions] = True
        margins = np.full(wanted.shape, np.nan)
        for part in self._forest.chunks(len(first)):
            margins[part] = bounds.margins(nodes[first[part]], radii[first[part]], wanted[part])
        return margins[probe, actions] > 0

    def _withdraw(self, search: BestFirstSearch, edges: Integers, radii: Floats, failed: Integers) -> None:
        """Forget these estimates. An edge that rested on one falls back on the best that it has left."""
        assert self._proved_before is not None
        resting = np.unique(edges[failed][radii[failed] >= search.excluded_radii[edges[failed]]])
        self._estimates = [(np.delete(edges, failed), np.delete(radii, failed))]
        remaining = np.full(len(search.excluded_radii), NO_RADIUS)
        remaining[: len(self._proved_before)] = self._proved_before
        np.maximum.at(remaining, *self._estimates[0])
        search.exclude(resting, remaining[resting])
