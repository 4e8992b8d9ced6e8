"""One step of the closed loop on a batch of sets ("A step" in docs/format/reach.md).

Theorem. Take a state of a set, and any frame, action, disturbance and rounding that the claim covers and that
meet the set's cases. If the policy `fits` and the action is followed, the next state lies in that action's
successor, or the successor is not finite. If the others are `excluded`, the action is one that is followed.
"""

from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Booleans, Floats, Integers
from reinproof_spec.closed_loop import ClosedLoop
from reinproof_spec.dynamics.program import UNDERFLOW
from reinproof_verify.bounds.layers import Layers
from reinproof_verify.bounds.relaxation import OWN_ROUNDING
from reinproof_verify.reach.forms import Form, enclose, interval
from reinproof_verify.reach.policy import Bound, bound_policy
from reinproof_verify.reach.programs import Interpreter
from reinproof_verify.reach.sets import Sets, diagonal, pad


class Frames(NamedTuple):
    """A frame lies within `attack + error` of `x + O ε`. Arrays are [sensors, batch]."""

    x: Floats
    O: Floats  # noqa: E741  # [sensors, symbols, batch]
    attack: Floats
    error: Floats

    @property
    def generators(self) -> Floats:
        return np.concatenate([self.O, diagonal(self.attack + self.error)], axis=1)


class Step(NamedTuple):
    successors: Sets  # of each set in turn, by rising action
    fits: Booleans
    excluded: Booleans  # whether a bound rules out every action that is not followed


def symbols_of_a_step(loop: ClosedLoop) -> int:
    """How many symbols a step adds."""
    continuous = len(loop.sensor_scale) + len(loop.dynamics.actions) if loop.decode else 0
    return continuous + len(loop.dynamics.disturbances)


class Stepper:
    def __init__(self, loop: ClosedLoop, radius: float) -> None:
        self._loop, self._radius, self._layers = loop, radius, Layers(loop.graph)
        self._new_symbols = symbols_of_a_step(loop)
        self._observe, self.move = Interpreter(loop.dynamics.observe), Interpreter(loop.dynamics.step)
        self._decode = loop.decode and Interpreter(loop.decode)
        self.most_held = self._observe.most_held + self.move.most_held * (loop.dynamics.action_count or 1)

    def frames(self, sets: Sets) -> Frames:
        seen = Sets.of_forms(self._observe.run(sets.forms()), *sets.G.shape[1:])
        limits, reach = self._loop.limits, self._radius * self._loop.sensor_scale[:, None]
        below = np.minimum(reach, np.maximum(seen.hi - limits.low[:, None], 0))
        above = np.minimum(reach, np.maximum(limits.high[:, None] - seen.lo, 0))
        error = seen.e + OWN_ROUNDING * (np.maximum(-seen.lo, seen.hi) + reach)
        return Frames(seen.c + (above - below) / 2, seen.G, (above + below) / 2, error)

    def step(self, sets: Sets, followed: Booleans, cases: Array) -> Step:
        """`followed` is [batch, actions], and `cases` is [conditions, batch]."""
        frames, symbols = self.frames(sets), sets.symbols + self._new_symbols
        if self._decode:
            outputs, fits = self._outputs(frames, symbols)
            actions = self._decode.run(outputs)
            first = sets.symbols + len(frames.x)
            actions = [_with_symbol(action, first + k, symbols) for k, action in enumerate(actions)]
            excluded = np.ones_like(fits)
        else:
            parents, chosen = np.nonzero(followed)
            low, high, fits, excluded = self._guards(frames, followed, parents, chosen)
            sets, cases = sets.take(parents).shrunk(low, high), cases[:, parents]
            actions = [interval(chosen.astype(np.float64), chosen.astype(np.float64))]
        inputs = [*sets.forms(self._new_symbols), *actions, *self._disturbances(symbols)]
        return Step(Sets.of_forms(self.move.run(inputs, cases), symbols, sets.c.shape[1]), fits, excluded)

    def _bound(self, frames: Frames, rows: Floats) -> tuple[Bound, Floats, Floats]:
        """The bound, which takes in the frames' error, and its coefficients of ε and of the attack."""
        generators = np.ascontiguousarray(frames.generators.T)
        bound = bound_policy(self._layers, np.ascontiguousarray(frames.x.T), generators, rows)
        error = bound.error + (np.abs(bound.gradient) * frames.error.T[:, None]).sum(axis=2)
        g = bound.gradient @ generators[:, : frames.O.shape[1]].swapaxes(1, 2)
        return bound._replace(error=error), g, bound.gradient * frames.attack.T[:, None]

    def _outputs(self, frames: Frames, symbols: int) -> tuple[list[Form], Booleans]:
        bound, *coefficients = self._bound(frames, np.eye(self._loop.graph.output_size))
        g = np.concatenate(coefficients, axis=2).transpose(1, 2, 0)
        g, y, error = pad(g, 0, symbols - g.shape[1]), bound.center.T, bound.error.T
        size = np.abs(y) + np.abs(g).sum(axis=1) + error
        slack = OWN_ROUNDING * size
        return list(map(enclose, y, g, error, bound.low.T - slack, bound.high.T + slack, size)), bound.fits

    def _guards(
        self, frames: Frames, followed: Booleans, parents: Integers, chosen: Integers
    ) -> tuple[Floats, Floats, Booleans, Booleans]:
        """The symbols' ranges in which each followed action may be chosen, then `fits` and `excluded`."""
        batch, count = followed.shape
        unit, (actions, rivals) = np.eye(count), np.nonzero(~np.eye(count, dtype=bool))
        bound, g, attack = self._bound(frames, unit[actions] - unit[rivals])
        top = bound.center + np.abs(g).sum(axis=2) + bound.error + np.abs(attack).sum(axis=2)
        loses = (np.minimum(top, bound.high) < 0).reshape(batch, count, count - 1).any(axis=2)
        room = np.maximum(top, bound.error + UNDERFLOW).reshape(batch, count, count - 1, 1)[parents, chosen]
        g = g.reshape(batch, count, count - 1, g.shape[2])[parents, chosen]
        cut = np.maximum(2 - room / np.abs(g), 0)
        low, high = (np.where(side, cut, 0).max(axis=1, initial=0).T for side in (g > 0, g < 0))
        return low - 1, 1 - high, bound.fits, (followed | loses).all(axis=1)

    def _disturbances(self, symbols: int) -> list[Form]:
        box = self._loop.dynamics.disturbances
        ranges = [interval(*ends) for ends in np.array([box.low, box.high]).T]
        forms = [_with_symbol(each, symbols - len(box) + k, symbols) for k, each in enumerate(ranges)]
        return [enclose(*form[:5], form.magnitude) for form in forms]


def _with_symbol(form: Form, symbol: int, symbols: int) -> Form:
    """Move the form's error into the coefficient of `symbol`, which must be unused so far."""
    g = form.g + np.where(np.arange(symbols)[:, None] == symbol, form.e, 0)
    return form._replace(g=g, e=np.zeros_like(form.e))
