"""The panels of a `reach` certificate: its sets in pairs of state variables, and against time."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from reinproof.output.charts import (
    ATTACKED,
    CHANGED,
    INK,
    NEUTRAL,
    PROVED,
    add_title,
    chart_url,
    label,
    new_chart,
    stacked_charts,
)
from reinproof.output.panels import Panel
from reinproof.playback.wording import sensor_text
from reinproof.reach.portrait import MOST_BOXES, Portrait
from reinproof.reach.regions import ALLOWED_END, EARLY_END, GOAL, UNSAFE, Regions, telling_pairs
from reinproof_spec.arrays import Booleans, Floats
from reinproof_spec.dynamics.floats import run
from reinproof_spec.language.spec import Spec
from reinproof_spec.sensors import sensors_of
from reinproof_verify.wording import attack_size, counted, percent

_PIXELS = 400
_MOST_PAIRS = 2
_REGION_COLOURS = {UNSAFE: ATTACKED, GOAL: NEUTRAL, EARLY_END: CHANGED, ALLOWED_END: "#8a94a3"}
_SET_OPACITY, _REGION_OPACITY = 0.4, 0.18

Limits = tuple[float, float]


def reach_panels(spec: Spec, portrait: Portrait) -> list[Panel]:
    drawing = _Drawing(spec, portrait)
    pairs = telling_pairs(drawing.ranked, portrait.runs, _MOST_PAIRS)
    timelines = list(dict.fromkeys([*(pair[0] for pair in pairs), *drawing.ranked]))
    planes = [drawing.plane(*pair, is_first=pair == pairs[0]) for pair in pairs]
    return [*planes, drawing.timelines(timelines[: max(2, len(pairs))], is_first=not pairs)]


class _Drawing:
    def __init__(self, spec: Spec, portrait: Portrait) -> None:
        self._spec, self._portrait = spec, portrait
        self._same = "The same sets and runs" if len(portrait.low) else "The same runs"
        failing = [] if portrait.failing_run is None else [portrait.failing_run]
        self._last_step = max(1, *(len(it) - 1 for it in [*portrait.runs, *failing]))
        if np.isinf(portrait.lasts_from):
            self._last_step = int(portrait.steps.max(initial=self._last_step))
        ends = np.array([it[-1] for it in portrait.runs])
        middle = np.mean([portrait.loop.starts.low, portrait.loop.starts.high], axis=0)
        self._regions = Regions(spec, [np.median(ends, axis=0), middle], self._last_step)
        points = np.concatenate([portrait.low, portrait.high, *portrait.runs, *failing])
        ranges = zip(points.min(axis=0), points.max(axis=0), strict=True)
        views = [self._regions.view(coordinate, *it) for coordinate, it in enumerate(ranges)]
        self._limits = [(low, high) for low, high, _ in views]
        self._bounded = [coordinate for coordinate, view in enumerate(views) if np.isfinite(view[2])]
        self.ranked = sorted(range(len(views)), key=lambda coordinate: views[coordinate][2])
        self._names = _names(spec, portrait, points[:: 1 + len(points) // 256])

    def plane(self, x: int, y: int, *, is_first: bool) -> Panel:
        portrait, pair = self._portrait, [x, y]
        axes, limits = (
            new_chart(label(self._names[x]), label(self._names[y]), 3.4),
            (self._limits[x], self._limits[y]),
        )
        across, up = _centres(limits[0])[None], _centres(limits[1])[:, None]
        _shade_regions(axes, self._regions.masks({x: across, y: up}), limits)
        covered = _covered(portrait.low[:, pair], portrait.high[:, pair], limits)
        _shade(axes, covered, limits, PROVED, _SET_OPACITY, "reachable sets")
        low, high = (
            np.array(corner)[pair] for corner in (portrait.loop.starts.low, portrait.loop.starts.high)
        )
        axes.add_patch(
            Rectangle(
                tuple(low), *(high - low), fill=False, color=INK, linewidth=1.3, zorder=3, label="starts"
            )
        )
        self._trace(axes, x, y, limits)
        hidden = [it for it in self._bounded if it not in pair]
        caption = f"{self._legend() if is_first else self._same + '.'} {self._slice(hidden)}"
        return Panel("Where the runs can go", caption.strip(), chart_url(axes))

    def timelines(self, coordinates: list[int], *, is_first: bool) -> Panel:
        portrait, charts = self._portrait, stacked_charts("step", len(coordinates), 3.4)
        time = (-0.5, self._last_step + 0.5)
        first = np.minimum(portrait.steps, self._last_step) - 0.5
        last = np.where(portrait.steps >= portrait.lasts_from, time[1], first + 1)
        for axes, coordinate in zip(charts, coordinates, strict=True):
            limits = time, self._limits[coordinate]
            add_title(axes, self._names[coordinate])
            masks = self._regions.masks(
                {coordinate: _centres(limits[1])[:, None]}, _centres(time)[None].round()
            )
            _shade_regions(axes, masks, limits)
            low = np.column_stack([first, portrait.low[:, coordinate]])
            high = np.column_stack([last, portrait.high[:, coordinate]])
            _shade(axes, _covered(low, high, limits), limits, PROVED, _SET_OPACITY, "reachable sets")
            self._trace(axes, None, coordinate, limits)
        sentences = [self._legend() if is_first else f"{self._same}, step by step."]
        if np.isfinite(portrait.lasts_from):
            sentences.append(f"From step {portrait.lasts_from:,.0f} on, the same sets hold at every step.")
        if len(self._bounded) > 1:
            sentences.append(self._slice(self._bounded))
        return Panel("Against time", " ".join(sentences), chart_url(charts[0]))

    def _trace(self, axes: Axes, x: int | None, y: int, limits: tuple[Limits, Limits]) -> None:
        def points(states: Floats) -> tuple[Floats, Floats]:
            return np.arange(len(states), dtype=float) if x is None else states[:, x], states[:, y]

        for states in self._portrait.runs:
            axes.plot(*points(states), color=INK, linewidth=0.6, alpha=0.6, label="real runs")
        if (failing := self._portrait.failing_run) is not None:
            name = "failing run" if self._is_violated else "larger attack"
            axes.plot(*points(failing), "-X", color=ATTACKED, linewidth=1.3, markevery=[-1], label=name)
        axes.set(xlim=limits[0], ylim=limits[1])

    @property
    def _is_violated(self) -> bool:
        return bool(self._portrait.attack and self._portrait.attack.radius <= self._spec.query.radius)

    def _legend(self) -> str:
        portrait, proof = self._portrait, self._portrait.proof
        size, runs = attack_size(self._spec, proof.radius), counted(len(portrait.runs), "real run")
        if len(portrait.low):
            starts = (
                "any start" if proof.share == 1 else f"the {percent(proof.share)} of starts that are proved"
            )
            sample = "a sample of " * (proof.trees.nodes > MOST_BOXES)
            text = (
                f"Green is the boxes around {sample}the proof's sets, which hold each step of every run "
                f"from {starts} under attacks up to {size}. The lines are {runs} under such attacks."
            )
        else:
            text = f"No set is proved. The lines are {runs} under attacks of {size}."
        if portrait.attack:
            size = attack_size(self._spec, portrait.attack.radius, up=True)
            text += f" The red one fails under an attack of {size}."
        return text

    def _slice(self, hidden: list[int]) -> str:
        names, anchor = self._portrait.loop.dynamics.names, self._regions.anchor
        values = ", ".join(f"{names[coordinate]} = {anchor[coordinate]:.2g}" for coordinate in hidden)
        return f"Regions are slices through {values}." * bool(hidden)


def _names(spec: Spec, portrait: Portrait, states: Floats) -> list[str]:
    """A coordinate that a sensor reports unchanged also has that sensor's name and unit."""
    dynamics = portrait.loop.dynamics
    readings = run(dynamics.observe, states).T
    sensors = list(zip(sensors_of(spec.environment, len(readings)), readings, strict=True))

    def name(own: str, values: Floats) -> str:
        same = (sensor_text(sensor) for sensor, reading in sensors if np.array_equal(reading, values))
        return ": ".join(dict.fromkeys([own, next(same, own)]))

    return list(map(name, dynamics.names, states.T))


