"""The reader of the columns that median smoothing adds to safety evidence."""

import math
from dataclasses import dataclass

from reinproof_spec.arrays import Floats, Integers
from reinproof_verify.answers import require_each
from reinproof_verify.columns import UNSIGNED, Columns


@dataclass(frozen=True, eq=False)
class Boxes:
    """For each reason, a box around each median that the policy remembers, and the rank of its ends."""

    lower: Floats  # [reasons, medians, coordinates]
    upper: Floats
    ranks: Integers


def take_boxes(columns: Columns, shape: tuple[int, int, int]) -> Boxes:
    lower = columns.take("reason.lower", "f32", math.prod(shape)).reshape(shape)
    upper = columns.take("reason.upper", "f32", math.prod(shape)).reshape(shape)
    require_each(lower <= upper, lambda i: f"reason {i}: the box is empty")
    return Boxes(lower, upper, columns.take("reason.rank", UNSIGNED, shape[0]))
