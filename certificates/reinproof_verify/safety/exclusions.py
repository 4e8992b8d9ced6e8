"""The reasons for excluded actions, and the property that each must prove: the action never scores best."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np

from reinproof_spec.arrays import Floats, Integers
from reinproof_verify.answers import require_each
from reinproof_verify.bounds.proofs import Property, read_refutations
from reinproof_verify.bounds.regions import Ball, Regions
from reinproof_verify.columns import UNSIGNED, Columns
from reinproof_verify.safety.evidence import EXCLUDED, StartEvidence, Tree
from reinproof_verify.safety.loop import Loop
from reinproof_verify.safety.replay import Node


class Exclusions:
    def __init__(
        self, columns: Columns, starts: Sequence[StartEvidence], loop: Loop, format_version: int
    ) -> None:
        self._loop, controller = loop, loop.controller
        trees = {start.tree: start.radius for start in starts if start.tree}
        counts = np.array([(tree.edges == EXCLUDED).sum() for tree in trees], np.int64)
        reasons = columns.take("exclusion.reason", UNSIGNED, int(counts.sum()))
        self.radii = radii = columns.take("reason.radius", "f64", None)
        proofs = columns.take("reason.proof", UNSIGNED, len(radii))
        known = read_refutations(columns, controller.graph, format_version)
        require_each(reasons < len(radii), lambda i: f"exclusion {i} names no reason: {reasons[i]}")
        require_each(proofs < len(known), lambda i: f"reason {i} names no refutation: {proofs[i]}")
        proved, needed = radii[reasons], np.repeat(np.array(list(trees.values()), np.float64), counts)
        require_each(
            proved >= needed,
            lambda i: f"exclusion {i} is proved at radius {proved[i]}, but its tree claims {needed[i]}",
        )
        self._reasons: dict[Tree, Integers] = {tree: np.full(tree.edges.shape, -1) for tree in trees}
        for (tree, table), end, count in zip(self._reasons.items(), counts.cumsum(), counts, strict=True):
            table[tree.edges == EXCLUDED] = reasons[end - count : end]
        self._refutations = [known[proof] for proof in proofs.tolist()]
        heads = controller.decoder.heads
        self._head_of = np.repeat(np.arange(len(heads)), heads)  # for each score
        self._rows = cache(self._rival_rows)

    def properties(self, node: Node, region_of: Callable[[Node, int], Regions]) -> Iterator[Property]:
        """`region_of` gives the controller's possible inputs at a node, for a reason."""
        actions = np.flatnonzero(node.tree.edges[node.number] == EXCLUDED)
        policy, decoder = self._loop.policy, self._loop.controller.decoder
        legal = policy.fitted.legal(policy.fitted.read_states(node.visit.states, 1)[0])
        if legal is not None:  # a masked action is never taken, and needs no bound
            actions = actions[~(decoder.encode(actions) * ~legal).any(axis=1)]
        reasons = self._reasons[node.tree][node.number, actions].tolist()
        step = min(len(node.actions), self._loop.controller.scored_steps - 1)
        regions = {reason: region_of(node, reason) for reason in set(reasons)}
        for action, reason in zip(actions, reasons, strict=True):
            name = f"{node}: action {action} is not excluded at radius {self.radii[reason]}"
            rivals, rows = self._rows(int(action), step)
            counts = np.ones(len(rivals)) if legal is None else 1.0 * legal[rivals]
            # A masked rival's condition becomes 0 <= 1, which always holds.
            yield Property(
                name, regions[reason], rows * counts[:, None], 1 - counts, self._refutations[reason]
            )

    def _rival_rows(self, action: int, step: int) -> tuple[Integers, Floats]:
        """The scores that an action does not choose, and for each a row: it less its head's choice."""
        is_chosen = self._loop.controller.decoder.encode(np.array([action]))[0]
        rivals, units = np.flatnonzero(is_chosen == 0), np.eye(len(is_chosen))
        rows = units[rivals] - units[np.flatnonzero(is_chosen)[self._head_of[rivals]]]
        return rivals, np.kron(np.eye(self._loop.controller.scored_steps)[step], rows)

    def ball(self, node: Node, reason: int) -> Regions:
        """The region of a policy without noise: the attacker's own ball, around each frame."""
        controller, radius, errors = self._loop.controller, self.radii[reason], self._loop.limits.errors
        center = node.inputs(controller)
        frames = center[controller.perturbable].reshape(controller.frames, -1)
        floor, ceiling = self._loop.limits.around(frames)
        lower, upper = center.copy(), center.copy()
        lower[controller.perturbable] = np.maximum(frames - radius * errors, floor).ravel()
        upper[controller.perturbable] = np.minimum(frames + radius * errors, ceiling).ravel()
        lower, upper = (np.where(controller.attackable(center), end, center) for end in (lower, upper))
        ball = Ball(center[None], np.array([radius]), self._squared_errors)
        return Regions(lower[None], upper[None], ball if self._loop.perturbation.norm == "l2" else None)

    @cached_property
    def _squared_errors(self) -> Floats:
        controller = self._loop.controller
        squares = np.zeros((controller.input_size, controller.frames))
        squares[controller.perturbable] = np.kron(np.eye(controller.frames), self._loop.limits.errors**2).T
        return squares
