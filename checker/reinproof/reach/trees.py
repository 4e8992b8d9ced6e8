"""The choices that make each root's proof, as the `node.*` columns of docs/format/reach.md."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Integers


class Kind(IntEnum):
    END = 0
    COVERED = 1
    STEP = 2
    RENEW = 3
    MERGE = 4
    CASES = 5
    LEAVE = 6


_WITH_CHOICES = Kind.STEP, Kind.MERGE, Kind.CASES


class Trees(NamedTuple):
    """Trees one after another, each breadth first."""

    nodes: Integers  # in each tree
    kind: Array
    actions: Booleans  # [steps, discrete actions]
    merges: Array  # [merge nodes, pairs, 2]
    condition: Array

    @staticmethod
    def none(actions: int, merges: int) -> "Trees":
        choices = np.zeros((0, actions), bool), np.zeros((0, merges, 2), np.uint16), np.zeros(0, np.uint16)
        return Trees(np.zeros(0, int), np.zeros(0, np.uint8), *choices)

    @staticmethod
    def join(parts: "Sequence[Trees]") -> "Trees":
        return Trees(*map(np.concatenate, zip(*parts, strict=True)))

    def apart(self) -> "list[Trees]":
        ends = self.nodes.cumsum()
        cuts = [ends, *((self.kind == kind).cumsum()[ends - 1] for kind in _WITH_CHOICES)]
        columns = (np.split(column, cut)[:-1] for column, cut in zip(self[1:], cuts, strict=True))
        return [Trees(*tree) for tree in zip(self.nodes[:, None], *columns, strict=True)]

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self)


class TreeLog:
    """Takes nodes in any order in which parents come first. Roots are numbered from 0."""

    def __init__(self, roots: int, actions: int, merges: int) -> None:
        self._roots = self._count = roots
        self._parents = [np.full(roots, -1)]
        self._kinds: list[tuple[Integers, Kind]] = []
        none = Trees.none(actions, merges)
        self._choices = {kind: [(none.nodes, it)] for kind, it in zip(_WITH_CHOICES, none[2:], strict=True)}

    def __len__(self) -> int:
        return self._count

    def label(self, nodes: Integers, kind: Kind, choices: Array | None = None) -> None:
        self._kinds.append((nodes, kind))
        if choices is not None:
            self._choices[kind].append((nodes, choices.astype(self._choices[kind][0][1].dtype)))

    def children(self, parents: Integers) -> Integers:
        """New nodes. Those of one parent must come in their order."""
        self._parents.append(parents)
        self._count += len(parents)
        return np.arange(self._count - len(parents), self._count)

    def trees(self, is_wanted: Booleans) -> Trees:
        """The trees of the wanted roots, all of whose nodes must have been labelled."""
        parent, kind = np.concatenate(self._parents), np.zeros(self._count, np.uint8)
        for nodes, label in self._kinds:
            kind[nodes] = label
        by_parent = parent.argsort(kind="stable")[self._roots :]
        counts = np.bincount(parent[self._roots :], minlength=self._count)
        firsts = counts.cumsum() - counts
        levels, roots = [is_wanted.nonzero()[0]], [np.arange(is_wanted.sum())]
        while (sizes := counts[levels[-1]]).any():
            offsets = np.arange(sizes.sum()) + (firsts[levels[-1]] - sizes.cumsum() + sizes).repeat(sizes)
            levels.append(by_parent[offsets])
            roots.append(roots[-1].repeat(sizes))
        root = np.concatenate(roots)
        order = np.concatenate(levels)[root.argsort(kind="stable")]

        def column(label: Kind) -> Array:
            nodes, choices = map(np.concatenate, zip(*self._choices[label], strict=True))
            row = np.zeros(self._count, int)
            row[nodes] = np.arange(len(nodes))
            return choices[row[order[kind[order] == label]]]

        return Trees(np.bincount(root), kind[order], *map(column, _WITH_CHOICES))
