"""How much effort one start has been given, and the radius that branch and bound aims at next."""

import math
from dataclasses import dataclass

from reinproof.search.radii import round_down

# A start is done once its radius is within this share of its attack's.
BRACKET = 0.01
_FIRST_STEP_FRACTION = 0.6
# A goal is at most this many times the proved radius.
_GREATEST_RATIO = 1024


@dataclass
class StartProgress:
    edge_level: int = 0  # the effort level for opening edges
    subdomain_level: int = 0  # the effort level for branch and bound
    step_fraction: float = 1.0  # how far towards the target a goal lies, on a logarithmic scale
    goal: float | None = None  # None until the next is chosen
    exhausted: bool = False

    @property
    def effort_level(self) -> int:
        return max(self.edge_level, self.subdomain_level)

    def begin_maximizing(self) -> None:
        """The effort levels carry over from settling the requirement."""
        self.step_fraction, self.goal, self.exhausted = _FIRST_STEP_FRACTION, None, False

    def next_goal(self, proved: float, target: float) -> float:
        """The current goal, or once that is proved, one that takes a longer step."""
        if self.goal is not None and proved >= self.goal:
            self.step_fraction, self.goal = min(1.0, self.step_fraction * 1.25), None
        if self.goal is None:
            self.goal = _step_towards(proved, target, self.step_fraction)
        return self.goal

    def allow_more_edges(self, top_level: int, *, forest_is_full: bool) -> None:
        self.exhausted = self.edge_level >= top_level or forest_is_full
        if not self.exhausted:
            self.edge_level += 1

    def back_off(self, proved: float, top_level: int) -> None:
        """After a goal has failed, halve the step and allow more subdomains. Give up if neither can help."""
        shortest = proved <= 0 or (self.goal or 0) <= proved * (1 + 2 * BRACKET)
        self.exhausted = shortest and (self.subdomain_level >= top_level or proved < 0)
        self.subdomain_level = min(self.subdomain_level + 1, top_level)
        self.step_fraction /= 2


def _step_towards(proved: float, target: float, fraction: float) -> float:
    """A goal within half of `BRACKET` of the target becomes the target, which saves a last, tiny step."""
    if proved <= 0:
        return 0.0 if proved < 0 else float(round_down(target * fraction**4))
    goal = proved * min(max(math.pow(target / proved, fraction), 1 + BRACKET), _GREATEST_RATIO)
    return target if goal * (1 + BRACKET / 2) >= target else float(round_down(goal))
