"""Charts as data: URLs. A name from a spec goes through `label`, and stays text."""

import base64
import io
import textwrap
import warnings
from typing import cast

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from reinproof_verify.output.escapes import printable

PROVED, ATTACKED, NEUTRAL, FAINT, INK = "#12805c", "#c9372c", "#5b7fb5", "#d5dbe3", "#1f2933"
CHANGED = "#c77700"
_LONGEST_LABEL = 48


def new_chart(x_label: str, y_label: str, height: float = 3.0) -> Axes:
    (axes,) = stacked_charts(x_label, 1, height)
    axes.set_ylabel(y_label, parse_math=False)
    return axes


def stacked_charts(x_label: str, count: int, height: float) -> list[Axes]:
    """One figure, whose charts share their horizontal axis."""
    figure = Figure(figsize=(5.0, height), layout="constrained")
    charts = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
    for axes in charts:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(FAINT)
        axes.tick_params(color=FAINT, labelsize=9)
        axes.grid(color=FAINT, linewidth=0.5, alpha=0.6)
        axes.set_axisbelow(True)
    charts[-1].set_xlabel(x_label, parse_math=False)
    if x_label == "step":
        charts[-1].xaxis.set_major_locator(
            MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
    return charts


def add_title(axes: Axes, name: str) -> None:
    axes.set_title(label(name), loc="left", size=9, pad=2, parse_math=False)


def label(name: str) -> str:
    text = printable(name)
    return text if len(text) <= _LONGEST_LABEL else textwrap.wrap(text, _LONGEST_LABEL)[0] + "..."


def chart_url(axes: Axes) -> str:
    """The whole figure, with one legend for all its charts."""
    figure = cast(Figure, axes.get_figure(root=True))
    pairs = (zip(*each.get_legend_handles_labels(), strict=True) for each in figure.axes)
    if entries := {name: handle for pair in pairs for handle, name in pair}:
        figure.legend(
            entries.values(),
            entries.keys(),
            loc="outside upper center",
            ncols=3 if len(entries) in (5, 6) else 4,
            frameon=False,
            fontsize=8.5,
            columnspacing=1,
            handlelength=1.4,
        )
    drawing = io.BytesIO()
    # With a fixed salt, the same certificate gives the same bytes.
    with (
        matplotlib.rc_context({"svg.hashsalt": "reinproof", "svg.fonttype": "none"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        figure.savefig(drawing, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return data_url("image/svg+xml", drawing.getvalue())


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
