"""Proofs that a property has no counterexample, and their columns in a certificate (docs/format/bounds.md).

The format calls a subdomain a piece, a quantised alpha a slope step, and beta a multiplier.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from reinproof.bounds.propagation import Method
from reinproof_spec.arrays import Array
from reinproof_verify.claim import Evidence

SLOPE_STEPS = 250

# The types of the columns that describe subdomains. None is the narrowest unsigned type that fits.
SUBDOMAIN_COLUMNS: dict[str, type | None] = {
    "children": np.uint8,
    "weights": np.float16,
    "split_neuron": None,
    "split_point": np.float32,
    "slopes": None,
    "slope_neuron": None,
    "slope_step": np.uint8,
    "multipliers": None,
    "multiplier_neuron": None,
    "multiplier_upper": np.bool_,
    "multiplier_value": np.float16,
    "tangent": np.float16,
}


class Tightening(IntEnum):
    """Where a refutation back-substitutes to tighten the neurons' intervals, or that it has forms."""

    NOWHERE = 0
    AT_ROOT = 1
    WITH_CUTS = 2
    QUADRATIC = 3


@dataclass(frozen=True, eq=False)
class Refutation:
    tightening: Tightening
    rows: int = 0
    columns: dict[str, Array] = field(default_factory=dict)

    @staticmethod
    def plain(method: Method) -> "Refutation":
        """Return the refutation, with no subdomains, for a row whose `lower_bounds` exceeds its limit."""
        return _PLAIN[Tightening.AT_ROOT if method == "crown" else Tightening.NOWHERE]

    @property
    def subdomains(self) -> int:
        return len(self.columns.get("children", ()))

    @property
    def size(self) -> int:
        """About how many bytes it adds to the evidence."""
        return sum(column.nbytes for column in self.columns.values())


_PLAIN = {tightening: Refutation(tightening) for tightening in (Tightening.NOWHERE, Tightening.AT_ROOT)}


def encode_refutations(refutations: Sequence[Refutation]) -> Evidence:
    columns: dict[str, Array] = {
        "method": np.array([refutation.tightening for refutation in refutations], np.uint8),
        "rows": narrowest([refutation.rows for refutation in refutations]),
        "pieces": narrowest([refutation.subdomains for refutation in refutations]),
    }
    for name, dtype in SUBDOMAIN_COLUMNS.items():
        parts = [refutation.columns[name] for refutation in refutations if refutation.subdomains]
        columns[name] = as_column(np.concatenate(parts) if parts else np.zeros(0), dtype)
    if Tightening.QUADRATIC not in columns["method"]:
        del columns["tangent"]
    return {f"proof.{name}": column for name, column in columns.items()}


def as_column(values: Array, dtype: type | None) -> Array:
    return narrowest(values) if dtype is None else values.astype(dtype)


def narrowest(values: Sequence[int] | Array) -> Array:
    """Return counts or indices in the narrowest unsigned type that holds them."""
    integers = np.asarray(values, np.int64)
    return integers.astype(np.min_scalar_type(int(integers.max(initial=0))))
