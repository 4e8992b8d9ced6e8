"""The panels of a safety certificate: radius brackets, the weakest start's tree, and its limiting path."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection

from reinproof.output.charts import ATTACKED, FAINT, INK, NEUTRAL, PROVED, chart_url, new_chart
from reinproof.output.panels import Panel
from reinproof.output.wording import radius_unit
from reinproof_spec.arrays import Floats
from reinproof_spec.language.spec import SafetyQuery, Spec
from reinproof_verify.safety.evidence import EXCLUDED, INNER, LEAF, MERGED, LimitingPath, StartEvidence, Tree
from reinproof_verify.wording import attack_size, counted

_MOST_BRACKETS = 20
_MOST_VECTOR_EDGES = 1500


def safety_panels(spec: Spec, query: SafetyQuery, starts: Sequence[StartEvidence]) -> list[Panel]:
    by_weakness = sorted(starts, key=_weakness)
    panels = [_brackets(spec, query, by_weakness)]
    if weakest := next((start for start in by_weakness if start.tree), None):
        if weakest.tree:
            panels.append(_tree(spec, query, weakest, weakest.tree))
        if weakest.limit:
            panels.append(_limit(spec, weakest, weakest.limit))
    return panels


def _weakness(start: StartEvidence) -> tuple[float, float]:
    return (
        -1 if start.radius is None else start.radius,
        np.inf if start.attack_radius is None else start.attack_radius,
    )


def _brackets(spec: Spec, query: SafetyQuery, by_weakness: Sequence[StartEvidence]) -> Panel:
    shown = by_weakness[:_MOST_BRACKETS]
    rows = np.arange(len(shown))
    proved = np.array([start.radius or 0.0 for start in shown])
    attacked = np.array([np.nan if it.attack_radius is None else it.attack_radius for it in shown])
    end = 1.15 * np.nanmax([*proved, *attacked, query.radius]) or 1.0
    has_attack = ~np.isnan(attacked)

    axes = new_chart(f"radius ({radius_unit(spec.perturbation)})", "seed", max(3.0, 1 + 0.2 * len(shown)))
    axes.barh(rows, proved, 0.55, color=PROVED, label="proved" if query.goal else "proved safe")
    axes.barh(rows, end - proved, 0.55, proved, color=FAINT, label="undecided")
    if has_attack.any():
        left = attacked[has_attack]
        axes.barh(rows[has_attack], end - left, 0.55, left, color=ATTACKED, label="a real attack")
    axes.axvline(query.radius, color=INK, linestyle="--", linewidth=1.2, label="required")
    axes.set_yticks(rows, [str(start.seed) for start in shown])
    margin = 0.6 + max(0, 4 - len(shown)) / 2
    axes.set(xlim=(0, end), ylim=(len(shown) - 1 + margin, -margin))
    axes.yaxis.grid(False)

    met = sum(start.is_proved(query.radius) for start in by_weakness)
    caption = f"{met:,} of {counted(len(by_weakness), 'start')} proved at the required radius."
    if len(shown) < len(by_weakness):
        caption += f" These are the {len(shown)} weakest."
    limit = "between green and red" if has_attack.any() else "beyond the green"
    return Panel("Radius for each seed", f"{caption} The true limit lies {limit}.", chart_url(axes))


def _tree(spec: Spec, query: SafetyQuery, start: StartEvidence, tree: Tree) -> Panel:
    horizon = query.horizon
    heights, ends = _lay_out(tree)
    depths = np.asarray(tree.depths, float)
    axes = new_chart("step", "")
    many = np.count_nonzero(tree.edges != EXCLUDED) > _MOST_VECTOR_EDGES
    styles = {"reachable": ((INNER, LEAF), PROVED, 1.0), "joins an equal state": ((MERGED,), NEUTRAL, 0.5)}
    for label, (codes, colour, opacity) in styles.items():
        nodes, actions = np.nonzero(np.isin(tree.edges, codes))
        points = np.stack([depths[nodes], heights[nodes], depths[nodes] + 1, ends[nodes, actions]], axis=1)
        if len(points):
            lines = LineCollection(list(points.reshape(-1, 2, 2)), colors=colour, alpha=opacity, label=label)
            lines.set(linewidth=0.3 if many else 0.9, rasterized=many)
            axes.add_collection(lines)
    if not many:
        axes.plot(depths, heights, "o", color=PROVED, markersize=2.5)
    nodes, actions = np.nonzero((tree.edges == LEAF) & (bool(query.goal) | (depths[:, None] + 1 < horizon)))
    if len(nodes):
        ending = " or ".join(
            ["goal"] * bool(query.goal) + ["early end"] * (query.allows_termination or not query.goal)
        )
        axes.plot(
            depths[nodes] + 1,
            ends[nodes, actions],
            "s",
            color=NEUTRAL,
            markersize=4,
            label=ending,
            rasterized=many,
        )
    if start.limit:
        route = _route(tree, start.limit, heights)
        steps = len(start.limit.actions)
        axes.plot(route, color=ATTACKED, linewidth=2, label="limiting path")
        axes.plot(
            [len(route) - 1, steps],
            [route[-1], heights[0] * (2.15 if route[-1] > heights[0] else -0.15)],
            "--X",
            color=ATTACKED,
            markevery=[1],
        )
    axes.autoscale()
    axes.set(xlim=(-0.03 * horizon, 1.03 * horizon), yticks=[])
    axes.spines["left"].set_visible(False)
    caption = (
        f"{'Every run reaches the goal' if query.goal and not query.allows_termination else 'No run fails'} "
        f"under an attack of {attack_size(spec, start.radius or 0)}"
        f"{', except with the stated risk' * bool(query.smoothing)}: "
        f"{counted(len(tree.edges) + (tree.edges == LEAF).sum(), 'state')}, "
        f"with {counted((tree.edges == EXCLUDED).sum(), 'action')} excluded by bounds."
    )
    return Panel(f"The tree from seed {start.seed}", caption, chart_url(axes))


def _lay_out(tree: Tree) -> tuple[Floats, Floats]:
    """The height of each inner node, and of each edge's end. A node is centred on the leaves below it."""
    is_inner = tree.edges == INNER
    widths = (tree.edges == LEAF).astype(float)
    totals = np.zeros(len(widths))
    levels = np.split(np.arange(len(widths)), np.flatnonzero(np.diff(tree.depths)) + 1)
    for level in reversed(levels):
        widths[level] += np.where(is_inner[level], totals[tree.children[level]], 0)
        totals[level] = np.maximum(widths[level].sum(axis=1), 1)
    bottoms = np.zeros(len(widths))
    offsets = np.cumsum(widths, axis=1) - widths
    for level in levels:
        edge_bottoms = bottoms[level, None] + offsets[level]
        bottoms[tree.children[level][is_inner[level]]] = edge_bottoms[is_inner[level]]
    heights = bottoms + totals / 2
    return heights, np.where(tree.edges == LEAF, bottoms[:, None] + offsets + 0.5, heights[tree.children])


