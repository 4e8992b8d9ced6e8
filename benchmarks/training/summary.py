"""The comparison's table and figure, from the results that its entries have kept."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.training.comparison import (
    CONSTANTS,
    ROBUST_VARIANTS,
    SCENARIOS,
    TRAINING_RADII,
    Entry,
    entries,
)

_STYLES = {  # the Okabe-Ito colours, which colour-blind readers can tell apart
    "at": ("AT", "#E69F00", "v"),
    "radial": ("RADIAL", "#0072B2", "s"),
    "psrl-at": ("PSRL-AT", "#009E73", "D"),
    "psrl-hybrid": ("PSRL-Hybrid", "#D55E00", "o"),
}


def median_radius(entry: Entry, horizon: int) -> tuple[float, bool] | None:
    """The median, counting no proof as 0, and whether it stands whatever any unfinished search would find."""
    if not (found := entry.result(f"horizon-{horizon}")):
        return None
    radii = [radius or 0 for radius in found["radii"]]
    at_best = [it if finished else math.inf for it, finished in zip(radii, found["finished"], strict=True)]
    return statistics.median(radii), statistics.median(at_best) == statistics.median(radii)


def table(root: Path, scenario: str, horizons: Sequence[int]) -> str:
    """A row for each method. A variant's cells list its training radii in order."""
    cells = {
        "return": lambda it: f"{it.result('driving')['return']:.1f}",
        "crashes, %": lambda it: f"{100 * it.result('driving')['crashes']:.0f}",
        "exits, %": lambda it: f"{100 * it.result('driving')['exits']:.0f}",
        "perception error": _perception_error,
        **{f"radius, horizon {horizon}": lambda it, at=horizon: _radius(it, at) for horizon in horizons},
    }
    if scenario != "exit":
        del cells["exits, %"]
    groups = [
        [_best_constant(root, scenario)],
        *(_driven(root, scenario, [method]) for method in ("psrl", *ROBUST_VARIANTS)),
    ]
    rows = [["method", *cells], ["-"] * (len(cells) + 1)]
    for group in groups:
        if group and group[0]:
            rows.append([group[0].method, *(", ".join(map(cell, group)) for cell in cells.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(root: Path, path: Path, horizon: int) -> None:
    """The paper's Figure 1: return on the left and certified radius on the right, for each scenario."""
    figure = Figure(figsize=(8, 7.5), layout="constrained")
    rows = figure.subplots(len(SCENARIOS), 2, sharex=True)
    for (returns, radii), scenario in zip(rows, SCENARIOS, strict=True):
        for place, method in enumerate(ROBUST_VARIANTS):
            _, colour, marker = _STYLES[method]
            group = [it for it in _driven(root, scenario, [method]) if median_radius(it, horizon)]
            xs, drives = (
                [it.radius + 0.05 * (place - 1.5) for it in group],
                [it.result("driving") for it in group],
            )
            errors = [2 * it["return's standard error"] for it in drives]
            returns.errorbar(xs, [it["return"] for it in drives], errors, color=colour, marker=marker)
            radii.plot(xs, [median_radius(it, horizon)[0] for it in group], color=colour, marker=marker)
        for plain in _driven(root, scenario, ["psrl"]):
            returns.axhline(plain.result("driving")["return"], color="black", linestyle="--", linewidth=1)
            radii.axhline(
                (median_radius(plain, horizon) or [math.nan])[0], color="black", linestyle="--", linewidth=1
            )
        returns.set(title=f"{scenario.title()}: no attack", ylabel="mean return")
        radii.set(
            title=f"{scenario.title()}: horizon {horizon}", ylabel="median certified radius", ylim=(0, None)
        )
    for axes in rows.flat:
        axes.spines[["top", "right"]].set_visible(False)
    for axes in rows[-1]:
        axes.set(xlabel="training radius, in grey levels", xticks=TRAINING_RADII)
    keys = [Line2D([], [], color="black", linestyle="--", linewidth=1, label="PSRL")]
    keys += [
        Line2D([], [], label=name, color=c, marker=m) for name, c, m in map(_STYLES.get, ROBUST_VARIANTS)
    ]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.savefig(path, dpi=110)


def _driven(root: Path, scenario: str, methods) -> list[Entry]:
    return [entry for entry in entries(root, scenario, methods) if entry.result("driving")]


def _best_constant(root: Path, scenario: str) -> Entry | None:
    return max(
        _driven(root, scenario, CONSTANTS), key=lambda it: it.result("driving")["return"], default=None
    )


def _perception_error(entry: Entry) -> str:
    error = entry.result("driving").get("perception error")
    return "" if error is None else f"{error:.2g}"


def _radius(entry: Entry, horizon: int) -> str:
    found = median_radius(entry, horizon)
    return "" if found is None else f"{found[0]:.2f}" + "+" * (not found[1])
