"""Evidence as typed base64 columns, and the strict way in which the checks read them."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.limits import MAX_EVIDENCE_BYTES
from reinproof_verify.answers import require
from reinproof_verify.claim import Evidence

ColumnType = Literal["bool", "u8", "u16", "u32", "i8", "i32", "i64", "f16", "f32", "f64"]
ColumnName = Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9_.]*$", max_length=64)]
Length = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

UNSIGNED = "u8 u16 u32"

_DTYPES: dict[ColumnType, str] = {
    "bool": "|b1", "u8": "|u1", "u16": "<u2", "u32": "<u4", "i8": "|i1",
    "i32": "<i4", "i64": "<i8", "f16": "<f2", "f32": "<f4", "f64": "<f8",
}  # fmt: skip
COLUMN_TYPES = {dtype: name for name, dtype in _DTYPES.items()}


class Column(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An array's little-endian bytes in row-major order."""

    type: ColumnType
    shape: Annotated[tuple[Length, ...], msgspec.Meta(max_length=4)]
    data: bytes


def decode_evidence(columns: Mapping[str, Column]) -> Evidence:
    # An empty axis counts as 1, so that a column of no bytes cannot ask for a huge array.
    size = sum(
        np.dtype(_DTYPES[column.type]).itemsize * math.prod(max(length, 1) for length in column.shape)
        for column in columns.values()
    )
    require(
        size <= MAX_EVIDENCE_BYTES,
        f"the evidence takes {size:,} bytes, and the limit is {MAX_EVIDENCE_BYTES:,}",
    )
    return {name: _decode(name, column) for name, column in columns.items()}


def _decode(name: str, column: Column) -> Array:
    dtype = np.dtype(_DTYPES[column.type])
    expected, actual = dtype.itemsize * math.prod(column.shape), len(column.data)
    require(
        actual == expected,
        f"column {name!r}: shape {list(column.shape)} takes {expected} bytes, found {actual}",
    )
    array = np.frombuffer(column.data, dtype)
    if column.type == "bool":
        require((array.view(np.uint8) <= 1).all(), f"column {name!r} holds a byte that is neither 0 nor 1")
    require(np.isfinite(array).all(), f"column {name!r} holds a number that is not finite")
    return array.reshape(column.shape)


class Columns:
    """Hands out each column with its type and shape checked, and remembers which were never asked for."""

    def __init__(self, evidence: Evidence) -> None:
        self._unread = dict(evidence)

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def take(self, name: str, types: str, *shape: int | None) -> Array:
        """The column, as bool, int64 or float64. `types` lists the allowed ones, and None is any length."""
        require(name in self._unread, f"column {name!r} is missing")
        array = self._unread.pop(name)
        actual = COLUMN_TYPES[array.dtype.str]
        require(actual in types.split(), f"column {name!r}: expected type {types}, found {actual}")
        require(
            array.ndim == len(shape) and all(a in (None, b) for a, b in zip(shape, array.shape, strict=True)),
            f"column {name!r}: expected shape {list(shape)}, found {list(array.shape)}".replace(
                "None", "any"
            ),
        )
        return array.astype({"b": np.bool_, "f": np.float64}.get(array.dtype.kind, np.int64))

    def take_rows(self, name: str, types: str, rows: int, width: int | None) -> Array:
        """A flat column, cut into rows. With no `width`, the column's length decides it."""
        if width is None:
            width = max(np.size(self._unread.get(name, ())) // max(rows, 1), 1)
        return self.take(name, types, rows * width).reshape(rows, width)

    def require_all_taken(self) -> None:
        require(not self._unread, f"the claim makes no use of the columns {sorted(self._unread)[:10]}")
