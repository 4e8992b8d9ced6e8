"""Searching sampled starts a few at a time, so that a run that is stopped has finished most that it began.

The sample is fixed by the spec, and a start that is not proved counts as unsafe. So neither the order of the
work nor its end can raise the bound above that of the starts that really are safe.

A start first gets the effort that has sufficed for most of those before it. If it needs more, it waits until
every other has had its turn. Without a deadline nothing here depends on the clock.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reinproof.search import Monitor, Reason, SafetyTask, SearchResult, write_reasons
from reinproof_verify.safety.evidence import EXCLUDED, StartEvidence

_FIRST_GROUP, _STEPS_A_GROUP = 2, 8192
_TRIALS_A_LEVEL, _MOST_UNDECIDED = 4, 0.25  # the usual effort rises if it leaves more than this share


def search_sample(
    task: SafetyTask, search: Callable[[SafetyTask], SearchResult], monitor: Monitor
) -> tuple[list[StartEvidence], list[Reason]]:
    """What is known of each start, and the reasons for their trees' excluded edges."""
    run, settings, radius = task.run, task.settings, task.query.radius
    found, effort = _Found(task), _UsualEffort(settings.highest_level)
    waiting = deque((index, 0) for index in range(len(task.seeds)))  # each with its least level of effort
    size, kept_at = _FIRST_GROUP, 0
    while waiting and not run.should_stop():
        level, group = max(waiting[0][1], effort.level), list[int]()
        while waiting and waiting[0][1] <= level and len(group) < min(size, settings.starts_at_once):
            group.append(waiting.popleft()[0])
        limits = replace(
            settings,
            refutation_bytes=settings.refutation_bytes - found.refutation_bytes,
            default_top_level=min(level, settings.default_top_level),
            highest_level=level,
        )
        began = time.monotonic()
        result = search(replace(task, seeds=[task.seeds[index] for index in group], settings=limits))
        steps, seconds = result.forest.steps, time.monotonic() - began
        found.add(group, result)
        undecided = [
            (index, start)
            for index, start in zip(group, result.starts, strict=True)
            if not (start.is_proved(radius) or start.is_broken(radius))
        ]
        for index, start in undecided:
            # Without a deadline, only a tree that is still growing gets more than the default effort.
            is_limited = start.limit is not None and math.isinf(run.deadline)
            if level < (settings.default_top_level if is_limited else settings.highest_level):
                waiting.append((index, level + 1))
        monitor.count(result.starts, left=len(waiting))
        # One forest holds just over half of the node limit, so another fits while under a third is used.
        if result.forest.is_full or (found.nodes > settings.max_nodes // 3 and waiting):
            task.remarks.was_full = True
            break
        if monitor.steps > 1.5 * kept_at and not run.should_stop():
            task.keep(found.starts, write_reasons(found.reasons()))
            kept_at = monitor.steps

        # A stop loses the current group, so keep it small beside the work done and the time left.
        growth = min(
            max(_STEPS_A_GROUP, monitor.steps / 4) / max(steps, 1),
            (run.deadline - time.monotonic()) / 4 / max(seconds, 1e-3),
        )
        has_risen = level == effort.level and effort.record(len(group), len(undecided))
        size = max(1, int(len(group) * growth / (4 if has_risen else 1)))
        if len(undecided) == len(group):  # until some are decided, a larger group only wastes more
            size = min(size, _FIRST_GROUP)
    return found.starts, found.reasons()


class _UsualEffort:
    def __init__(self, highest_level: int) -> None:
        self.level = self._tried = self._undecided = 0
        self._highest_level = highest_level

    def record(self, tried: int, undecided: int) -> bool:
        """Returns whether the level has risen."""
        self._tried += tried
        self._undecided += undecided
        is_too_low = self._tried >= _TRIALS_A_LEVEL and self._undecided > _MOST_UNDECIDED * self._tried
        if not is_too_low or self.level == self._highest_level:
            return False
        self.level, self._tried, self._undecided = self.level + 1, 0, 0
        return True


class _Found:
    """The latest search of each start. Only undecided starts are searched again, so no decision is lost."""

    def __init__(self, task: SafetyTask) -> None:
        self.starts = [StartEvidence(seed) for seed in task.seeds]
        self._query = task.query
        self.nodes = self.refutation_bytes = 0
        self._reasons: list[list[Reason]] = [[] for _ in task.seeds]

    def add(self, group: list[int], result: SearchResult) -> None:
        first = 0
        for index, start in zip(group, result.starts, strict=True):
            count = int(np.count_nonzero(start.tree.edges == EXCLUDED)) if start.tree else 0
            reasons = result.reasons[first : first + count]
            if self._query.search_up_to is None and start.is_broken(self._query.radius):
                # A tree for a smaller radius adds nothing to the claim, and an auditor would replay it.
                start, reasons = replace(start, radius=None, tree=None, limit=None), []
            self._tally(index, -1)
            self.starts[index], self._reasons[index] = start, reasons
            self._tally(index, 1)
            first += count

    def reasons(self) -> list[Reason]:
        return [reason for reasons in self._reasons for reason in reasons]

    def _tally(self, index: int, sign: int) -> None:
        tree = self.starts[index].tree
        self.nodes += sign * len(tree.edges) if tree else 0
        self.refutation_bytes += sign * sum(
            refutation.size for _, refutation in self._reasons[index] if refutation.columns
        )
