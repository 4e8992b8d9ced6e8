"""An observation beside the perturbed one, as numbers or as pictures."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.image import imsave

from reinproof.output.charts import data_url
from reinproof.output.panels import Cell, Frame
from reinproof.playback.scene import MOST_SENSORS
from reinproof.playback.wording import number
from reinproof_spec.arrays import Floats

_NUMBERS_PER_ROW = 8


def draw_frames(
    clean: Floats, seen: Floats, labels: Sequence[str] = (), errors: Floats | float = 1.0
) -> tuple[Frame, ...]:
    """A number's colour shows its change as a share of its own sensor's error."""
    if clean.size > MOST_SENSORS:
        return _as_pictures(clean, seen)
    shifts = _shifts((seen - clean).ravel() / np.where(errors, errors, 1))
    labels = labels or [""] * clean.size
    return Frame("clean", cells=_grid(clean, 0 * shifts, labels)), Frame(
        "perturbed", cells=_grid(seen, shifts, labels)
    )


def draw_numbers(label: str, values: Floats, prefix: str) -> Frame:
    """Each is named by the prefix and its index."""
    names = [f"{prefix}{index}" for index in range(values.size)]
    return Frame(label, cells=_grid(values, np.zeros(values.size), names))


def _grid(values: Floats, shifts: Floats, labels: Sequence[str]) -> tuple[tuple[Cell, ...], ...]:
    width = values.shape[-1] if values.ndim > 1 else _NUMBERS_PER_ROW
    cells = list(map(Cell, map(number, values.ravel().tolist()), shifts, labels))
    return tuple(tuple(cells[start : start + width]) for start in range(0, len(cells), width))


def _as_pictures(clean: Floats, seen: Floats) -> tuple[Frame, ...]:
    low, high = min(clean.min(), seen.min()), max(clean.max(), seen.max())
    scaled = [_plane((values - low) / (high - low or 1)) for values in (clean, seen)]
    change = _plane(_shifts(seen - clean))
    return (
        Frame("clean", _picture(scaled[0], "gray", 0)),
        Frame("perturbed", _picture(scaled[1], "gray", 0)),
        Frame(
            "difference, magnified", _picture(change.mean(axis=2) if change.ndim == 3 else change, "bwr", -1)
        ),
    )


def _shifts(change: Floats) -> Floats:
    return change / (np.abs(change).max() or 1)


def _plane(values: Floats) -> Floats:
    """A colour image as it is; of a stack of planes the last, which is the newest, lying on its long side."""
    if values.ndim == 3 and values.shape[2] == 3:
        return values
    if values.ndim == 3 and values.shape[2] < values.shape[0]:
        values = np.moveaxis(values, 2, 0)
    plane = np.atleast_2d(values[(-1,) * (values.ndim - 2)])
    return plane.T if plane.shape[0] > plane.shape[1] else plane


def _picture(plane: Floats, colours: str, darkest: float) -> str:
    file = io.BytesIO()
    imsave(file, plane, vmin=darkest, vmax=1, cmap=colours, format="png")
    return data_url("image/png", file.getvalue())
