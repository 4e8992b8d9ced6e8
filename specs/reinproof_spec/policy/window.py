"""The `history` stage: the layout of a window of frames, and how an episode's first frames fill it."""

import math
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor
from reinproof_spec.language.spec import History, Shape
from reinproof_spec.policy.stages import FittedStage


@dataclass(frozen=True, eq=False)
class Window(FittedStage[History]):
    """K slots side by side, oldest first.

    A slot is a frame and, under `with-actions`, the encoding of the action executed just before that frame.
    The encoding is all zeros for an episode's first frame.
    """

    action_size: int

    def output_shape(self) -> Shape:
        if self.declared.with_actions:
            return self.declared.frames, self.input_size + self.action_size
        return self.declared.frames, *self.input_shape

    @staticmethod
    def lipschitz(declared: History) -> float:
        return math.sqrt(declared.frames)

    def push(self, windows: Floats | None, frames: Floats, last_actions: Floats | None) -> Floats:
        """Each episode's window after one more frame. The first slot (`windows` is None) fills the window."""
        slot = [frames]
        if self.declared.with_actions:
            slot.append(np.zeros((len(frames), self.action_size)) if last_actions is None else last_actions)
        if windows is None:
            return np.concatenate(slot * self.declared.frames, axis=1)
        return np.concatenate((windows[:, windows.shape[1] // self.declared.frames :], *slot), axis=1)

    def split(self, window: Array) -> tuple[Array, Array]:
        """One window's frames and its actions, each with a row for every slot."""
        slots = window.reshape(self.declared.frames, -1)
        return slots[:, : self.input_size], slots[:, self.input_size :]

    def join(self, frames: Array, actions: Array) -> Array:
        """The inverse of `split`, as a batch of one window."""
        return np.hstack([frames, actions]).reshape(1, -1)

    def lower(self, frames: Tensor, actions: Tensor) -> Tensor:
        """`join` as graph nodes."""
        count = frames.index.size
        places = np.arange(count + actions.index.size)
        order = self.join(places[:count].reshape(frames.shape), places[count:].reshape(actions.shape)).ravel()
        pieces = [piece for piece in (frames, actions) if piece.index.size]
        return functions.select(pieces, order, np.zeros(len(order))).reshape(1, -1)
