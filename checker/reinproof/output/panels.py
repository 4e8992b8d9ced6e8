"""The parts of a page. They hold plain text, which the template escapes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cell:
    text: str
    shift: float = 0.0  # the coordinate's perturbation as a share of the largest one, from -1 to 1
    sensor: str = ""  # its name and unit


@dataclass(frozen=True)
class Frame:
    """An observation as a picture, or as numbers if it is small."""

    label: str
    image: str | None = None  # a data: URL
    cells: tuple[tuple[Cell, ...], ...] = ()


@dataclass(frozen=True)
class Step:
    title: str
    event: str  # the action, or the failure
    state: str
    frames: tuple[Frame, ...]
    mark: str = ""  # "changed" where the attack changed the action, or "failed"


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    image: str | None = None  # a data: URL
    steps: tuple[Step, ...] = ()