def _route(tree: Tree, limit: LimitingPath, heights: Floats) -> list[float]:
    """The heights along the limiting path, as far as the tree holds it."""
    nodes = [0]
    for action in limit.actions:
        if tree.edges[nodes[-1], action] not in (INNER, MERGED):
            break
        nodes.append(tree.children[nodes[-1], action])
    return heights[nodes].tolist()


def _limit(spec: Spec, start: StartEvidence, limit: LimitingPath) -> Panel:
    radii = np.array([radius or 0.0 for radius in limit.radii])
    steps = np.arange(len(radii))
    axes = new_chart("step", f"excluded up to {'this multiple' if spec.perturbation.errors else 'radius'}")
    axes.bar(steps, radii, 0.6, color=[ATTACKED if radius == radii.max() else NEUTRAL for radius in radii])
    axes.margins(y=0.15)
    axes.set_xlim(-0.9, len(steps) - 0.1)
    if len(steps) <= _MOST_BRACKETS:
        for step, action, radius in zip(steps, limit.actions, radii, strict=True):
            axes.annotate(
                f"a={action}", (step, radius), (0, 3), textcoords="offset points", ha="center", size=8
            )
    caption = (
        "These actions make the run fail. An attacker must force every one, "
        "so the hardest, in red, sets the radius. An action with no bar was never excluded."
    )
    return Panel(f"The path that limits seed {start.seed}", caption, chart_url(axes))
