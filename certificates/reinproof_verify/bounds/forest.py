"""The subdomains of several refutations, numbered together so that they are bounded in batches."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from reinproof_spec.arrays import Booleans, Floats, Integers
from reinproof_verify.bounds.proofs import Property, Subdomains
from reinproof_verify.bounds.regions import Regions

_NUMBERS_IN_A_TREE = 2**40


class Margins(NamedTuple):
    """An entry for each subdomain, or whole property. A margin is infinite where there is nothing to show."""

    owner: Integers  # the number of the property
    subdomain: Integers
    fits: Booleans
    margin: Floats


class Batch(NamedTuple):
    """Subdomains, with what they inherit from their parents."""

    origin: Literal["root", "box", "bounds"]  # nothing; only a box; or intervals as well, and any cut
    subdomains: Integers
    lower: Floats  # [subdomains, columns]: the box, and then the intervals
    upper: Floats
    cut: Floats  # [subdomains, inputs + 1]: a and then d. Without cuts it has no columns

    def select(self, chosen: Integers | Booleans | slice) -> "Batch":
        origin, subdomains, lower, upper, cut = self
        return Batch(origin, subdomains[chosen], lower[chosen], upper[chosen], cut[chosen])


# From a batch: whether each fits, its margin, and what those whose children need checking pass on to them.
Bound = Callable[[Batch], tuple[Booleans, Floats, Sequence[Batch]]]


class Forest:
    def __init__(self, properties: Sequence[Property]) -> None:
        pairs = [(each, each.refutation.subdomains) for each in properties if each.refutation.subdomains]
        self.regions = Regions.join([each.region for each in properties])
        self.owner = np.repeat(np.arange(len(pairs)), [len(tree.children) for _, tree in pairs])
        self.trees = Subdomains.join([tree for _, tree in pairs])
        # For each subdomain: its weights times the rows, times their absolute values, and so for the limits.
        self.row, self.row_magnitude, self.limit, self.limit_magnitude = (
            np.concatenate([tree.weights @ function(getattr(each, name)) for each, tree in pairs])
            for name in ("rows", "limits")
            for function in (np.asarray, np.abs)
        )
        self._keys = self.owner * _NUMBERS_IN_A_TREE + self.trees.number

    def margins(self, bound: Bound, columns: Integers, size: int) -> Iterator[Margins]:
        """Bound each subdomain after its parent, `size` at a time. `columns` has each neuron's in a Batch."""
        roots = np.flatnonzero(self.trees.number == 0)
        waiting = [Batch("root", roots, self.regions.lower, self.regions.upper, np.zeros((len(roots), 0)))]
        while waiting:
            # The latest come first, so that memory follows a tree's depth and not its width.
            batch = _pop(waiting, size)
            fits, margin, parents = bound(batch)
            yield Margins(self.owner[batch.subdomains], self.trees.number[batch.subdomains], fits, margin)
            children = [self._children(each, columns) for each in parents]
            waiting += [each for each in children if len(each.subdomains)]

    def _children(self, parents: Batch, columns: Integers) -> Batch:
        """Those that are in this forest: `Subdomains.parts` leaves some to other tasks."""
        trees = self.trees
        parent, second = np.nonzero(np.arange(2) < trees.children[parents.subdomains, None])
        at = parents.subdomains[parent]
        keys = self.owner[at] * _NUMBERS_IN_A_TREE + trees.first_child[at] + second
        found = np.searchsorted(self._keys, keys)
        here = self._keys.take(found, mode="clip") == keys
        children, second, at = parents.select(parent[here]), second[here], at[here]
        for ends, side, narrow in (children.upper, 0, np.minimum), (children.lower, 1, np.maximum):
            child = np.flatnonzero((second == side) & (trees.children[at] == 2))
            place = child, columns[trees.split_neuron[at[child]]]
            ends[place] = narrow(ends[place], trees.split_point[at[child]])
        return children._replace(subdomains=found[here])


def _pop(waiting: list[Batch], size: int) -> Batch:
    """Up to `size` subdomains of one origin, from the end."""
    taken, origin = [], waiting[-1].origin
    while size and waiting and waiting[-1].origin == origin:
        batch = waiting.pop()
        if len(batch.subdomains) > size:
            waiting.append(batch.select(slice(-size)))
            batch = batch.select(slice(-size, None))
        taken.append(batch[1:])
        size -= len(batch.subdomains)
    return Batch(origin, *map(np.concatenate, zip(*taken, strict=True)))
