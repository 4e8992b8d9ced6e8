"""What a safety certificate says of the policy alone: in this box, this action is never among the best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reinproof.search.threat import Threat
from reinproof_spec.arrays import Floats
from reinproof_spec.simulators import Explorer
from reinproof_verify.safety.evidence import StartEvidence, Tree

_REPLAYED_AT_ONCE = 1024


class Exclusion(NamedTuple):
    start: int
    seed: int
    radius: float
    tree: Tree
    node: int
    action: int


@dataclass(frozen=True, eq=False)
class Query:
    """Can `action` score at least as well as every other, anywhere in the box? The certificate says no."""

    name: str
    remark: str
    lower: Floats
    upper: Floats
    action: int


def list_exclusions(starts: Sequence[StartEvidence]) -> list[Exclusion]:
    return [
        Exclusion(number, start.seed, start.radius, start.tree, node, action)
        for number, start in enumerate(starts)
        if start.tree and start.radius is not None
        for node, action in start.tree.exclusions()
    ]


def replay_queries(exclusions: Sequence[Exclusion], explorer: Explorer, threat: Threat) -> Iterator[Query]:
    """Observations are not stored in a certificate, so the simulator gives each box's centre."""
    memory = threat.memory
    for first in range(0, len(exclusions), _REPLAYED_AT_ONCE):
        batch = exclusions[first : first + _REPLAYED_AT_ONCE]
        paths = [each.tree.path(each.node) for each in batch]
        windows = [
            [(each.seed, path[:depth]) for depth in range(len(path) + 1)[-memory.frames :]]
            for each, path in zip(batch, paths, strict=True)
        ]
        visits = iter(explorer.visit([request for window in windows for request in window]))
        for each, path, window in zip(batch, paths, windows, strict=True):
            centre = memory.inputs([next(visits).observation for _ in window], path)
            floor, ceiling = threat.limits(centre)
            yield Query(
                name=f"start{each.start}-node{each.node}-action{each.action}",
                remark=f"seed {each.seed}, after the actions {list(path)}, within {each.radius!r}",
                lower=np.maximum(centre - each.radius, floor),
                upper=np.minimum(centre + each.radius, ceiling),
                action=each.action,
            )
