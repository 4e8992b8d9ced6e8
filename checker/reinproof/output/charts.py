"""Charts as data: URLs. Their text is ours and numbers: what a certificate says stays in the HTML."""

import base64
import io

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PROVED, ATTACKED, NEUTRAL, FAINT, INK = "#12805c", "#c9372c", "#5b7fb5", "#d5dbe3", "#1f2933"


def new_chart(x_label: str, y_label: str, height: float = 3.0) -> Axes:
    axes = Figure(figsize=(5.0, height), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(color=FAINT, labelsize=9)
    axes.grid(color=FAINT, linewidth=0.5, alpha=0.6)
    axes.set_axisbelow(True)
    return axes


def chart_url(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    if figure is None:
        raise ValueError("the axes are in no figure")
    if axes.get_legend_handles_labels()[0]:
        figure.legend(
            loc="outside upper center",
            ncols=4,
            frameon=False,
            fontsize=8.5,
            columnspacing=1,
            handlelength=1.4,
        )
    drawing = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "reinproof"}):  # the same certificate gives the same bytes
        figure.savefig(drawing, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return data_url("image/svg+xml", drawing.getvalue())


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
