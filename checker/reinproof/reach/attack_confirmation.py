"""Confirms on the real loop an attack that succeeded on the batched copy."""

from dataclasses import replace

import numpy as np

from reinproof.reach.attack_loop import Attackers, BatchLoop
from reinproof_spec.arrays import Floats
from reinproof_spec.errors import ReinproofError
from reinproof_spec.traces import Replay, Replayer

# Frames leave this share of the radius unused, in case another machine's rounding moves the observations.
HEADROOM = 2.0**-11
_NUDGE = 1e-14


def confirmed(
    replayer: Replayer, loop: BatchLoop, attacker: Attackers, radius: float, steps: int
) -> Replay | None:
    """One attacker's run, with `radius` as its radius, if it fails.

    With continuous actions it must also beat the model as exported, or the grid could be the only cause.
    """
    radii, seen = np.array([radius * (1 - HEADROOM)]), np.empty((steps + 1, 1, len(loop.start_low)))

    def adversary(step: int, state: Floats, observation: Floats) -> tuple[Floats, Floats]:
        seen[step] = state
        moves = attacker.moves(step, seen[0], seen[max(step - 1, 0)], seen[step], observation[None])
        perturbations, disturbances = loop.in_real_units(moves, radii)
        return _frame(replayer, observation, perturbations[0]), disturbances[0]

    try:
        start = replayer.held(loop.states_at(attacker.starts)[0])
        run = replayer.play(start, steps, adversary)
        if not (run.status.is_failure and run.radius <= radius):
            return None
        if not (
            loop.decoder.choices or replayer.play(start, steps, adversary, as_exported=True).status.is_failure
        ):
            return None
    except ReinproofError:  # the run is undefined, or no float32 lies in the box of starts
        return None
    return replace(run, radius=radius)


def is_robust(replayer: Replayer, run: Replay) -> bool:
    """Whether the trace still replays from a start that is moved by more than another machine's rounding."""
    start, box = run.trace.start, replayer.starts
    middle = (np.array(box.low) + np.array(box.high)) / 2
    moved = replayer.held(start + _NUDGE * np.abs(start) * np.sign(middle - start))
    try:
        again = replayer.replay(replace(run.trace, start=moved))
    except ReinproofError:
        return False
    return (
        again.status == run.status
        and again.radius <= run.radius
        and np.array_equal(again.actions, run.actions)
    )


def _frame(replayer: Replayer, clean: Floats, perturbation: Floats) -> Floats:
    """Rounded to float32 toward the observation, which keeps it within the radius and the limits."""
    moved = replayer.limits.clip(clean, clean + perturbation)
    frame = moved.astype(np.float32)
    is_too_far = np.abs(frame - clean) > np.abs(moved - clean)
    frame = np.where(is_too_far, np.nextafter(frame, clean.astype(np.float32)), frame)
    return frame.astype(np.float64) if perturbation.any() else clean
