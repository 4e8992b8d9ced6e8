"""The question behind each excluded action: can any perturbed input make that action score best?"""

from collections.abc import Iterator, Sequence

import numpy as np

from reinproof_spec.arrays import Floats
from reinproof_verify.answers import require_each
from reinproof_verify.bounds.margins import Question
from reinproof_verify.bounds.proofs import read_refutations
from reinproof_verify.bounds.regions import Ball, Regions
from reinproof_verify.columns import UNSIGNED, Columns
from reinproof_verify.safety.loop import Loop
from reinproof_verify.safety.trees import EXCLUDED, Node, Tree


class Exclusions:
    def __init__(self, columns: Columns, trees: Sequence[Tree], loop: Loop) -> None:
        self._loop, controller = loop, loop.controller
        counts = np.array([(tree.edges == EXCLUDED).sum() for tree in trees], np.int64)
        reason = columns.take("exclusion.reason", UNSIGNED, int(counts.sum()))
        radii = columns.take("reason.radius", "f64", None)
        proof = columns.take("reason.proof", UNSIGNED, len(radii))
        self._refutations = read_refutations(columns, controller.graph)
        require_each(
            reason < len(radii), lambda i: f"exclusion {i} names reason {reason[i]}, of {len(radii)}"
        )
        require_each(
            proof < len(self._refutations),
            lambda i: f"reason {i} names refutation {proof[i]}, of {len(self._refutations)}",
        )
        self._radius, self._proof = radii[reason], proof[reason]
        needed = np.repeat([tree.radius for tree in trees], counts)
        require_each(
            self._radius >= needed,
            lambda i: f"exclusion {i} is proved at radius {self._radius[i]}, but its tree claims {needed[i]}",
        )
        actions = np.eye(controller.action_count)
        self._rows = [np.delete(actions - action, index, axis=0) for index, action in enumerate(actions)]
        self._frames = np.eye(controller.frames).repeat(controller.input_size // controller.frames, axis=0)
        self._frames *= controller.movable[:, None]

    def questions(self, node: Node) -> Iterator[Question]:
        actions = np.flatnonzero(node.tree.edges[node.number] == EXCLUDED)
        numbers = node.tree.targets[node.number, actions]
        regions = {radius: self._region(node, radius) for radius in set(self._radius[numbers].tolist())}
        for action, radius, proof in zip(actions, self._radius[numbers], self._proof[numbers], strict=True):
            name, rows = f"{node}: action {action} is not excluded at radius {radius}", self._rows[action]
            yield Question(name, regions[radius], rows, np.zeros(len(rows)), self._refutations[proof])

    def _region(self, node: Node, radius: float) -> Regions:
        controller = self._loop.controller
        center: Floats = node.inputs(controller)
        frames = center[controller.movable].reshape(controller.frames, -1)
        floor, ceiling = self._loop.limits(frames)
        lower, upper = center.copy(), center.copy()
        lower[controller.movable] = np.maximum(frames - radius, floor).ravel()
        upper[controller.movable] = np.minimum(frames + radius, ceiling).ravel()
        ball = Ball(center[None], np.array([radius]), self._frames)
        return Regions(lower[None], upper[None], ball if self._loop.perturbation.norm == "l2" else None)
