"""Perturbations that make the policy take a given path, at the least radius that PGD finds.

PGD only proposes frames. A counterexample is what the unedited models do on the rounded frames.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from reinproof.backend import Run
from reinproof.bounds import Effort, Property, decide, pgd
from reinproof.search import AttackHints, ScoreNetwork, Trajectory, round_up
from reinproof.tasc.bounder import BallBounder
from reinproof_spec.arrays import Array, Floats, Integers
from reinproof_verify.safety.evidence import Counterexample

_PRECISION = 0.002
_MOST_ATTEMPTS = 24
_SUBDOMAINS_A_STEP = 128
# PGD stops once it wins by this share of the largest gap between scores, which survives rounding.
_COMFORTABLE_SHARE = 0.01
# A counterexample wins by some tens of float32 ulps of the scores, so that another processor agrees.
_SHARE_OF_SCORES = 2.0**-19
# Where large values cancel, rounding moves the scores further, so a multiple of the measured error is added.
_TIMES_ROUNDING = 8


class PolicyAttacker:
    """The `PathAttacker` of a policy with no noise."""

    def __init__(self, bounder: BallBounder, run: Run) -> None:
        self._bounder, self._run = bounder, run

    def unattacked_action(self, inputs: Floats) -> int:
        return self._bounder.controller.act(inputs[0])

    def attack(
        self, path: Trajectory, hints: AttackHints, floor: float, ceiling: float
    ) -> Counterexample | None:
        return _PathForcer(self._bounder, path, hints, self._run).smallest(floor, ceiling)


class _PathForcer:
    """The attack on one path, which keeps its best frames from one radius to the next."""

    def __init__(self, bounder: BallBounder, path: Trajectory, hints: AttackHints, run: Run) -> None:
        self._run, self._bounder, self._scorer = run, bounder, bounder.scorer
        self._threat, self._controller = bounder.threat, bounder.controller
        self._actions, self._observations, self._inputs = path.actions, path.observations, path.inputs
        self._states = path.states
        self._clean = np.stack([np.ravel(frame) for frame in self._observations]).astype(np.float64)
        self._margins = _winning_margins(self._scorer, self._inputs)
        steps, restarts = (60, 8) if self._scorer.is_small else (30, 2)
        comfortable = -_COMFORTABLE_SHARE * float(bounder.gaps(self._inputs).max())
        self._pgd = partial(pgd, steps=steps, restarts=restarts, enough=comfortable)
        self._is_unattacked_choice = (
            np.array([self._controller.act(row) for row in self._inputs]) == self._actions
        )
        # The frames from which PGD starts: the last that worked, or else a warm start or a guess.
        self._frames = self._clean.copy()
        self._warm_starts = hints.warm_starts
        # With no history, the radius from which each step's frame is known to work.
        self._works_from = np.where(self._is_unattacked_choice, 0, np.inf)

    def smallest(self, floor: float, ceiling: float) -> Counterexample | None:
        """Bisect between a radius that is known to be safe and the greatest that is of interest."""
        if self._is_unattacked_choice.all():
            return self._replay(self._clean, 0.0)
        best = None
        # PGD works best in a small ball, so radii near the floor are tried before a distant ceiling.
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
        steps = np.flatnonzero(np.isinf(self._works_from))
        guesses = self._bounder.first_guesses(
            self._inputs[steps], self._actions[steps], np.full(len(steps), radius)
        )
        for step, guess in zip(steps.tolist(), guesses, strict=True):
            warm_start = self._warm_starts[step]
            frames = self._controller.split(guess if warm_start is None else warm_start).frames
            self._frames[step] = frames[self._controller.steps_in_slots(step) == step][-1]

    def _attempt(self, radius: float) -> Counterexample | None:
        if self._controller.takes_integers and self._threat.norm == "linf" and self._threat.has_one_error:
            radius = float(np.floor(radius))
        independent = self._controller.frames == 1
        frames = self._force_each_step(radius) if independent else self._force_all_steps(radius)
        return None if frames is None else self._replay(frames, radius)

    def _can_win(self, steps: Integers, radius: float) -> Property:
        """Can each step's action beat every other by the winning margin?"""
        tie = self._bounder.can_choose(self._inputs[steps], self._actions[steps], np.full(len(steps), radius))
        return replace(tie, limits=tie.limits - self._scorer.tensor(self._margins[steps])[:, None])

    def _force_each_step(self, radius: float) -> Floats | None:
        """With no history the steps are independent, and a frame that works serves every larger radius."""
        steps = np.flatnonzero(self._works_from > radius)
        if not len(steps):
            return self._frames
        perturbable, inputs = self._controller.perturbable, self._inputs[steps]
        can_win = self._can_win(steps, radius)
        inputs[:, perturbable] = self._frames[steps]
        start = self._scorer.tensor(inputs)
        found, slack = self._pgd(self._scorer.network, can_win, start=start)
        for place in (slack > 0).nonzero().flatten().tolist() if self._scorer.is_small else ():
            # Branch and bound finds small winning sets that PGD misses. If one step fails, the path does.
            effort = Effort(_SUBDOMAINS_A_STEP, self._run.should_stop)
            (decision,) = decide(self._scorer.network, can_win[place : place + 1], effort)
            if decision.candidate is None:
                break
            found[place], slack[place] = decision.candidate, 0
        won = (slack <= 0).cpu().numpy()
        self._frames[steps[won]], self._works_from[steps[won]] = (
            found.cpu().numpy()[won][:, perturbable],
            radius,
        )
        return self._frames if won.all() else None

    def _force_all_steps(self, radius: float) -> Floats | None:
        """A frame stays in the history or the memory, so it must serve several steps at once."""
        scorer, threat, (steps, size) = self._scorer, self._threat, self._clean.shape
        # An unrolled policy gives the scores of all the steps from the last one's input.
        is_unrolled = self._controller.scored_steps > 1
        needed = slice(-1 if is_unrolled else 0, None)
        sources = scorer.tensor(threat.window_places(steps)[needed])
        inputs = scorer.tensor(self._inputs[needed]).float()
        perturbable = scorer.tensor(self._controller.perturbable)
        # Each input of each step is a coordinate of the path's frames, or else keeps its value.
        is_fixed = torch.ones_like(inputs, dtype=torch.bool)
        is_fixed[:, perturbable] = sources < 0
        places = torch.zeros_like(inputs, dtype=torch.int64)
        places[:, perturbable] = sources
        fixed = inputs[is_fixed]
        places[is_fixed] = steps * size + torch.arange(len(fixed), device=places.device)

        def scores_along_path(frames: Tensor) -> Tensor:
            windows = torch.cat([frames, fixed.expand(len(frames), -1)], 1).index_select(1, places.flatten())
            return scorer.network.as_float32(windows.reshape(-1, inputs.shape[1])).reshape(len(frames), -1)

        region = threat.path_region(scorer.tensor(self._clean.reshape(1, -1)), radius)
        each = self._can_win(np.arange(steps), radius)
        rows = each.rows.flatten(0, 1) if is_unrolled else torch.block_diag(*each.rows)
        can_win = Property(region, rows[None], each.limits.reshape(1, -1))
        can_win = can_win.to(torch.float32)
        start = scorer.tensor(self._frames.reshape(1, -1)).float()
        found, slack = self._pgd(scores_along_path, can_win, start=start)
        if slack[0] > 0:
            return None
        self._frames = found.double().cpu().numpy().reshape(steps, size)
        return self._frames

    def _replay(self, proposed: Floats, radius: float) -> Counterexample | None:
        """Round the frames into the ball, and see whether the policy then takes the path."""
        threat, actions = self._threat, self._actions.tolist()
        scales, offsets = np.zeros(len(actions)), threat.no_offsets(len(actions))
        frames: list[Array] = []
        for step, observation in enumerate(self._observations):
            encoded = threat.encode(observation, proposed[step], radius)
            if encoded is None:
                return None
            scales[step], offsets[step] = encoded
            frames.append(threat.frame(observation, *encoded))
            if not self._wins(
                self._controller.inputs(frames, actions[:step], self._states[: step + 1]), step
            ):
                return None
        pairs = list(zip(self._observations, frames, strict=True))
        trace = Counterexample(radius, tuple(actions), scales, offsets)
        measured = float(round_up(max(threat.distance(*pair) for pair in pairs)))
        if measured < radius and all(threat.allows(*pair, measured) for pair in pairs):
            return replace(trace, radius=measured)
        return trace

    def _wins(self, inputs: Floats, step: int) -> bool:
        if np.array_equal(inputs, self._inputs[step]):
            return bool(self._is_unattacked_choice[step])
        action = self._actions[step]
        margin = -self._scorer.deficits(inputs[None])[0, action]
        return margin > self._margins[step] / 2 and self._controller.act(inputs) == action


def _winning_margins(scorer: ScoreNetwork, inputs: Floats) -> Floats:
    """By how much a counterexample's action must beat the others, near each of these inputs."""
    scores = scorer.scores(inputs)
    rounded = scorer.scores_among(scorer.network.as_float32(scorer.tensor(inputs).float()), inputs)
    rounding = np.abs(rounded - scores)
    return _SHARE_OF_SCORES * np.abs(scores).max(1) + _TIMES_ROUNDING * rounding.max(1)
