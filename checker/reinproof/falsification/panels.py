"""The panel of a `falsification` certificate."""

from collections.abc import Sequence

from reinproof.output.charts import ATTACKED, INK, chart_url, new_chart
from reinproof.output.panels import Panel
from reinproof.output.wording import radius_unit
from reinproof_spec.language.spec import Spec
from reinproof_verify.falsification.evidence import Counterexample


def attacks_panel(spec: Spec, paths: Sequence[Counterexample]) -> Panel:
    caption = "A search proves nothing safe: smaller attacks, and attacks on other starts, may exist."
    if not paths:
        return Panel("No attack was found", caption)
    axes = new_chart(f"radius ({radius_unit(spec.perturbation)})", "step of the failure")
    radii, steps = [path.radius for path in paths], [len(path.actions) for path in paths]
    axes.plot(radii, steps, "X", color=ATTACKED, clip_on=False, label="smallest attack on a start")
    axes.axvline(spec.query.radius, color=INK, linewidth=1, linestyle=":", label="required")
    axes.set_xlim(0, 1.15 * max(*radii, spec.query.radius) or 1)
    axes.set_ylim(0, 1.08 * spec.query.horizon)
    axes.locator_params("y", integer=True)
    return Panel("The attacks that were found", caption, chart_url(axes))
