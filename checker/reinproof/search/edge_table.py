"""What one search knows of each edge and node. The forest owns the tables and extends them as it grows."""

import numpy as np

from reinproof.search.growth import appended
from reinproof.search.radii import LEAST_RADIUS, NO_RADIUS
from reinproof_spec.arrays import Array, Booleans, Floats, Integers

_SECANT_PROBES = 4


class EdgeTable:
    """Each edge has a bracket [low, high] around the radius at which the oracle stops excluding it."""

    def __init__(self) -> None:
        self.node_cost = np.empty(0)  # the least cost of a path of opened edges to the node
        self.low = np.empty(0)  # the largest radius at which the edge was excluded
        self.high = np.empty(0)  # the least radius at which that failed
        self.low_margin, self.high_margin = np.empty(0), np.empty(0)  # the oracle's margins at those radii
        self.probes = np.empty(0, np.int64)  # how often the oracle was asked at a radius chosen for it
        self.opened = np.empty(0, bool)  # whether the search has followed it
        self.pending = np.empty(0, bool)  # whether the search has asked to follow it

    def extend(self, gaps: Floats) -> None:
        """Add new nodes, given their actions' gaps as [nodes, actions]."""

        def extended(column: Array, values: Array | float) -> Array:
            return appended(column, np.full(gaps.shape, values).ravel())

        self.node_cost = appended(self.node_cost, np.full(len(gaps), np.inf))
        self.low, self.low_margin = extended(self.low, NO_RADIUS), extended(self.low_margin, gaps)
        self.high = extended(self.high, np.where(gaps > 0, np.inf, 0))
        self.high_margin, self.probes = extended(self.high_margin, -np.inf), extended(self.probes, 0)
        self.opened, self.pending = extended(self.opened, False), extended(self.pending, False)

    def record(self, edges: Integers, radii: Floats, margins: Floats) -> Booleans:
        """Narrow the brackets by the oracle's margins. Returns which edges were excluded; NaN is neither."""
        failed = (margins <= 0) & (radii < self.high[edges])
        self.high[edges[failed]], self.high_margin[edges[failed]] = radii[failed], margins[failed]
        excluded = margins > 0
        edges = edges[excluded]
        self.low[edges], self.low_margin[edges] = radii[excluded], margins[excluded]
        # Margins are not exactly monotone in the radius, so an exclusion overrules a failure below it.
        self.high[edges[self.high[edges] <= self.low[edges]]] = np.inf
        return excluded

    def estimates(self, edges: Integers) -> Floats:
        """Where each edge's margin reaches 0: by secants at first, and by bisection if they are slow."""
        low, high = np.maximum(self.low[edges], 0), self.high[edges]
        low_margin = self.low_margin[edges]
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            share = np.nan_to_num(low_margin / (low_margin - self.high_margin[edges]))
            secant = low + (high - low) * np.clip(share, 0.05, 0.95)
            bisection = np.where(low > 0, np.sqrt(low * high), high / 16)
        inside = np.where(self.probes[edges] < _SECANT_PROBES, secant, bisection)
        return np.where(np.isinf(high), low, np.where(high > LEAST_RADIUS, inside, 0))
