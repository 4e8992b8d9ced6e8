"""Perturbations that make the policy take a given path, at the least radius that gradient descent finds.

Descent only proposes. A counterexample is what the unedited models do on the rounded frames.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from reinproof.bounds import Effort, Property, Region, decide, pgd
from reinproof.search.forest import Forest
from reinproof.search.questions import PolicyQuestions
from reinproof.search.radii import round_up
from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_verify.safety.evidence import Counterexample

_PRECISION = 0.002
_MOST_ATTEMPTS = 24
_PIECES_FOR_A_POCKET = 128
# A descent that wins by this share of the largest gap between scores will survive rounding, and may stop.
_COMFORTABLE_SHARE = 0.01


class PathForcer:
    """Attacks one path. `leads` holds inputs that are known to make the policy take some edges."""

    def __init__(
        self, forest: Forest, questions: PolicyQuestions, path: Integers, leads: dict[int, Floats]
    ) -> None:
        self._run, self._questions, self._threat = forest.run, questions, questions.threat
        self._controller = questions.controller
        nodes, self._actions = np.divmod(path, forest.actions)
        self._observations = [forest.observations[node] for node in nodes]
        self._clean = np.stack([np.ravel(frame) for frame in self._observations]).astype(np.float64)
        self._inputs = forest.inputs(nodes)
        self._margins = questions.winning_margins(self._inputs)
        steps, restarts = (60, 8) if questions.is_small else (30, 2)
        comfortable = -_COMFORTABLE_SHARE * float(questions.gaps(self._inputs).max())
        self._pgd = partial(pgd, steps=steps, restarts=restarts, enough=comfortable)
        self._unforced = np.array([self._controller.act(row) for row in self._inputs]) == self._actions
        # The frames from which descent starts: the last that worked, or else a lead or a guess.
        self._frames = self._clean.copy()
        self._leads = [leads.get(edge) for edge in path.tolist()]
        # With no history, the radius from which each step's frame is known to work.
        self._enough = np.where(self._unforced, 0, np.inf)

    def least(self, floor: float, ceiling: float) -> Counterexample | None:
        """Bisect between a radius that is known to be safe and the greatest that is of interest."""
        if self._unforced.all():
            return self._replay(self._clean, 0.0)
        best = None
        # Descent is at its best in a small ball, so a ceiling far above the floor comes last.
        nearer = [
            float(round_up(floor * times)) for times in (4, 64, 4096) if 0 < floor * times < ceiling / 2
        ]
        for radius in [*nearer, ceiling] if ceiling > 0 else []:
            self._guess_frames(radius)
            if (best := self._attempt(radius)) or self._run.should_stop():
                break
        for _ in range(_MOST_ATTEMPTS):
            if best is None or self._run.should_stop():
                break
            radius = float(round_up(np.sqrt(floor * best.radius) if floor > 0 else best.radius / 4))
            if radius * (1 + _PRECISION / 2) >= best.radius:
                break
            better = self._attempt(radius)
            best, floor = (better, floor) if better else (best, radius)
        return best

    def _guess_frames(self, radius: float) -> None:
        steps = np.flatnonzero(np.isinf(self._enough))
        guesses = self._questions.first_guesses(
            self._inputs[steps], self._actions[steps], np.full(len(steps), radius)
        )
        for step, guess in zip(steps.tolist(), guesses, strict=True):
            lead = self._leads[step]
            frames = (guess if lead is None else lead)[self._controller.perturbable]
            self._frames[step] = frames[-self._threat.frame_size :]

    def _attempt(self, radius: float) -> Counterexample | None:
        if self._controller.takes_integers and self._threat.norm == "linf":
            radius = float(np.floor(radius))
        alone = self._controller.frames == 1
        frames = self._force_each_step(radius) if alone else self._force_all_steps(radius)
        return None if frames is None else self._replay(frames, radius)

    def _can_win(self, steps: Integers, radius: float) -> Property:
        """Can each step's action beat every other by the winning margin?"""
        tie = self._questions.can_choose(
            self._inputs[steps], self._actions[steps], np.full(len(steps), radius)
        )
        return replace(tie, limits=tie.limits - self._questions.tensor(self._margins[steps])[:, None])

    def _force_each_step(self, radius: float) -> Floats | None:
        """With no history the steps are independent, and a frame that works serves every larger radius."""
        steps = np.flatnonzero(self._enough > radius)
        if not len(steps):
            return self._frames
        perturbable, inputs = self._controller.perturbable, self._inputs[steps]
        question = self._can_win(steps, radius)
        inputs[:, perturbable] = self._frames[steps]
        start = self._questions.tensor(inputs)
        found, slack = self._pgd(self._questions.network, question, start=start)
        for place in (slack > 0).nonzero().flatten().tolist() if self._questions.is_small else ():
            # Descent can miss a narrow pocket, which branch and bound finds. One lost step loses the path.
            effort = Effort(_PIECES_FOR_A_POCKET, self._run.should_stop)
            (outcome,) = decide(self._questions.network, question[place : place + 1], effort)
            if outcome.candidate is None:
                break
            found[place], slack[place] = outcome.candidate, 0
        won = (slack <= 0).cpu().numpy()
        self._frames[steps[won]], self._enough[steps[won]] = found.cpu().numpy()[won][:, perturbable], radius
        return self._frames if won.all() else None

    def _force_all_steps(self, radius: float) -> Floats | None:
        """A frame stays in the history, so it must serve several steps at once."""
        questions, threat, (steps, size) = self._questions, self._threat, self._clean.shape
        sources = threat.window_places(steps)
        inputs, perturbable = (
            questions.tensor(self._inputs).float(),
            questions.tensor(self._controller.perturbable),
        )

        def scores_along_path(frames: Tensor) -> Tensor:
            windows = inputs.repeat(len(frames), 1, 1)
            windows[:, :, perturbable] = frames[:, questions.tensor(sources)]
            return questions.network.as_float32(windows.flatten(0, 1)).reshape(len(frames), -1)

        floor, ceiling = np.tile(threat.low, steps), np.tile(threat.high, steps)
        center = questions.tensor(self._clean.reshape(1, -1))
        region = Region.ball(center, radius, threat.norm, frames=steps, floor=floor, ceiling=ceiling)
        each = self._can_win(np.arange(steps), radius)
        question = Property(region, torch.block_diag(*each.rows)[None], each.limits.reshape(1, -1))
        question = question.to(torch.float32)
        start = questions.tensor(self._frames.reshape(1, -1)).float()
        found, slack = self._pgd(scores_along_path, question, start=start)
        if slack[0] > 0:
            return None
        self._frames = found.double().cpu().numpy().reshape(steps, size)
        return self._frames

    def _replay(self, wishes: Floats, radius: float) -> Counterexample | None:
        """Round the frames into the ball, and see whether the policy then takes the path."""
        threat, actions = self._threat, self._actions.tolist()
        scales, offsets = np.zeros(len(actions)), threat.no_offsets(len(actions))
        frames: list[Array] = []
        for step, observation in enumerate(self._observations):
            encoded = threat.encode(observation, wishes[step], radius)
            if encoded is None:
                return None
            scales[step], offsets[step] = encoded
            frames.append(threat.frame(observation, *encoded))
            if not self._wins(self._controller.inputs(frames, actions[:step]), step):
                return None
        pairs = list(zip(self._observations, frames, strict=True))
        trace = Counterexample(radius, tuple(actions), scales, offsets)
        measured = float(round_up(max(threat.distance(*pair) for pair in pairs)))
        if measured < radius and all(threat.allows(*pair, measured) for pair in pairs):
            return replace(trace, radius=measured)
        return trace

    def _wins(self, inputs: Floats, step: int) -> bool:
        if np.array_equal(inputs, self._inputs[step]):
            return bool(self._unforced[step])
        action, scores = self._actions[step], self._questions.scores(inputs[None])[0]
        lead = scores[action] - np.delete(scores, action).max()
        return lead > self._margins[step] / 2 and self._controller.act(inputs) == action
