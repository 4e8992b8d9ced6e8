"""Arrays that grow at their end, in time proportional to what is added."""

import numpy as np

from reinproof_spec.arrays import Array


def appended(column: Array, rows: Array) -> Array:
    """The column with these rows after it. It must own its memory, or come from here; do not use it again."""
    size, room = len(column) + len(rows), column.base
    if room is None or len(room) < size:
        room = np.empty((2 * size, *rows.shape[1:]), column.dtype)
        room[: len(column)] = column.reshape(-1, *rows.shape[1:])
    room[len(column) : size] = rows
    return room[:size]
