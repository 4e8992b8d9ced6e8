"""What a safety certificate says of the policy alone: in this box, this action is never among the best."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from gymnasium import spaces

from reinproof.backend import BoxQuery
from reinproof.search import Threat
from reinproof.search.explorer import AsyncExplorer
from reinproof.search.scores import rivals_of
from reinproof.workers import Workers
from reinproof_spec.controller import Controller
from reinproof_spec.errors import InputError
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.language.spec import Action, SafetyQuery, Spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import Problem
from reinproof_spec.simulators import SimulatorFacts
from reinproof_spec.unrolling import controller_for
from reinproof_verify.claim import Evidence
from reinproof_verify.safety.evidence import StartEvidence, Tree, read_starts

_REPLAYED_AT_ONCE = 1024


class Exclusion(NamedTuple):
    start: int
    seed: int
    radius: float
    tree: Tree
    node: int
    action: int


class Exclusions:
    def __init__(self, spec: Spec, query: SafetyQuery, evidence: Evidence) -> None:
        if spec.perturbation.norm != "linf":
            raise InputError(
                "its bounds are over l2 balls, and VNN-LIB tools take only boxes. Check the spec with "
                "`observation linf per-step` and no noise to get a certificate that can be exported"
            )
        if any(isinstance(stage, Action) and stage.mask for stage in spec.policy):
            raise InputError("its policy masks actions, so some of its exclusions are not about the network")
        self._spec, self._query = spec, query
        self._exclusions = _list_exclusions(read_starts(spec, evidence))
        if not self._exclusions:
            raise InputError("this certificate excludes no action, so it has no bound to ask about")

    def __len__(self) -> int:
        return len(self._exclusions)

    def queries(
        self, chosen: Sequence[int], problem: Problem, facts: SimulatorFacts, workers: Workers
    ) -> tuple[Graph, Iterator[BoxQuery]]:
        spec, actions = self._spec, self._exclusions[0].tree.edges.shape[1]
        if not isinstance(facts.action_space, spaces.Discrete) or facts.action_space.n != actions:
            raise InputError(
                f"the certificate's tree has {actions} actions, and the simulator {facts.action_space}"
            )
        controller = controller_for(
            fit_policy(spec.policy, problem.models, facts.observation_space, facts.action_space), self._query
        )
        explorer = AsyncExplorer(spec.environment, self._query, workers)
        threat = Threat(spec, controller, facts.observation_space)
        return controller.graph, _replay_queries([self._exclusions[at] for at in chosen], explorer, threat)


def _list_exclusions(starts: Sequence[StartEvidence]) -> list[Exclusion]:
    return [
        Exclusion(number, start.seed, start.radius, start.tree, node, action)
        for number, start in enumerate(starts)
        if start.tree and start.radius is not None
        for node, action in start.tree.exclusions()
    ]


def _replay_queries(
    exclusions: Sequence[Exclusion], explorer: AsyncExplorer, threat: Threat
) -> Iterator[BoxQuery]:
    """Observations are not stored in a certificate, so the simulator gives each box's centre."""
    frame_stack = cast(Controller, threat.frame_stack)
    pairs = np.stack(rivals_of(frame_stack.decoder), axis=-1)
    for first in range(0, len(exclusions), _REPLAYED_AT_ONCE):
        batch = exclusions[first : first + _REPLAYED_AT_ONCE]
        paths = [each.tree.path(each.node) for each in batch]
        windows = [
            [(each.seed, path[:depth]) for depth in range(len(path) + 1)[-frame_stack.frames :]]
            for each, path in zip(batch, paths, strict=True)
        ]
        visits = iter(explorer.visit([request for window in windows for request in window]))
        for each, path, window in zip(batch, paths, windows, strict=True):
            recent = [next(visits) for _ in window]
            centre = frame_stack.inputs([it.observation for it in recent], path, [it.states for it in recent])
            outputs = pairs[each.action] + frame_stack.scored_step(centre) * frame_stack.decoder.score_count
            floor, ceiling = threat.limits(centre)
            within = f"{each.radius!r}{'' if threat.has_one_error else ' times the listed errors'}"
            yield BoxQuery(
                name=f"start{each.start}-node{each.node}-action{each.action}",
                remark=f"seed {each.seed}, after the actions {list(path)}, within {within}",
                lower=np.maximum(centre - each.radius * threat.input_errors, floor),
                upper=np.minimum(centre + each.radius * threat.input_errors, ceiling),
                action=each.action,
                rivals=tuple(map(tuple, outputs.tolist())),
            )
