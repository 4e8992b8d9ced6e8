"""The trees' shape, and their replay.

By induction on the depth: if each action at an inner node is excluded or leads to a safe successor, and each
successor is an inner node, is in the same state as one, or ends the path, then no attacked path is unsafe.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_spec.frame_stack import FrameStack
from reinproof_spec.limits import MAX_TREE_NODES
from reinproof_spec.simulators import Visit
from reinproof_verify.answers import ReplayError, require, require_each
from reinproof_verify.columns import UNSIGNED, Columns
from reinproof_verify.safety.loop import Loop

EXCLUDED, INNER, LEAF, MERGE = range(4)
_NODES_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Tree:
    """An edge's target is the inner node that it leads to or joins, or the number of its exclusion."""

    seed: int
    radius: float
    edges: Integers  # [inner nodes, actions]
    targets: Integers


@dataclass(frozen=True, eq=False)
class Node:
    """An inner node, with the observations that the policy still remembers there."""

    tree: Tree
    number: int
    actions: tuple[int, ...]
    observations: tuple[Array, ...]
    fingerprint: bytes | None

    def __str__(self) -> str:
        return f"seed {self.tree.seed}, after actions {list(self.actions)}"

    def inputs(self, policy: FrameStack) -> Floats:
        return policy.inputs(self.observations, self.actions)


def read_trees(columns: Columns, seeds: Sequence[int], action_count: int, horizon: int) -> list[Tree | None]:
    radii = columns.take("tree.radius", "f64", len(seeds))
    counts = columns.take("tree.nodes", UNSIGNED, len(seeds))
    require_each(
        np.where(counts > 0, radii >= 0, radii == -1),
        lambda i: f"seed {seeds[i]}: a tree of {counts[i]} nodes cannot have radius {radii[i]}",
    )
    total = int(counts.sum())
    require(total <= MAX_TREE_NODES, f"the trees have {total:,} nodes, and the limit is {MAX_TREE_NODES:,}")
    edges = columns.take("tree.edge", "u8", action_count * total).reshape(-1, action_count)
    require_each(edges <= MERGE, lambda i: f"an edge has the unknown code {edges[i].max()}")
    targets = np.zeros_like(edges)
    targets[edges == MERGE] = columns.take("tree.merge", UNSIGNED, int((edges == MERGE).sum()))
    targets[edges == EXCLUDED] = np.arange((edges == EXCLUDED).sum())
    trees = [
        Tree(seed, radius, edges[end - count : end], targets[end - count : end]) if count else None
        for seed, radius, count, end in zip(seeds, radii.tolist(), counts, counts.cumsum(), strict=True)
    ]
    for tree in filter(None, trees):
        _number_nodes(tree, horizon)
    return trees


def _number_nodes(tree: Tree, horizon: int) -> None:
    """Check that the edges form a breadth-first tree, and give each edge to an inner node its target."""
    edges, count, name = tree.edges, len(tree.edges), f"seed {tree.seed}"
    parents = np.nonzero(edges == INNER)[0]
    reached = len(parents) + 1
    require(reached == count, f"{name}: the edges lead to {reached} inner nodes, but {count} are listed")
    require_each(parents < np.arange(1, count), lambda i: f"{name}: no earlier node leads to node {i + 1}")
    require_each((edges != EXCLUDED).any(axis=1), lambda i: f"{name}: every action at node {i} is excluded")
    numbered = (edges == INNER).cumsum().reshape(edges.shape)
    tree.targets[edges == INNER] = numbered[edges == INNER]

    depths = [0]
    for parent in parents.tolist():
        depths.append(depths[parent] + 1)
    deepest = depths[-1]
    require(deepest < horizon, f"{name}: an inner node has depth {deepest}, and the horizon is {horizon}")
    depth, source, target = np.array(depths), np.nonzero(edges == MERGE)[0], tree.targets[edges == MERGE]
    require_each(
        target <= numbered[edges == MERGE],
        lambda i: f"{name}: node {source[i]} merges into node {target[i]}, which is not yet numbered",
    )
    own, joined = depth[source] + 1, depth[target]
    require_each(own == joined, lambda i: f"{name}: a false merge: depth {own[i]} joins depth {joined[i]}")


def replay_trees(trees: Sequence[Tree], loop: Loop) -> Iterator[Node]:
    """Step every edge that is not excluded, level by level, and yield each inner node."""
    level, explorer = [], loop.explorer
    for tree, visit in zip(trees, explorer.visit([(tree.seed, ()) for tree in trees]), strict=True):
        level.append(Node(tree, 0, (), (visit.observation,), visit.fingerprint))
        require(not visit.unsafe, f"seed {tree.seed}: the start state is unsafe", ReplayError)
    while level:
        following: dict[tuple[Tree, int], Node] = {}
        for first in range(0, len(level), _NODES_AT_ONCE):
            nodes = level[first : first + _NODES_AT_ONCE]
            steps = [(node, int(a)) for node in nodes for a in np.flatnonzero(node.tree.edges[node.number])]
            requests = [(node.tree.seed, (*node.actions, action)) for node, action in steps]
            yield from nodes
            visits = explorer.visit(requests)
            spent = [(node.tree.seed, node.actions) for node in nodes]
            for (parent, action), request, visit in zip(steps, requests, visits, strict=True):
                child = _require_edge(parent, action, visit, following, loop)
                if parent.tree.edges[parent.number, action] == INNER:
                    following[child.tree, child.number] = child
                else:
                    spent.append(request)
            explorer.forget(spent)
        level = list(following.values())


def _require_edge(
    parent: Node, action: int, visit: Visit, following: dict[tuple[Tree, int], Node], loop: Loop
) -> Node:
    tree, edge, policy, horizon = parent.tree, (parent.number, action), loop.policy, loop.horizon
    observations = (*parent.observations, visit.observation)[-policy.frames :]
    child = Node(tree, int(tree.targets[edge]), (*parent.actions, action), observations, visit.fingerprint)
    name, depth = str(child), len(child.actions)
    ends = visit.terminated or depth == horizon
    require(not visit.unsafe, f"{name}: the state is unsafe", ReplayError)
    if tree.edges[edge] == LEAF:
        require(ends, f"{name}: the tree is cut short, at depth {depth} of {horizon}", ReplayError)
    else:
        require(not ends, f"{name}: the episode has terminated, but the tree goes on", ReplayError)
    if tree.edges[edge] == MERGE:
        joined = following[tree, child.number]
        false_merge = f"{name}: a false merge with the node after {list(joined.actions)}"
        same_state = child.fingerprint is not None and child.fingerprint == joined.fingerprint
        require(same_state, f"{false_merge}: the simulator's states are not the same", ReplayError)
        same_input = np.array_equal(child.inputs(policy), joined.inputs(policy))
        require(same_input, f"{false_merge}: the policy's inputs differ", ReplayError)
    return child
