"""The `history` stage: the layout of a window of frames, and how an episode's first frames fill it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.errors import InputError
from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor
from reinproof_spec.language.spec import History, Shape
from reinproof_spec.policy.layouts import Parts, packed, part_of, positions
from reinproof_spec.policy.stages import FittedStage


@dataclass(frozen=True, eq=False)
class Window(FittedStage[History]):
    """K slots side by side, oldest first, which `arrange` turns into the stage's output.

    A slot is a frame and, under `with-actions`, the encoding of the action executed just before that frame.
    The encoding is all zeros for an episode's first frame.
    """

    action_size: int

    def output_shape(self) -> Shape:
        return self._layout[0].shape

    def output_parts(self) -> Parts:
        return self._layout[1]

    @staticmethod
    def lipschitz(declared: History) -> float:
        return math.sqrt(declared.frames)

    def push(self, windows: Floats | None, frames: Floats, last_actions: Floats | None) -> Floats:
        """Each episode's slots after one more frame. `windows` is None at the first."""
        slot = [frames]
        if self.declared.with_actions:
            slot.append(np.zeros((len(frames), self.action_size)) if last_actions is None else last_actions)
        if windows is None:
            padding = slot if self.declared.pad == "first" else [np.zeros_like(part) for part in slot]
            return np.concatenate(padding * (self.declared.frames - 1) + slot, axis=1)
        return np.concatenate((windows[:, windows.shape[1] // self.declared.frames :], *slot), axis=1)

    def arrange(self, windows: Array) -> Array:
        """The stage's output, from a batch of slots."""
        return windows.take(self._layout[0].ravel(), axis=1) if self.declared.along else windows

    def join(self, frames: Array, actions: Array) -> Array:
        """The output, as a batch of one, from frames and actions that have a row for every slot."""
        return self.arrange(np.hstack([frames, actions]).reshape(1, -1))

    def lower(self, frames: Tensor, actions: Tensor) -> Tensor:
        """`join` as graph nodes."""
        count = frames.index.size
        order = self.join(positions(frames.shape), count + positions(actions.shape)).ravel()
        pieces = [piece for piece in (frames, actions) if piece.index.size]
        return functions.select(pieces, order, np.zeros(len(order))).reshape(1, -1)

    @cached_property
    def _layout(self) -> tuple[Integers, Parts]:
        """Where in the slots each number of the output lies, and where in the output each key does."""
        history, axes = self.declared, dict(self.declared.along)
        if history.with_actions:
            return positions((history.frames, self.input_size + self.action_size)), {}
        slots = positions((history.frames, self.input_size))
        for key in axes.keys() - {None}:
            part_of(self.parts, str(key), history.place)
        if not (axes and self.parts):
            whole = self._joined(slots.reshape(-1, *self.input_shape), axes.get(None))
            return whole, {key: slots[:, part] for key, part in self.parts.items()}
        joined = {
            key: self._joined(slots[:, part], axes.get(key, axes.get(None)))
            for key, part in self.parts.items()
        }
        order = np.concatenate([part.ravel() for part in joined.values()])
        return order, packed({key: part.shape for key, part in joined.items()})

    def _joined(self, frames: Integers, axis: int | None) -> Integers:
        if axis is not None and not 1 - frames.ndim <= axis < frames.ndim - 1:
            raise InputError(
                f"a frame of shape {list(frames.shape[1:])} has no axis {axis}", self.declared.place
            )
        return frames if axis is None else np.concatenate(list(frames), axis)
