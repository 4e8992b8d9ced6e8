"""A counterexample as frames, clean beside perturbed. No observation is stored, so they are replayed."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.image import imsave

from reinproof.output.charts import data_url
from reinproof.output.panels import Cell, Frame, Panel, Step
from reinproof.output.wording import FAILURES
from reinproof.workers import Workers
from reinproof_spec.arrays import Array, Floats
from reinproof_spec.language.spec import ForKey, History, Network, Reshape, Slice, Spec, Transpose
from reinproof_spec.models import Model
from reinproof_spec.perturbation import FrameLimits, perturbed_frame
from reinproof_spec.sensors import sensors_of
from reinproof_verify.safety.evidence import Counterexample
from reinproof_verify.wording import attack_size

_MOST_STEPS = 12
_MOST_NUMBERS = 64
_NUMBERS_PER_ROW = 8


def counterexample_panel(
    workers: Workers, spec: Spec, models: Mapping[str, Model], seed: int, attack: Counterexample, caveat: str
) -> Panel:
    actions = attack.actions
    observations, limits, last_state, taken = workers.submit(_replay, spec, seed, actions).result()
    stages = (stage.stage if isinstance(stage, ForKey) else stage for stage in spec.policy)
    first = next(stage for stage in stages if not isinstance(stage, History | Transpose | Reshape | Slice))
    receiver = models.get(first.name) if isinstance(first, Network) else None
    receive = receiver.receive if receiver and len({it.dtype for it in receiver.inputs}) == 1 else np.asarray
    labels = _labels(spec, observations[0].size)
    steps = []
    for step in range(max(0, len(actions) - _MOST_STEPS), len(actions)):
        clean = observations[step].astype(float)
        seen = perturbed_frame(clean.ravel(), attack.scales[step], attack.offsets[step], limits, receive)
        steps.append(
            Step(
                f"Step {step}: action {taken[step]}",
                draw_frames(clean, seen.astype(float).reshape(clean.shape), labels, limits.errors),
            )
        )
    state = "; ".join(
        f"{name} = {np.array2string(value, precision=4, threshold=12)}" for name, value in last_state.items()
    )
    caption = (
        f"An attack of {attack_size(spec, attack.radius, up=True)} reaches {FAILURES[attack.failure]}"
        f"{': ' * bool(state)}{state}. "
        "Red coordinates were raised and blue ones lowered."
    )
    if isinstance(first, Network) and not receiver and attack.scales.any():
        caption += " No model was read, so frames are drawn before rounding to the network's input type."
    if caveat and actions:
        caption += f" {caveat}"
    if len(steps) < len(actions):
        caption += f" These are the last {len(steps)} of {len(actions)} steps."
    return Panel(f"A counterexample from seed {seed}", caption, steps=tuple(steps))


def draw_frames(
    clean: Floats, seen: Floats, labels: Sequence[str] = (), errors: Floats | float = 1.0
) -> tuple[Frame, ...]:
    """A number's colour shows its change as a share of its own sensor's error."""
    if clean.size > _MOST_NUMBERS:
        return _as_pictures(clean, seen)
    shifts = _shifts((seen - clean).ravel() / np.where(errors, errors, 1))
    return _as_numbers(clean, seen, shifts, labels or [""] * clean.size)


def _labels(spec: Spec, count: int) -> list[str]:
    sensors = sensors_of(spec.environment, count) if count <= _MOST_NUMBERS else ()
    return [f"{sensor.name} ({sensor.unit})" if sensor.unit else sensor.name for sensor in sensors]


def _replay(
    spec: Spec, seed: int, actions: Sequence[int]
) -> tuple[list[Array], FrameLimits, dict[str, Array], list[Any]]:
    from reinproof_spec.simulators import open_simulator
    from reinproof_spec.simulators.spaces import JointActions

    simulator = open_simulator(spec.environment)
    transitions = [simulator.reset(seed), *map(simulator.step, actions)]
    limits = FrameLimits.of(spec.perturbation, simulator.observation_space)
    simulator.env.close()
    space = simulator.action_space
    taken = [
        np.asarray(space.action(it)).tolist() if isinstance(space, JointActions) else it for it in actions
    ]
    return [it.observation for it in transitions], limits, transitions[-1].state, taken


def _as_numbers(clean: Floats, seen: Floats, shifts: Floats, labels: Sequence[str]) -> tuple[Frame, ...]:
    width = clean.shape[-1] if clean.ndim > 1 else _NUMBERS_PER_ROW

    def grid(values: Floats, shifts: Floats) -> tuple[tuple[Cell, ...], ...]:
        cells = list(map(Cell, map("{:.4f}".format, values.flat), shifts, labels))
        return tuple(tuple(cells[start : start + width]) for start in range(0, len(cells), width))

    perturbed = grid(seen, shifts)
    return Frame("clean", cells=grid(clean, 0 * shifts)), Frame("perturbed", cells=perturbed)


def _as_pictures(clean: Floats, seen: Floats) -> tuple[Frame, ...]:
    low, high = min(clean.min(), seen.min()), max(clean.max(), seen.max())
    scaled = [_plane((values - low) / (high - low or 1)) for values in (clean, seen)]
    change = _plane(_shifts(seen - clean))
    return (
        Frame("clean", _picture(scaled[0], "gray", 0)),
        Frame("perturbed", _picture(scaled[1], "gray", 0)),
        Frame(
            "difference, magnified", _picture(change.mean(axis=2) if change.ndim == 3 else change, "bwr", -1)
        ),
    )


def _shifts(change: Floats) -> Floats:
    return change / (np.abs(change).max() or 1)


def _plane(values: Floats) -> Floats:
    """A colour image as it is; of a stack of planes the last, which is the newest, lying on its long side."""
    if values.ndim == 3 and values.shape[2] == 3:
        return values
    if values.ndim == 3 and values.shape[2] < values.shape[0]:
        values = np.moveaxis(values, 2, 0)
    plane = np.atleast_2d(values[(-1,) * (values.ndim - 2)])
    return plane.T if plane.shape[0] > plane.shape[1] else plane


def _picture(plane: Floats, colours: str, darkest: float) -> str:
    file = io.BytesIO()
    imsave(file, plane, vmin=darkest, vmax=1, cmap=colours, format="png")
    return data_url("image/png", file.getvalue())
