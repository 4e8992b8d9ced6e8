"""The panels of any back end's counterexample: its sensors against time, and its last steps."""

import numpy as np

from reinproof.backend import Unverified
from reinproof.commands.reporting.frames import draw_frames, draw_numbers
from reinproof.output.charts import ATTACKED, CHANGED, NEUTRAL, add_title, chart_url, stacked_charts
from reinproof.output.panels import Panel, Step
from reinproof.playback.values import Playback, Witness
from reinproof.playback.wording import action_text, sensor_text, state_text, story
from reinproof_spec.language.spec import Spec
from reinproof_spec.perturbation import for_each_sensor

_MOST_STEPS, _LAST_STEPS = 8, 3  # a longer run gets a chart, and only its last steps in full
_MOST_CURVES = 4
_MOST_VALUES = 64


def episode_panels(playback: Playback, spec: Spec, certificate: Unverified) -> list[Panel]:
    count, verdict = playback.steps, certificate.contents.claim.verdict
    has_chart = count > _MOST_STEPS and bool(playback.sensors)
    shown = range(max(0, count - (_LAST_STEPS if has_chart else _MOST_STEPS)), count)
    sentences = story(playback, spec, verdict)
    if playback.attacked[shown.start :].any():
        sentences.append("Red values were raised and blue ones lowered.")
    if playback.displaced is None and playback.attacked.any():
        sentences.append(
            "No model was read, so frames are drawn before rounding to the network's input type."
        )
    if len(shown) < count:
        sentences.append(f"Below are the last {len(shown)} steps; reinproof replay prints the others.")
    ending = Step(f"Step {count:,}", playback.failure, state_text(playback, count), (), "failed")
    steps = (*(_step(playback, spec, step) for step in shown), ending)
    title = "The counterexample" if verdict == "violated" else "A run that fails"
    if playback.seed is not None:
        title += f", from seed {playback.seed}"
    return [*([_sensors(playback)] if has_chart else []), Panel(title, " ".join(sentences), steps=steps)]


def witness_panel(witness: Witness) -> Panel:
    parts = {"X": witness.inputs, "Y": witness.outputs}
    frames = tuple(
        draw_numbers("input" if name == "X" else "output", values[:_MOST_VALUES], f"{name}_")
        for name, values in parts.items()
        if values is not None
    )
    caption = f"This input satisfies case {witness.case} of the query."
    if any(values is not None and values.size > _MOST_VALUES for values in parts.values()):
        caption += f" These are the first {_MOST_VALUES} values; reinproof replay prints and exports all."
    return Panel("The witness", caption, steps=(Step(f"Case {witness.case}", "", "", frames),))


def _step(playback: Playback, spec: Spec, step: int) -> Step:
    clean = playback.observations[step].astype(float)
    errors = for_each_sensor(spec.perturbation.errors or 1.0, clean.shape)
    frames = draw_frames(clean, playback.perturbed[step], list(map(sensor_text, playback.sensors)), errors)
    return Step(
        f"Step {step:,}",
        action_text(playback, step),
        "",
        frames if playback.attacked[step] else frames[:1],
        "changed" * bool(playback.changed[step]),
    )


def _sensors(playback: Playback) -> Panel:
    clean = playback.observations.reshape(playback.steps + 1, -1).astype(float)
    shown = playback.perturbed.reshape(playback.steps, -1)
    chosen = np.sort(np.argsort(-np.ptp(clean, axis=0), kind="stable")[:_MOST_CURVES])
    charts = stacked_charts("step", len(chosen), max(3.0, 0.7 + 0.85 * len(chosen)))
    for axes, sensor in zip(charts, chosen, strict=True):
        add_title(axes, sensor_text(playback.sensors[sensor]))
        if playback.attacked.any():
            axes.plot(shown[:, sensor], color=ATTACKED, linewidth=0.8, label="perturbed")
        axes.plot(clean[:, sensor], color=NEUTRAL, linewidth=1.5, label="clean")
    if len(changed := np.flatnonzero(playback.changed)):
        rug = charts[-1].get_xaxis_transform()
        charts[-1].plot(
            changed, 0 * changed, "|", color=CHANGED, transform=rug, clip_on=False, label="action changed"
        )
    caption = f"What the policy observes on the way to {playback.failure}."
    if len(chosen) < clean.shape[1]:
        caption += f" These {len(chosen)} of {clean.shape[1]} sensors vary most."
    return Panel("The failing run's sensors", caption, chart_url(charts[0]))
