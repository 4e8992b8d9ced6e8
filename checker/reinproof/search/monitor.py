"""Tells the user how a search stands, and whether it can finish. Nothing here changes what is found."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from reinproof.backend import Run
from reinproof.search.forest import Forest
from reinproof.search.progress import BRACKET
from reinproof.search.schedule import Schedule
from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import SafetyQuery, SampledStarts
from reinproof_verify.safety.evidence import StartEvidence
from reinproof_verify.wording import counted, rounded_down, rounded_up

STEPS = "simulator steps"

_SECONDS_BETWEEN_STANDINGS = 0.5
_WRITING_SECONDS_A_STEP = 1e-5  # to turn a forest into evidence
_WRITING_SECONDS_IN_GRACE = 0.5
_FIRST_FORECAST_SECONDS, _FIRST_FORECAST_STEPS = 3.0, 8192
_USUAL_PATHS = 32

Forecast = Callable[[Sequence[int], int, float], str | None]
"""From the seeds not yet proved, and the steps and seconds so far, to a warning if one is due."""


class Monitor:
    """Follows the forests of one query, one after another."""

    def __init__(
        self, query: SafetyQuery, run: Run, start_count: int, forecast: Forecast | None = None
    ) -> None:
        self._query, self._run, self._forecast = query, run, forecast
        self._start_count = self._left = start_count
        self._proved = self._broken = self._earlier_steps = 0
        self._followed: tuple[Forest, Schedule, float] | None = None
        self._began = self._standing_at = time.monotonic()
        self._standing = ""
        self._patience = 1  # multiplies what must be spent before the next forecast

    @property
    def steps(self) -> int:
        return self._earlier_steps + (self._followed[0].steps if self._followed else 0)

    @contextmanager
    def following(self, forest: Forest, schedule: Schedule, cap: float) -> Iterator[None]:
        self._followed = forest, schedule, cap
        try:
            yield
        finally:
            self._earlier_steps, self._followed = self.steps, None

    def count(self, starts: Sequence[StartEvidence], left: int) -> None:
        """Record a group of sampled starts whose search has ended."""
        self._proved += sum(start.is_proved(self._query.radius) for start in starts)
        self._broken += sum(start.is_broken(self._query.radius) for start in starts)
        self._left = left

    def progress(self, what: str, done: int, total: int | None) -> None:
        """A forest's progress callback. It adds the radii found so far to the count of steps."""
        if what == STEPS:
            self.report()
        else:
            self._run.progress(what, done, total)

    def report(self) -> None:
        if self._followed is None:
            return
        forest, schedule, cap = self._followed
        now, state = time.monotonic(), self._run.state
        writing = _WRITING_SECONDS_A_STEP * self.steps - _WRITING_SECONDS_IN_GRACE
        state.reserved_seconds = max(state.reserved_seconds, writing)
        if isinstance(self._query.starts, SampledStarts):
            tally = f"{self._proved:,} proved, {self._broken:,} broken, {self.steps:,} {STEPS}"
            self._run.progress(f"{tally}; start states", self._start_count - self._left, self._start_count)
        else:
            if now >= self._standing_at:
                self._standing = self._describe(*schedule.standing(), cap)
                self._standing_at = now + _SECONDS_BETWEEN_STANDINGS
            self._run.progress(f"{self._standing}; {STEPS}", self.steps, None)

        seconds = now - self._began
        spent = max(seconds / _FIRST_FORECAST_SECONDS, self.steps / _FIRST_FORECAST_STEPS)
        # Once some sampled starts are proved, only a group that branches widely can be in trouble.
        is_usual = self._proved and forest.steps < _USUAL_PATHS * forest.horizon * len(forest.seeds)
        if self._forecast and spent >= self._patience and not (is_usual or self._run.should_stop()):
            self._patience = 4 * int(spent)
            proved, attacks = schedule.standing()
            radius = self._query.radius
            seeds = np.array(forest.seeds, object)[(proved < radius) & (attacks > radius)].tolist()
            is_settled = (attacks <= radius).any() and not isinstance(self._query.starts, SampledStarts)
            if seeds and not is_settled and (warning := self._forecast(seeds, self.steps, seconds)):
                self._run.announce(warning)
                self._forecast = None

    def _describe(self, proved: Floats, attacks: Floats, cap: float) -> str:
        radius, least, attack = self._query.radius, min(float(proved.min()), cap), float(attacks.min())
        if unsettled := int(((proved < radius) & (attacks > radius)).sum()):
            left = f"{counted(unsettled, 'start')} short of {radius:g}"
        else:
            unfinished = int((proved < np.minimum(attacks * (1 - 2 * BRACKET), cap)).sum())
            left = f"{counted(unfinished, 'start')} left"
        proof = f"proved {rounded_down(least)}" if least >= 0 else "nothing proved"
        return f"{proof}, {f'attack {rounded_up(attack)}' if np.isfinite(attack) else 'no attack'}, {left}"
