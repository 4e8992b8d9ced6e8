"""What a search has proved, as evidence. It is the same whichever oracle excluded the edges."""

import numpy as np

from reinproof.search.best_first import BestFirstSearch
from reinproof.search.forest import ENDED
from reinproof_spec.arrays import Integers
from reinproof_verify.safety.evidence import EXCLUDED, INNER, LEAF, MERGED, LimitingPath, StartEvidence, Tree


def proved_starts(search: BestFirstSearch, cap: float) -> tuple[list[StartEvidence], Integers]:
    """Each start's radius, up to the cap, with its tree; and all the trees' excluded edges, in order."""
    starts: list[StartEvidence] = []
    excluded: list[int] = []
    radii = np.minimum(search.proved(), cap).tolist()
    for start, (seed, radius) in enumerate(zip(search.forest.seeds, radii, strict=True)):
        limit = _limit(search, start) if radius < cap else None
        if radius < 0:
            starts.append(StartEvidence(seed, limit=limit))
            continue
        tree, edges = _tree(search, start, radius)
        starts.append(StartEvidence(seed, radius, tree, limit))
        excluded += edges
    return starts, np.array(excluded, np.int64)


def _tree(search: BestFirstSearch, start: int, radius: float) -> tuple[Tree, list[int]]:
    forest = search.forest
    nodes = [int(forest.roots[start])]
    numbers = {nodes[0]: 0}
    codes, merges, excluded = [], [], []
    children, radii = (it.reshape(-1, forest.actions) for it in (forest.child, search.excluded_radii))
    for node in nodes:  # breadth first: the list grows as it is read
        edges = zip(children[node].tolist(), radii[node].tolist(), strict=True)
        for edge, (child, excluded_at) in enumerate(edges, node * forest.actions):
            if excluded_at >= radius:
                codes.append(EXCLUDED)
                excluded.append(edge)
            elif child == ENDED:
                codes.append(LEAF)
            elif child < 0:
                raise ValueError(f"radius {radius} is not proved for seed {forest.seeds[start]}")
            elif child in numbers:
                codes.append(MERGED)
                merges.append(numbers[child])
            else:
                codes.append(INNER)
                numbers[child] = len(nodes)
                nodes.append(child)
    return Tree(np.array(codes, np.uint8).reshape(len(nodes), -1), np.array(merges, np.int64)), excluded


def _limit(search: BestFirstSearch, start: int) -> LimitingPath | None:
    path = search.limiting_path(start)
    if path is None:
        return None
    radii = tuple(radius if radius >= 0 else None for radius in search.excluded_radii[path].tolist())
    return LimitingPath(tuple((path % search.forest.actions).tolist()), radii)
