"""The `network` stage: which numbers reach each of a model's inputs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.errors import InputError
from reinproof_spec.graph import functions
from reinproof_spec.graph.builder import Tensor, combine
from reinproof_spec.language.spec import Network, Shape
from reinproof_spec.language.syntax import quoted
from reinproof_spec.policy.layouts import Parts, packed, part_of, positions, require_same_layout
from reinproof_spec.policy.stages import FunctionStage, Runner

if TYPE_CHECKING:
    from reinproof_spec.models import Model
    from reinproof_spec.models.inputs import ModelInput


@dataclass(frozen=True, eq=False)
class NetworkStage(FunctionStage[Network]):
    """If it `reads_states`, each of its rows is followed by the policy's states, laid out as `states`."""

    model: Model
    states: Parts

    @property
    def reads_states(self) -> bool:
        return any(part.kind == "state" for part in self.model.inputs)

    def output_shape(self) -> Shape:
        _ = self._order
        return self.model.output_shape

    def output_parts(self) -> Parts:
        return {}

    def apply(self, values: Array, run: Runner) -> Array:
        return run(self.model, values if self._order is None else values.take(self._order, axis=1))

    def lower(self, values: Tensor, *, rounded: bool = False, order_only: bool = False) -> Tensor:
        """`rounded` says that the values are already of the model's type. `Model.lower` has `order_only`."""
        if self._order is not None:
            values = values.view(values.index[:, self._order])
        if self.model.input_range and not rounded:
            nearest = combine([(values, 1.0)], roundings=0, absolute=0.5)
            values = functions.clip(nearest, *self.model.input_range)
        rows = [self.model.lower(values.view(row), order_only=order_only) for row in values.index]
        return functions.concatenate(rows).reshape(len(rows), -1)

    @cached_property
    def _order(self) -> Integers | None:
        """Where the model's flat input lies in a row, or None if it is the whole row."""
        unbound = [part for part in self.model.inputs if part.source is None]
        by_name = all(part.name in self.parts for part in unbound)
        if len(unbound) > 1 and not by_name:
            listed = ", ".join(f"{quoted(part.name)} {list(part.shape)}" for part in unbound)
            last = f'(input "{unbound[-1].name}"'
            raise InputError(
                f"network {self.declared.name} needs the inputs {listed}, and only one can take the stage's "
                f"value. Give each other a source in the network form, such as {last} (constant 1)) for a "
                f'mask that allows everything, {last} (state NAME)) or {last} (key "KEY"))'
                + f". The value's keys are {', '.join(map(quoted, self.parts))}"
                * bool(self.parts),
                self.declared.place,
            )
        by_name &= len(self.model.inputs) > 1 or self.model.input_size != self.input_size
        order = np.concatenate([self._source(part, by_name).ravel() for part in self.model.inputs])
        return order if self.reads_states or not np.array_equal(order, np.arange(self.input_size)) else None

    def _source(self, part: ModelInput, by_name: bool) -> Integers:
        network, source = self.declared, part.source
        place = source.place if source else network.place
        if source and source.kind == "state":
            return self.input_size + self.states[source.name]
        taker, given = f"network {network.name}", positions(self.input_shape)
        if source or by_name:
            given = part_of(self.parts, source.name if source else part.name, place)
            taker = f"the input {quoted(part.name)} of {taker}"
        if part.dtype.kind == "i" and part.dtype.itemsize > 1 and part.size < given.size:
            raise InputError(
                f"{taker} takes integers of shape {list(part.shape)}, but the value at this stage has shape "
                f"{list(given.shape)}. If it takes the index of a discrete observation, add "
                "(discrete-observations index) to declare-environment",
                place,
            )
        require_same_layout(
            taker, (part.size,) if network.takes_any_shape else part.shape, given.shape, place
        )
        return given


class RecurrentStage(NetworkStage):
    """A network with `memory` inputs. Their values end each row, and their next values end each result."""

    @property
    def memory_size(self) -> int:
        return sum(part.size for part in self.model.memories)

    def step(self, values: Array, memory: Floats | None, run: Runner) -> tuple[Floats, Floats]:
        """The outputs and the next memory, for each row. `memory` is None at an episode's start."""
        memory = np.zeros((len(values), self.memory_size)) if memory is None else memory
        results = np.array(self.apply(np.hstack([values, memory]), run), np.float64, ndmin=2)
        return results[:, : -self.memory_size], results[:, -self.memory_size :]

    def lower_step(self, values: Tensor, memory: Tensor | None, *, order_only: bool) -> tuple[Tensor, Tensor]:
        """`step` on one row, as graph nodes. The memory may be cast to its input's type on the way back."""
        if memory is None:
            memory = combine([(values.view(np.zeros((1, self.memory_size), np.int64)), 0.0)], roundings=0)
        row = functions.concatenate([values, memory]).reshape(1, -1)
        results = self.lower(row, order_only=order_only)
        outputs, memory = map(results.view, np.split(results.index, [-self.memory_size], axis=1))
        return outputs, combine([(memory, 1.0)], roundings=1)

    def refusal(self, method: str) -> InputError:
        return InputError(
            f"network {self.declared.name} is recurrent, and {method} cannot follow its state. Use "
            "certify-safety from (seeds ...) with no noise and no median, or certify-reward",
            self.declared.place,
        )

    def _source(self, part: ModelInput, by_name: bool) -> Integers:
        if part.kind != "memory":
            return super()._source(part, by_name)
        before = self.input_size + self.reads_states * sum(state.size for state in self.states.values())
        return before + packed({it.name: (it.size,) for it in self.model.memories})[part.name]
