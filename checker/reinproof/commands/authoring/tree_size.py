"""Estimates how large a safety tree would be, from the observations of a dry run. No proof rests on it."""

import numpy as np

from reinproof.preflight.dry_run import DryRun
from reinproof_spec.arrays import Floats
from reinproof_spec.graph import evaluate
from reinproof_spec.graph.nodes import Graph

_MOST_PROBES = 10_000
_SLACK = 1.5  # of a bound, over the linear estimate


def states_a_start(graph: Graph, nominal: DryRun, errors: Floats) -> float:
    """Knuth's estimate along each episode: a state stands for the product of the branchings before it.

    An action counts as a branch if the scores, linearised over the sensors' errors, let it win.
    """
    sizes, probes = [], 0
    for episode in nominal.counted:
        if probes > _MOST_PROBES or not episode.rewards:
            continue
        observations = np.reshape(episode.observations[: len(episode.rewards)], (-1, len(errors)))
        moves = np.concatenate([np.zeros((1, len(errors))), np.diag(errors)])
        points = (observations[:, None] + moves).reshape(-1, len(errors))
        scores = evaluate(graph, points).reshape(len(observations), len(moves), -1)
        gaps = np.take_along_axis(scores, scores[:, :1].argmax(axis=2, keepdims=True), axis=2) - scores
        swing = _SLACK * np.abs(gaps[:, 1:] - gaps[:, :1]).sum(axis=1)
        with np.errstate(over="ignore"):
            sizes.append(np.cumprod((gaps[:, 0] <= swing).sum(axis=1), dtype=np.float64).sum())
        probes += len(points)
    return float(np.mean(sizes)) if sizes else np.inf
