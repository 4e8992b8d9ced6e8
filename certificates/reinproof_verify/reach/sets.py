"""Batches of zonotopes, and the operations that replace one by another that contains it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_spec.dynamics.program import UNDERFLOW
from reinproof_verify.bounds.relaxation import OWN_ROUNDING
from reinproof_verify.reach.forms import Form, enclose


class Sets(NamedTuple):
    """The states in [lo, hi] that are within `e` of `c + G ε`. Arrays are [coordinates, batch].

    A set that has fewer symbols than its batch starts with columns of zeros, so new ones always come last.
    """

    c: Floats
    G: Floats  # [coordinates, symbols, batch]
    e: Floats
    lo: Floats
    hi: Floats

    @classmethod
    def of_forms(cls, forms: Sequence[Form], symbols: int, batch: int) -> Sets:
        c, e, lo, hi = np.empty((4, len(forms), batch))
        generators = np.empty((len(forms), symbols, batch))
        for row, form in enumerate(forms):
            c[row], generators[row], e[row], lo[row], hi[row], _ = form
        return cls(c, generators, e, lo, hi)

    @classmethod
    def of_boxes(cls, lo: Floats, hi: Floats) -> Sets:
        return cls((lo + hi) / 2, diagonal((hi - lo) / 2), OWN_ROUNDING * np.maximum(-lo, hi), lo, hi)

    @property
    def symbols(self) -> int:
        return int(self.G.shape[1])

    @property
    def radius(self) -> Floats:
        return np.abs(self.G).sum(axis=1) + self.e

    @property
    def magnitude(self) -> Floats:
        return np.abs(self.c) + self.radius

    def forms(self, new_symbols: int = 0) -> list[Form]:
        rows = self._replace(G=pad(self.G, 0, new_symbols))
        return list(map(enclose, *rows, self.magnitude))

    def take(self, which: Integers) -> Sets:
        return Sets(*(part.take(which, axis=-1) for part in self))

    def aligned(self, symbols: int) -> Sets:
        """These sets with `symbols` columns, by adding or removing leading columns of zeros."""
        surplus = self.symbols - symbols
        return self._replace(G=self.G[:, surplus:] if surplus >= 0 else pad(self.G, -surplus, 0))

    def renewed(self) -> Sets:
        return self._replace(G=np.concatenate([self.G, diagonal(self.e)], axis=1), e=np.zeros_like(self.e))

    def merged(self, dropped: Integers, partners: Integers) -> Sets:
        """Fold each dropped symbol's column g into its partner's, h. Both arguments are [pairs, batch].

        Any multiple alpha of h is sound, since the remainder g - alpha h is added to the error e.
        """
        size, symbols, batch = self.G.shape
        sets, radius = np.arange(batch), self.radius
        g, h = self.G[:, dropped, sets], self.G[:, partners, sets]
        weighted = h / np.square(radius + UNDERFLOW)[:, None]
        alpha = (weighted * g).sum(axis=0) / ((weighted * h).sum(axis=0) + 2.0**-40)
        scale, is_kept = np.ones((symbols, batch)), np.ones((batch, symbols), bool)
        np.add.at(scale, (partners, sets), np.abs(alpha))
        is_kept[sets, dropped] = False
        kept = np.flatnonzero(is_kept).reshape(batch, -1).T % symbols
        generators = (self.G * scale).reshape(size, -1).take(kept * batch + sets, axis=1)
        rounding = OWN_ROUNDING * (np.abs(self.c) + radius + np.abs(generators).sum(axis=1))
        return self._replace(G=generators, e=self.e + np.abs(g - alpha * h).sum(axis=1) + rounding)

    def shrunk(self, low: Floats, high: Floats) -> Sets:
        """Keep only the states whose symbols lie in [low, high]. Both are [symbols, batch]."""
        return self._replace(
            c=self.c + (self.G * ((low + high) / 2)).sum(axis=1),
            G=self.G * (np.maximum(high - low, 0) / 2),
            e=self.e + OWN_ROUNDING * self.magnitude,
        )


def join(batches: Sequence[Sets], symbols: int) -> Sets:
    parts = zip(*(sets.aligned(symbols) for sets in batches), strict=True)
    return Sets(*(np.concatenate(part, axis=-1) for part in parts))


def diagonal(entries: Floats) -> Floats:
    return np.eye(len(entries))[:, :, None] * entries[:, None]


def pad(generators: Floats, before: int, after: int) -> Floats:
    """The generators, with columns of zeros added before and after them."""
    if not before + after:
        return generators
    size, symbols, batch = generators.shape
    padded = np.zeros((size, before + symbols + after, batch))
    padded[:, before : before + symbols] = generators
    return padded
