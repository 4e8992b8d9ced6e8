"""The panels of a reward certificate."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np

from reinproof.output.charts import ATTACKED, INK, NEUTRAL, PROVED, chart_url, new_chart
from reinproof.output.panels import Panel
from reinproof.output.wording import measured, radius_unit
from reinproof_spec.language.dispatch import is_smoothed
from reinproof_spec.language.spec import RewardQuery, Spec
from reinproof_verify.expressions import short_expression
from reinproof_verify.reward.evidence import Curve, RewardEvidence
from reinproof_verify.wording import counted, rounded_down

_BINS = 40


def reward_panels(spec: Spec, query: RewardQuery, evidence: RewardEvidence, bound: float) -> list[Panel]:
    if not is_smoothed(spec.perturbation, spec.policy):
        return [_returns(query, evidence, bound)]
    return [_curves(spec, query, evidence, bound), _returns(query, evidence, bound)]


def compared_curves(spec: Spec, curves: Mapping[int, Curve]) -> Panel:
    """`curves` is keyed by the number that the page gives each certificate."""
    axes = new_chart(f"attacker's budget ({radius_unit(spec.perturbation)})", f"certified {measured(spec)}")
    for (number, curve), style in zip(
        curves.items(), cycle(("-", "--", ":", "-."))
    ):  # equal curves both show
        axes.plot(curve.radii, curve.values, style, linewidth=2, label=f"#{number}")
    axes.set_xlim(left=0)
    return Panel(f"Certified curves, {spec.environment.id}", "Higher is better.", chart_url(axes))


def _curves(spec: Spec, query: RewardQuery, evidence: RewardEvidence, bound: float) -> Panel:
    quantity = measured(spec)
    axes = new_chart(f"attacker's budget ({radius_unit(spec.perturbation)})", quantity)
    floor = query.return_range[0]
    caption = f"No attack can push the {quantity} into the green."
    if curve := evidence.curve:
        axes.plot(curve.radii, curve.values, color=PROVED, linewidth=2, label="certified")
        axes.fill_between(curve.radii, floor, curve.values, color=PROVED, alpha=0.12, linewidth=0)
    else:
        axes.bar(
            0, bound - floor, query.radius, floor, align="edge", color=PROVED, alpha=0.3, label="certified"
        )
    if attack := evidence.attack_curve:
        axes.errorbar(
            attack.radii,
            attack.values,
            attack.errors,
            color=ATTACKED,
            marker="o",
            markersize=3.5,
            label="real attack",
        )
        caption += (
            f" Red is what a real attack left, over {counted(evidence.attack_episodes, 'episode')} a point,"
            " with standard errors. The worst case lies between the two."
        )
    axes.plot(query.radius, query.at_least, "D", color=INK, markersize=5, clip_on=False, label="required")
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=min(floor, query.at_least))
    return Panel(f"{'Probability' if query.event else 'Return'} against budget", caption, chart_url(axes))


def _returns(query: RewardQuery, evidence: RewardEvidence, bound: float) -> Panel:
    if query.event:
        return _outcomes(query, evidence, bound)
    axes = new_chart("return", "episodes")
    low, high = query.return_range
    is_whole = high - low <= 2 * _BINS and bool((evidence.returns % 1 == 0).all())
    edges = (
        np.arange(np.floor(low), high + 2) - 0.5 if is_whole else np.linspace(low, high, _BINS + 1)
    ).tolist()
    samples = {"no attack": (evidence.returns, NEUTRAL), "attacked": (evidence.violation_returns, ATTACKED)}
    for label, (returns, colour) in samples.items():
        if returns is not None:
            axes.hist(returns, edges, log=True, color=colour, alpha=0.75, label=label)
    axes.set_ylim(bottom=0.5)  # the scale is logarithmic, since the rare low returns set the bound
    mean = evidence.returns.mean()
    axes.axvline(mean, color=INK, linewidth=1, linestyle=":", label="mean")
    axes.axvline(bound, color=PROVED, linewidth=2, label="proved")
    axes.axvline(query.at_least, color=INK, linestyle="--", linewidth=1.2, label="required")
    caption = f"{counted(len(evidence.returns), 'episode')} with no attack: mean {mean:.4g}."
    return Panel("Distribution of returns", caption, chart_url(axes))


def _outcomes(query: RewardQuery, evidence: RewardEvidence, bound: float) -> Panel:
    samples = {"no attack": (evidence.returns, NEUTRAL), "attacked": (evidence.violation_returns, ATTACKED)}
    bars = {name: (it.mean(), colour) for name, (it, colour) in samples.items() if it is not None}
    bars["proved"] = bound, PROVED
    axes = new_chart("probability of success", "")
    shares, colours = zip(*bars.values(), strict=True)
    axes.barh(
        [f"{name}\n{rounded_down(share)}" for name, (share, _) in bars.items()], shares, 0.5, color=colours
    )
    axes.axvline(query.at_least, color=INK, linestyle="--", linewidth=1.2, label="required")
    axes.set(xlim=(0, 1.02), ylim=(len(bars) - 0.3, -0.7))
    axes.yaxis.grid(False)
    assert query.event
    caption = (
        f"An episode succeeds if {short_expression(query.event.predicate)} {query.event.kind} holds. "
        f"With no attack, {int(evidence.returns.sum()):,} of {len(evidence.returns):,} do."
    )
    return Panel("Share of successes", caption, chart_url(axes))
