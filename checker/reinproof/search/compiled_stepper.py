"""Steps a compiled copy of the simulator in the search's own process, many nodes at once."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import islice

import numpy as np

from reinproof.simulators.highway.compiled import CompiledHighway
from reinproof_spec.language.spec import Environment, SafetyQuery
from reinproof_spec.language.status import Status, judge
from reinproof_spec.simulators import Request, Visit

_SAVED_BYTES = 512 * 2**20
_STATUSES = tuple(Status)


class CompiledStepper:
    """Gives the visits that an `Explorer` would. Two nodes of one seed merge here just when they do there.

    `on_visit` is told of each batch, so that some of its nodes can be compared with the library.
    """

    drew = False  # a step that shuffles draws every time, so the simulator's facts already say so

    def __init__(
        self,
        highway: CompiledHighway,
        environment: Environment,
        query: SafetyQuery,
        on_visit: Callable[[Sequence[Request]], None],
    ) -> None:
        self._highway, self._environment, self._query, self._on_visit = highway, environment, query, on_visit
        self._saved: dict[Request, bytes] = {}  # oldest first

    def submit(self, requests: Sequence[Request]) -> Future[list[Visit]]:
        future: Future[list[Visit]] = Future()
        future.set_result(self.visit(requests))
        return future

    def visit(self, requests: Sequence[Request]) -> list[Visit]:
        if not requests:
            return []
        self._on_visit(requests)
        states = self._reach(requests)
        steps = self._highway.transitions(records := self._highway.from_bytes(states))
        statuses = judge(self._query, steps.state, records["steps"], steps.terminated).tolist()
        read = self._environment.policy_states
        return [
            Visit(
                steps.observation[row].copy(),
                _STATUSES[status],
                terminated,
                hashlib.sha256(state).digest(),
                {name: steps.state[name][row, ...].copy() for name in read} or None,
            )
            for row, (state, status, terminated) in enumerate(
                zip(states, statuses, steps.terminated.tolist(), strict=True)
            )
        ]

    def forget(self, requests: Sequence[Request]) -> None:
        for request in requests:
            self._saved.pop(request, None)

    def _reach(self, requests: Sequence[Request]) -> list[bytes]:
        """Each node's state, from its nearest saved ancestor or else from its seed."""
        saved, generations = self._saved, [list(requests)]
        while generations[-1]:
            parents = ((seed, actions[:-1]) for seed, actions in generations[-1] if actions)
            generations.append(list({parent for parent in parents if parent not in saved}))
        for nodes in reversed(generations):
            if roots := [node for node in nodes if not node[1]]:
                states = self._highway.reset([seed for seed, _ in roots])
                saved.update(zip(roots, self._highway.to_bytes(states), strict=True))
            if children := [node for node in nodes if node[1]]:
                states = self._highway.from_bytes([saved[seed, actions[:-1]] for seed, actions in children])
                self._highway.require_running(states, [seed for seed, _ in children], self._environment.id)
                self._highway.step(states, np.array([actions[-1] for _, actions in children]))
                saved.update(zip(children, self._highway.to_bytes(states), strict=True))
        reached = [saved[request] for request in requests]
        if len(saved) * self._highway.dtype.itemsize > _SAVED_BYTES:
            self.forget(list(islice(saved, len(saved) // 4)))
        return reached
