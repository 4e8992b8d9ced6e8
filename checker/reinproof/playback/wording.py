"""A counterexample in words, for `replay` and `report`."""

import numpy as np

from reinproof.playback.values import Playback
from reinproof_spec.arrays import Array
from reinproof_spec.language.spec import Sensor, Spec
from reinproof_verify.claim import Verdict
from reinproof_verify.wording import attack_size, attacks, counted

_MOST_VALUES = 16


def story(playback: Playback, spec: Spec, verdict: Verdict) -> list[str]:
    """What happens, and how that bears on the verdict."""
    origin = f"seed {playback.seed}" if playback.seed is not None else f"the start {state_text(playback, 0)}"
    attack = f"under {attacks(spec, playback.radius, up=True)}" if playback.radius else "with no attack"
    sentences = [f"From {origin}, {attack}, the run comes to {playback.failure} at step {playback.steps:,}."]
    if playback.radius and playback.steps and playback.displaced is not None:
        steps = counted(playback.steps, "step")
        sentences.append(f"The attack changed the action at {playback.changed.sum():,} of {steps}.")
    if playback.radius > spec.query.radius:
        sentences.append(
            f"This attack is beyond the required {attack_size(spec, spec.query.radius)}, "
            f"so it is no violation: the verdict is {verdict}."
        )
    elif verdict != "violated":
        sentences.append(f"One failing run does not settle a sampled claim: the verdict is {verdict}.")
    return [*sentences, *filter(None, [playback.remark])]


def action_text(playback: Playback, step: int) -> str:
    text = f"action {numbers(playback.actions[step])}"
    if playback.displaced is None or np.array_equal(playback.displaced[step], playback.actions[step]):
        return text
    return f"{text} in place of {numbers(playback.displaced[step])}"


def state_text(playback: Playback, step: int) -> str:
    return ", ".join(f"{name} = {numbers(values[step])}" for name, values in playback.states.items())


def sensor_text(sensor: Sensor) -> str:
    return f"{sensor.name} ({sensor.unit})" if sensor.unit else sensor.name


def numbers(values: Array) -> str:
    """One number, or a flat list of the first few."""
    words = [number(value) for value in np.ravel(values)[:_MOST_VALUES].tolist()]
    return words[0] if values.size == 1 else f"[{', '.join(words)}{', ...' * (values.size > _MOST_VALUES)}]"


def number(value: float) -> str:
    return f"{value + 0.0:.5g}" if isinstance(value, float) else str(value).lower()
