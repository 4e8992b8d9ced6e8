"""Excluding actions by bounds on the differences of their scores, and the record of why each was excluded."""

from functools import cached_property

import numpy as np

from reinproof.bounds import Effort, Method, Outcome, Refutation, decide, lower_bounds
from reinproof.tasc.forest import Forest
from reinproof.tasc.questions import PolicyQuestions
from reinproof_spec.arrays import Booleans, Floats, Integers

Reason = tuple[float, Refutation]
"""A refutation, and the radius at which it holds."""

# Up to this many neurons, CROWN costs less than the simulator steps that it saves.
SMALL_NETWORK = 2048
# On a larger network, a dearer method is used if it often proves a radius this many times greater.
_WORTHWHILE_GAIN = 1.2
_TRIAL_EDGES = 4


class Excluder:
    """The oracle of a proof. Every margin that it gives is a sound bound, and it remembers the positive ones."""

    def __init__(self, forest: Forest, questions: PolicyQuestions) -> None:
        self._forest, self._questions = forest, questions
        self._plain: list[tuple[Integers, Floats]] = []  # excluded edges and their radii
        self._refined: dict[int, Reason] = {}

    @property
    def refined_bytes(self) -> int:
        return sum(refutation.size for _, refutation in self._refined.values())

    @cached_property
    def method(self) -> Method:
        """The cheapest method that is about as tight as the others on the starts' closest rivals.

        A network trained on intervals is often bounded as well by them as by CROWN, and far faster.
        """
        if self._questions.network.neuron_count <= SMALL_NETWORK:
            return "crown"
        roots = self._forest.roots[self._forest.roots >= 0][:_TRIAL_EDGES]
        gaps = self.gaps(roots)
        closest = np.where(gaps > 0, gaps, np.inf).argsort(axis=None, kind="stable")[:_TRIAL_EDGES]
        places, actions = np.divmod(closest, self._forest.actions)
        inputs = self._forest.inputs(roots[places])

        def excluded(radii: Floats, method: Method) -> Booleans:
            question = self._questions.can_choose(inputs, actions, radii)
            return (
                (lower_bounds(self._questions.network, question.region, question.rows, method) > 0)
                .any(1)
                .cpu()
                .numpy()
            )

        best: Method = "ibp"
        for dearer in ("crown-ibp", "crown"):
            low, high = np.full(len(inputs), 1e-8), np.full(len(inputs), 1e4)
            for _ in range(9):
                middle = np.sqrt(low * high)
                held = excluded(middle, best)
                low, high = np.where(held, middle, low), np.where(held, high, middle)
            if excluded(low * _WORTHWHILE_GAIN, dearer).mean() >= 0.5:
                best = dearer
        return best

    def gaps(self, nodes: Integers) -> Floats:
        return self._questions.gaps(self._forest.inputs(nodes))

    def margins(self, nodes: Integers, radii: Floats, wanted: Booleans) -> Floats:
        """Bound every pair of actions, since the neurons' bounds are most of the cost and all pairs share them."""
        questions = self._questions
        rows = questions.rows.flatten(0, 1).expand(len(nodes), -1, -1)
        bounds = lower_bounds(
            questions.network, questions.region(self._forest.inputs(nodes), radii), rows, self.method
        )
        margins = bounds.unflatten(1, questions.rows.shape[:2]).amax(-1).cpu().numpy()
        places, actions = np.nonzero(margins > 0)
        self._plain.append((nodes[places] * self._forest.actions + actions, radii[places]))
        return margins

    def refine(self, edges: Integers, radii: Floats, pieces: int) -> list[Outcome]:
        """Try to exclude each edge at its radius, by optimised slopes and branch and bound."""
        nodes, actions = np.divmod(edges, self._forest.actions)
        question = self._questions.can_choose(self._forest.inputs(nodes), actions, radii)
        outcomes = decide(
            self._questions.network, question, Effort(pieces, self._forest.run.should_stop), self.method
        )
        for edge, radius, outcome in zip(edges.tolist(), radii.tolist(), outcomes, strict=True):
            if outcome.refutation:
                self._refined[edge] = (radius, outcome.refutation)
        return outcomes

    def reasons(self, edges: Integers, start_radii: Floats) -> list[Reason]:
        """Why each edge is excluded at its start's radius or more.

        The least radius that serves is taken, so the edges of a node tend to share it.
        """
        least = np.full(len(self._forest.child), np.inf)
        for excluded, radii in self._plain:
            enough = radii >= start_radii[self._forest.start_of(excluded)]
            np.minimum.at(least, excluded[enough], radii[enough])
        return [
            (radius, Refutation.plain(self.method)) if radius < np.inf else self._refined[edge]
            for edge, radius in zip(edges.tolist(), least[edges].tolist(), strict=True)
        ]