def _centres(limits: Limits) -> Floats:
    return limits[0] + (np.arange(_PIXELS) + 0.5) * (limits[1] - limits[0]) / _PIXELS


def _covered(low: Floats, high: Floats, limits: tuple[Limits, Limits]) -> Booleans:
    """The pixels that any box touches, by summing a mark at each corner."""
    origin, end = np.transpose(limits)
    first, last = (
        ((it - origin) / (end - origin) * _PIXELS).clip(0, _PIXELS - 1).astype(int) for it in (low, high)
    )
    marks = np.zeros((_PIXELS + 1, _PIXELS + 1), np.int64)
    for x, x_sign in ((first[:, 0], 1), (last[:, 0] + 1, -1)):
        for y, y_sign in ((first[:, 1], 1), (last[:, 1] + 1, -1)):
            np.add.at(marks, (y, x), x_sign * y_sign)
    return marks.cumsum(axis=0).cumsum(axis=1)[:-1, :-1] > 0


def _shade_regions(axes: Axes, masks: Mapping[str, Booleans], limits: tuple[Limits, Limits]) -> None:
    """A region that fills the view comes from a variable that the view does not show."""
    for name, mask in masks.items():
        if not mask.all():
            _shade(axes, mask, limits, _REGION_COLOURS[name], _REGION_OPACITY, name)


def _shade(
    axes: Axes, mask: Booleans, limits: tuple[Limits, Limits], colour: str, opacity: float, name: str
) -> None:
    if mask.any():
        pixels = np.tile(to_rgba(colour), (*mask.shape, 1))
        pixels[..., 3] = opacity * mask
        axes.imshow(
            pixels, extent=(*limits[0], *limits[1]), origin="lower", aspect="auto", interpolation="none"
        )
        axes.fill([], [], color=colour, alpha=opacity, linewidth=0, label=name)
