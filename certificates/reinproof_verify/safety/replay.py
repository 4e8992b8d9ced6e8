"""Steps the simulator along trees and counterexamples, and reports what it finds. It judges nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Floats, States
from reinproof_spec.frame_stack import FrameStack
from reinproof_spec.language.status import Status
from reinproof_spec.simulators import Explorer, Request, Visit
from reinproof_spec.simulators.simulator import Step
from reinproof_spec.simulators.visits import Guide
from reinproof_verify.safety.evidence import EXCLUDED, INNER, MERGED, Tree

_NODES_AT_ONCE = 512
_STARTS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Node:
    """A state in a tree, with the observations and states that the policy still remembers there."""

    seed: int
    tree: Tree
    number: int  # of the inner node that it is or joins; -1 at a leaf
    actions: tuple[int, ...]
    observations: tuple[Array, ...]
    states: tuple[States, ...]
    visit: Visit

    def __str__(self) -> str:
        return f"seed {self.seed}, after actions {list(self.actions)}"

    def inputs(self, policy: FrameStack) -> Floats:
        return policy.inputs(self.observations, self.actions, self.states)


class Arrival(NamedTuple):
    """An edge's code, and the node that it led to. A start counts as an INNER edge."""

    code: int
    node: Node
    joined: Node | None = None  # the node that a MERGED edge names


def replay_trees(trees: Sequence[tuple[int, Tree]], explorer: Explorer, frames: int) -> Iterator[Arrival]:
    """Step every edge that is not excluded, level by level. Each tree comes with its seed."""
    for first in range(0, len(trees), _STARTS_AT_ONCE):
        group = trees[first : first + _STARTS_AT_ONCE]
        roots = zip(group, _visit([((seed, ()), tree, 0) for seed, tree in group], explorer), strict=True)
        level = [Node(seed, tree, 0, (), (it.observation,), (it.states,), it) for (seed, tree), it in roots]
        yield from (Arrival(INNER, root) for root in level)
        while level:
            following: dict[tuple[Tree, int], Node] = {}
            for at in range(0, len(level), _NODES_AT_ONCE):
                yield from _expand(level[at : at + _NODES_AT_ONCE], following, explorer, frames)
            level = list(following.values())


def _expand(
    nodes: Sequence[Node], following: dict[tuple[Tree, int], Node], explorer: Explorer, frames: int
) -> Iterator[Arrival]:
    """Adds the inner children to `following`, which is the next level."""
    steps = [(node, int(action)) for node in nodes for action in np.flatnonzero(node.tree.edges[node.number])]
    children = [
        ((node.seed, (*node.actions, action)), node.tree, node.tree.children[node.number, action])
        for node, action in steps
    ]
    visits = _visit(children, explorer)
    finished = list(nodes)
    for (parent, action), visit in zip(steps, visits, strict=True):
        tree, edge = parent.tree, (parent.number, action)
        code, number = tree.edges[edge], int(tree.children[edge])
        observations = (*parent.observations, visit.observation)[-frames:]
        states = (*parent.states, visit.states)[-frames:]
        child = Node(parent.seed, tree, number, (*parent.actions, action), observations, states, visit)
        yield Arrival(code, child, following[tree, number] if code == MERGED else None)
        if code == INNER:
            following[tree, number] = child
        else:
            finished.append(child)
    explorer.forget([(node.seed, node.actions) for node in finished])


def _visit(nodes: Sequence[tuple[Request, Tree, int]], explorer: Explorer) -> list[Visit]:
    """Each request comes with its node in a tree, below which a replay goes on by the first edges."""
    places = {request: (tree, number) for request, tree, number in nodes}

    def guide_from(request: Request) -> Guide:
        (tree, number), path = places[request], list(request[1])
        while number >= 0:
            path.append(int((tree.edges[number] != EXCLUDED).argmax()))
            number = tree.children[number, path[-1]] if tree.edges[number, path[-1]] == INNER else -1
        return partial(_next_on, path)

    explorer.guide_from = guide_from
    return explorer.visit([request for request, _, _ in nodes])


def _next_on(path: Sequence[int], taken: tuple[int, ...], _: Sequence[Step]) -> int | None:
    return path[len(taken)] if len(taken) < len(path) else None


def replay_paths(paths: Sequence[tuple[int, tuple[int, ...]]], explorer: Explorer) -> list[list[Visit]]:
    """For each seed and its actions, the states from the start to the last action or the run's end."""
    visits: list[list[Visit]] = [[] for _ in paths]
    whole = dict(paths)
    explorer.guide_from = lambda request: partial(_next_on, whole[request[0]])
    running, step = list(range(len(paths))), 0
    while running:
        found = explorer.visit([(paths[i][0], paths[i][1][:step]) for i in running])
        for i, visit in zip(running, found, strict=True):
            visits[i].append(visit)
        running = [i for i in running if step < len(paths[i][1])]
        running = [i for i in running if visits[i][-1].status == Status.GOING_ON]
        step += 1
    return visits
