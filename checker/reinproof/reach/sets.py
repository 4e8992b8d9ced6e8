"""Batches of sets of states, and the ways to reshape one without losing a state.

A set is a zonotope, widened by an error and cut by a box. All sets of a batch have as many generators.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reinproof.reach.forms import OWN_ROUNDING, Form, enclosure
from reinproof_spec.arrays import Array, Booleans, Floats, Integers
from reinproof_spec.dynamics.program import UNDERFLOW

_LEAST_PARTNER = 2.0**-40  # keeps the direction of a vanishing generator, which is noise, from mattering


class Sets(NamedTuple):
    center: Floats  # [states, batch]
    generators: Floats  # [states, symbols, batch]
    error: Floats
    lower: Floats
    upper: Floats

    @staticmethod
    def of_boxes(lower: Floats, upper: Floats) -> "Sets":
        generators = np.eye(len(lower))[:, :, None] * (upper - lower) / 2
        error = OWN_ROUNDING * np.maximum(-lower, upper)
        return Sets((lower + upper) / 2, generators, error, lower, upper)

    @staticmethod
    def of_forms(forms: Sequence[Form], symbols: int, batch: int) -> "Sets":
        center, error, lower, upper = np.empty((4, len(forms), batch))
        generators = np.zeros((len(forms), symbols, batch))
        for row, form in enumerate(forms):
            center[row], error[row], lower[row], upper[row] = form.center, form.error, form.lower, form.upper
            if form.generators is not None:
                generators[row] = form.generators
        return Sets(center, generators, error, lower, upper)

    @staticmethod
    def join(parts: "Sequence[Sets]") -> "Sets":
        return Sets(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.center.shape[1]

    @property
    def symbols(self) -> int:
        return self.generators.shape[1]

    @property
    def radius(self) -> Floats:
        return np.abs(self.generators).sum(axis=1) + self.error

    @property
    def is_finite(self) -> Booleans:
        return np.isfinite((np.abs(self.center) + self.radius).sum(axis=0))

    def take(self, chosen: Integers) -> "Sets":
        return Sets(*(array.take(chosen, axis=-1) for array in self))

    def forms(self, new_symbols: int = 0) -> list[Form]:
        """One form for each state, over the sets' symbols and then some on which no state depends."""
        generators = self.generators
        span = np.abs(generators).sum(axis=1)
        if new_symbols:
            generators = np.concatenate([generators, np.zeros((len(span), new_symbols, self.count))], axis=1)
        size = np.abs(self.center) + span + self.error
        whole = enclosure(self.center, None, self.error, self.lower, self.upper, size, span)
        return [
            Form(self.center[i], generators[i], span[i], whole.error[i], whole.lower[i], whole.upper[i])
            for i in range(len(span))
        ]

    def restricted(self, lower: Floats, upper: Floats) -> "Sets":
        """The states whose symbols lie between these [symbols, batch] ends."""
        center = self.center + (self.generators * ((lower + upper) / 2)).sum(axis=1)
        generators = self.generators * (np.maximum(upper - lower, 0) / 2)
        return Sets(center, generators, self.error + self._rounding(), self.lower, self.upper)

    def renewed(self) -> "Sets":
        """The same sets, with each state's error as a new symbol, through which feedback can then cancel."""
        diagonal = np.eye(len(self.error))[:, :, None] * self.error
        return self._replace(
            generators=np.concatenate([self.generators, diagonal], axis=1), error=0 * self.error
        )

    def merged(self, dropped: Integers, partners: Integers) -> "Sets":
        """Each dropped generator lengthens its partner, and what is not parallel to that joins the error.

        Both arrays are [merges, batch].
        """
        weights = 1 / (self.radius[:, None] + UNDERFLOW) ** 2
        small, large = (np.take_along_axis(self.generators, it[None], axis=1) for it in (dropped, partners))
        ratio = (weights * small * large).sum(axis=0) / (
            (weights * large * large).sum(axis=0) + _LEAST_PARTNER
        )
        error = self.error + np.abs(small - ratio * large).sum(axis=1) + self._rounding()
        stretch, members = np.ones(self.generators.shape[1:]), np.arange(self.count)
        np.add.at(stretch, (partners, members), np.abs(ratio))
        generators = np.take_along_axis(
            self.generators * stretch, _others(dropped, self.symbols)[None], axis=1
        )
        return self._replace(
            generators=generators, error=error + OWN_ROUNDING * np.abs(generators).sum(axis=1)
        )

    def cheapest_merges(self, count: int, protected: int) -> tuple[Integers, Integers]:
        """The arguments of `merged` that add the least error, and spare the first `protected` symbols."""
        scaled = (
            self.generators[:, protected:] / (self.radius[:, None] + UNDERFLOW)
        ).T  # [batch, symbols, states]
        scaled = np.nan_to_num(np.ascontiguousarray(scaled))
        squares = np.vecdot(scaled, scaled)
        order = squares.argsort(axis=1, kind="stable")
        scaled, squares = (
            np.take_along_axis(scaled, order[..., None], 1),
            np.take_along_axis(squares, order, 1),
        )
        along = np.square(scaled @ (scaled / np.sqrt(squares + _LEAST_PARTNER)[..., None]).mT)
        residual = squares - np.triu(along, 1).max(axis=2)  # against the best partner that is longer
        dropped = residual.argsort(axis=1, kind="stable")[:, :count]
        options = np.take_along_axis(along, dropped[..., None], axis=1)
        np.put_along_axis(options, dropped[:, None], -1, axis=2)
        pair = (
            np.take_along_axis(order, it, axis=1).T + protected for it in (dropped, options.argmax(axis=2))
        )
        return next(pair), next(pair)

    def _rounding(self) -> Floats:
        return OWN_ROUNDING * (np.abs(self.center) + self.radius)


def _others(dropped: Integers, symbols: int) -> Array:
    """[symbols - merges, batch]: the symbols that stay, in their order."""
    stays = np.ones((dropped.shape[1], symbols), bool)
    np.put_along_axis(stays, dropped.T, False, axis=1)
    return stays.nonzero()[1].reshape(len(stays), -1).T
