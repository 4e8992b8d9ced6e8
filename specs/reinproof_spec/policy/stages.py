"""The stages that are plain arithmetic. Values are flat float64 rows, one for each episode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Action, History, Network, Normalize, Scale, Stage

if TYPE_CHECKING:
    from reinproof_spec.models import Model


def scale(stage: Scale, values: Floats) -> Floats:
    return values * stage.factor


def statistics(stage: Normalize, size: int) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of each of `size` coordinates."""
    for name, numbers in (("MEAN", stage.mean), ("STD", stage.std)):
        if len(numbers) not in (1, size):
            raise InputError(
                f"normalize has {len(numbers)} numbers in {name}, but the value at this stage has {size}",
                stage.place,
            )
    return np.broadcast_to(stage.mean, size), np.broadcast_to(stage.std, size)


def normalize(stage: Normalize, values: Floats) -> Floats:
    mean, std = statistics(stage, values.shape[-1])
    return np.clip((values - mean) / std, -stage.clip, stage.clip)


def encode_actions(actions: Array, choices: int | None) -> Floats:
    """One-hot rows for indices among `choices` actions; continuous actions (None) stand for themselves."""
    if choices is None:
        return np.asarray(actions, np.float64).reshape(len(actions), -1)
    return (np.asarray(actions)[:, None] == np.arange(choices)).astype(np.float64)


def push_frame(stage: History, window: Floats | None, frame: Floats, last_action: Floats) -> Floats:
    """The window after one more frame: K slots side by side, oldest first.

    With `with-actions`, a slot is its frame and then `last_action`, the encoding of the action executed just
    before that frame, which is all zeros for the first. The first slot (`window` is None) fills the window.
    """
    slot = (frame, last_action) if stage.with_actions else (frame,)
    if window is None:
        return np.concatenate(slot * stage.frames, axis=1)
    return np.concatenate((window[:, window.shape[1] // stage.frames :], *slot), axis=1)


def takes_integers(stages: Sequence[Stage], models: Mapping[str, Model]) -> bool:
    """Whether the observation goes straight to an integer input, so that an attack must be whole numbers."""
    first = next((stage for stage in stages if not isinstance(stage, History)), None)
    return isinstance(first, Network) and models[first.name].input_range is not None


def size_after(stage: Stage, size: int, models: Mapping[str, Model], action_size: int) -> int:
    """The size of the value that a stage gives. Raises InputError if it cannot take one of this size."""
    match stage:
        case History():
            return stage.frames * (size + stage.with_actions * action_size)
        case Normalize():
            statistics(stage, size)
        case Network():
            model = models[stage.name]
            if model.input_size != size:
                raise InputError(
                    f"network {stage.name} takes {model.input_size} numbers "
                    f"(shape {list(model.input_shape)}), but the value at this stage has {size}",
                    stage.place,
                )
            return model.output_size
        case Action() if size != action_size:
            raise InputError(
                f"the action space needs {action_size} numbers, but the value at this stage has {size}",
                stage.place,
            )
    return size
