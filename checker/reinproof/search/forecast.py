"""Estimates how large a proof's tree will be, and warns if the search cannot finish it.

The search goes deepest first, so its own forest says little about the width of each level. A probe goes
breadth first instead, in a forest of its own. It keeps a random few nodes of each level, and multiplies the
share of their edges that no bound excludes (Knuth's estimator, on many paths at once).
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reinproof.output.wording import duration
from reinproof.search.alternatives import other_query
from reinproof.search.bound_oracle import BoundOracle
from reinproof.search.forest import UNSAFE, UNSTEPPED, Forest
from reinproof.search.protocols import ActionBounder
from reinproof.search.settings import DEFAULT_SETTINGS
from reinproof.search.task import SafetyTask
from reinproof_spec.frame_stack import FrameStack
from reinproof_spec.language.spec import SampledStarts
from reinproof_verify.wording import attack_size

_LEAST_SECONDS, _SHARE_OF_TIME = 3.0, 0.25  # that a probe may take
_FEWEST_NODES, _MOST_NODES, _USUAL_DEPTH = 16, 128, 64
_MOST_MERGED = 0.1  # a sample misses most merges, so beyond this share the estimate is far too high
_MARGIN = 4  # for the error of the estimate, either way
_USUAL_WAIT_SECONDS = 120.0


@dataclass
class Forecaster:
    task: SafetyTask
    frame_stack: FrameStack
    bounder: ActionBounder
    is_first: bool = True

    def __call__(self, seeds: Sequence[int], steps: int, seconds: float) -> str | None:
        """A warning, from the seeds that are not yet proved and what the search has spent."""
        task, query = self.task, self.task.query
        speed, left = steps / seconds, task.run.deadline - time.monotonic()
        allowed = min(max(_LEAST_SECONDS, _SHARE_OF_TIME * seconds), _SHARE_OF_TIME * left)
        width = int(np.clip(speed * allowed / _USUAL_DEPTH, _FEWEST_NODES, _MOST_NODES))
        # A sample may leave some starts unfinished, so only the size of one start's tree dooms it.
        share = 1 / len(seeds) if isinstance(query.starts, SampledStarts) else 1.0
        sizes: list[float] = []
        began = time.monotonic()
        for size, probed in self._sizes(seeds, width, began + allowed):
            sizes.append(size * share)
            # A search's first batches are narrow and slow, and its later ones are more like the probe's.
            speed = max(steps / seconds, probed / (time.monotonic() - began))
            most_steps = min(task.settings.max_nodes // 2, steps + speed * left)
            if sizes[-1] > _MARGIN * most_steps:
                break
        else:
            return None
        wait = task.run.deadline - time.monotonic() + seconds if math.isfinite(left) else _USUAL_WAIT_SECONDS
        all_starts = len(task.seeds) if isinstance(query.starts, SampledStarts) else 1
        affordable = min(task.settings.max_nodes // 3, speed * wait) / _MARGIN / all_starts
        horizon = max(1, int(np.searchsorted(sizes, affordable, "right")))
        radius = attack_size(task.spec, query.radius)
        limit = (
            "in the time left" if most_steps < task.settings.max_nodes // 2 else "within the limit on size"
        )
        return (
            f"{task.spec.path}: the tree is growing too fast to prove radius {radius} for "
            f"{query.horizon:,} steps {limit}: about {float(f'{sizes[-1]:.1g}'):,.0f} states by step "
            f"{len(sizes)}. It can reach (horizon {horizon}), in "
            f"{duration(sizes[horizon - 1] * all_starts / speed)}. {other_query(task.spec, query)}"
        )

    def _sizes(self, seeds: Sequence[int], width: int, ends_at: float) -> Iterator[tuple[float, int]]:
        """For each horizon that can be estimated, the steps that it needs, and the probe's own so far."""
        task, is_first, self.is_first = self.task, self.is_first, False
        run = replace(task.run, progress=lambda *_: None)
        stepper = task.steppers.open()
        forest = Forest(
            stepper, self.bounder, self.frame_stack, seeds, task.query.horizon, run, DEFAULT_SETTINGS
        )
        oracle, generator = BoundOracle(forest, self.bounder, 0), np.random.default_rng(0)
        nodes, weight, total, merged = forest.roots[forest.roots >= 0], 1.0, 0.0, 0
        while len(nodes) and time.monotonic() < ends_at and merged <= _MOST_MERGED * forest.steps:
            if len(nodes) > width:
                nodes, weight = generator.choice(nodes, width, replace=False), weight * len(nodes) / width
            radii = np.full(len(nodes), task.query.radius)
            wanted = forest.gap.reshape(-1, forest.actions)[nodes] > 0
            margins = [oracle.margins(nodes[at], radii[at], wanted[at]) for at in forest.chunks(len(nodes))]
            places, actions = np.nonzero(~(np.concatenate(margins) > 0))
            children = forest.step(nodes[places] * forest.actions + actions)
            # An unsafe state may soon end the search with a counterexample, so it gets until the next probe.
            if (children == UNSTEPPED).any() or (is_first and (children == UNSAFE).any()):
                return
            nodes = np.unique(children[children >= 0])
            merged += int((children >= 0).sum()) - len(nodes)
            total += weight * len(children)
            yield total, forest.steps
