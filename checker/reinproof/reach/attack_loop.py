"""The closed loop on a batch of runs, in plain floating point. A replay confirms what it finds."""

from collections.abc import Iterator
from typing import Protocol, Self

import numpy as np
import torch

from reinproof.bounds.relaxations import RELAXATIONS
from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.controller import Controller
from reinproof_spec.dynamics.floats import run
from reinproof_spec.graph.evaluation import FUNCTIONS
from reinproof_spec.graph.matrices import as_matrix
from reinproof_spec.graph.nodes import Activation, Affine, Function, Graph
from reinproof_spec.policy.actions import ContinuousDecoder
from reinproof_spec.traces import Replayer

_STEPS_AT_ONCE = 32


def _slopes(function: Function, argument: Array, result: Array) -> Array:
    """The commonest functions stay in NumPy, which is quicker on small batches."""
    if function == "relu":
        return argument > 0
    if function == "tanh":
        return 1 - result * result
    return RELAXATIONS[function].derivative(torch.tensor(argument)).numpy()


class Attackers(Protocol):
    """A batch of strategies. Starts and moves are in units: each ranges over [-1, 1], or the l2 unit ball."""

    @property
    def starts(self) -> Floats: ...

    def take(self, rows: Integers) -> Self: ...

    def moves(
        self, step: int, first: Floats, previous: Floats, states: Floats, observations: Floats
    ) -> Floats:
        """Each run's perturbation and then its disturbance, from its first and its last two states."""


class PolicyGraph:
    """A graph with its gradient. It is in NumPy, since torch's overhead dominates on small batches."""

    def __init__(self, graph: Graph, dtype: type[np.floating]) -> None:
        self._nodes, self._dtype = graph.nodes, dtype
        affine = {index: node for index, node in enumerate(graph.nodes) if isinstance(node, Affine)}
        self._biases = {index: node.bias.astype(dtype) for index, node in affine.items()}
        self._terms = {
            index: [(source, as_matrix(term).astype(dtype)) for source, term in node.terms]
            for index, node in affine.items()
        }

    def values(self, inputs: Array) -> list[Array]:
        """Every node's value. The last is the output."""
        values = [inputs.astype(self._dtype)]
        for index, node in enumerate(self._nodes):
            if isinstance(node, Affine):
                total = np.broadcast_to(self._biases[index], (len(inputs), node.size))
                for source, matrix in self._terms[index]:
                    total = total + values[source] @ matrix.T
                values.append(total)
            elif isinstance(node, Activation):
                values.append(FUNCTIONS[node.function](values[node.source]))
        return values

    def gradient(self, values: list[Array], weights: Array) -> Array:
        """The gradient of each row's weighted sum of outputs, with respect to its input."""
        gradients = {len(self._nodes) - 1: weights.astype(self._dtype)}
        for index in range(len(self._nodes) - 1, 0, -1):
            if index not in gradients:
                continue
            node, gradient = self._nodes[index], gradients.pop(index)
            if isinstance(node, Activation):
                parts = [(node.source, gradient * _slopes(node.function, values[node.source], values[index]))]
            else:
                parts = [(source, gradient @ matrix) for source, matrix in self._terms[index]]
            for source, part in parts:
                gradients[source] = gradients[source] + part if source in gradients else part
        return gradients.get(0, np.zeros_like(values[0]))


class BatchLoop:
    def __init__(self, replayer: Replayer) -> None:
        self.dynamics, self.errors, self.decoder = replayer.dynamics, replayer.errors, replayer.policy.decoder
        self.sensors, self.is_l2 = len(self.errors), replayer.spec.perturbation.norm == "l2"
        graph = Controller(replayer.policy).graph
        self.policy, self.smooth_policy = PolicyGraph(graph, np.float32), PolicyGraph(graph, np.float64)
        self._limits = replayer.limits if replayer.spec.perturbation.clipped else None
        self.start_low, self.start_high = np.array(replayer.starts.low), np.array(replayer.starts.high)
        self._disturbances = np.array([self.dynamics.disturbances.low, self.dynamics.disturbances.high])

    def states_at(self, starts: Floats) -> Floats:
        return _from_units(starts, self.start_low, self.start_high)

    def in_real_units(self, moves: Floats, radii: Floats) -> tuple[Floats, Floats]:
        """The perturbations and the disturbances."""
        perturbations = moves[:, : self.sensors] * self.errors * radii[:, None]
        return perturbations, _from_units(moves[:, self.sensors :], *self._disturbances)

    def project(self, moves: Floats) -> Floats:
        """The nearest moves that are allowed, along the last axis."""
        projected = np.clip(moves, -1, 1)
        if self.is_l2:
            part = moves[..., : self.sensors]
            projected[..., : self.sensors] = part / np.maximum(
                np.linalg.norm(part, axis=-1, keepdims=True), 1
            )
        return projected

    def advance(
        self, states: Floats, clean: Floats, moves: Floats, radii: Floats, policy: PolicyGraph
    ) -> Floats:
        perturbations, disturbances = self.in_real_units(moves, radii)
        frames = self._limits.clip(clean, clean + perturbations) if self._limits else clean + perturbations
        outputs = policy.values(frames)[-1]
        if isinstance(decoder := self.decoder, ContinuousDecoder):
            actions = decoder.to_space(outputs) if policy is self.policy else decoder.into_range(outputs)
        else:
            actions = outputs.argmax(axis=1)[:, None]
        return run(self.dynamics.step, np.concatenate([states, actions, disturbances], axis=1))

    def observe(self, states: Floats) -> Floats:
        return run(self.dynamics.observe, states)

    def rollout(self, attackers: Attackers, radii: Floats, steps: int) -> Iterator[tuple[Floats, Floats]]:
        """The starts, then stretches of states [steps, runs, coordinates] with the moves that led there."""
        first = previous = states = self.states_at(attackers.starts)
        yield first[None], np.empty((0, len(first), self.sensors + self._disturbances.shape[1]))
        for begin in range(0, steps, _STEPS_AT_ONCE):
            stretch, made = [], []
            for step in range(begin, min(begin + _STEPS_AT_ONCE, steps)):
                clean = self.observe(states)
                made.append(attackers.moves(step, first, previous, states, clean))
                previous, states = states, self.advance(states, clean, made[-1], radii, self.policy)
                stretch.append(states)
            yield np.array(stretch), np.array(made)


def _from_units(units: Floats, low: Floats, high: Floats) -> Floats:
    return np.clip(low * (1 - units) / 2 + high * (1 + units) / 2, low, high)
