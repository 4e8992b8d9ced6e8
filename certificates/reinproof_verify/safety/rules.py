"""The rules of docs/format/safety.md: a claim follows from its evidence, and the replay bears that out.

Theorem, by induction on the depth. If each action at an inner node is excluded or leads to a successor that
has not failed, and each successor is an inner node, is in the same state as one at the same depth, or is
done, then no attacked run fails.
"""

from collections.abc import Sequence
from fractions import Fraction
from operator import mul

import numpy as np

from reinproof_spec.arrays import Array, Floats, States
from reinproof_spec.controller import Controller
from reinproof_spec.language.spec import SafetyQuery, SampledStarts
from reinproof_spec.language.status import Status
from reinproof_spec.perturbation import perturbed_frame
from reinproof_spec.simulators import Visit
from reinproof_verify.answers import ReplayError, require
from reinproof_verify.binomial import lower_limit
from reinproof_verify.checks import require_figures
from reinproof_verify.claim import Claim
from reinproof_verify.requirements import FINDINGS
from reinproof_verify.safety.evidence import LEAF, Counterexample, StartEvidence
from reinproof_verify.safety.loop import Loop
from reinproof_verify.safety.replay import Arrival


def require_claim(claim: Claim, query: SafetyQuery, starts: Sequence[StartEvidence]) -> None:
    for start in starts:
        if start.radius is not None and start.attack_radius is not None:
            claimed = f"seed {start.seed} is claimed safe at radius {start.radius}"
            require(start.attack_radius > start.radius, f"{claimed}, and broken at {start.attack_radius}")
    proved = sum(start.is_proved(query.radius) for start in starts)
    broken = sum(start.is_broken(query.radius) for start in starts)
    attack_radii = [start.attack_radius for start in starts if start.attack_radius is not None]
    require_figures(claim, attack_radius=min(attack_radii, default=None))
    if isinstance(sample := query.starts, SampledStarts):
        require_figures(claim, radius=query.radius, confidence=sample.confidence)
        lower = float(lower_limit(proved, sample.count, 1 - sample.confidence))
        require(
            claim.bound is not None and lower - 1e-8 <= claim.bound <= lower,
            f"the claim's bound is {claim.bound}, but {proved} proved starts of {sample.count} give {lower}",
        )
        certified = (claim.bound or 0) >= sample.at_least
        violated = _upper_limit(broken, sample) + 1e-9 < sample.at_least
    else:
        radii = [start.radius for start in starts if start.radius is not None]
        radius = min(radii) if len(radii) == len(starts) else None
        confidence = query.smoothing and query.smoothing.confidence
        require_figures(claim, radius=radius, bound=None, confidence=confidence)
        certified, violated = proved == len(starts), broken > 0
    require_figures(claim, verdict="certified" if certified else "violated" if violated else "unknown")


def _upper_limit(unsafe: int, sample: SampledStarts) -> float:
    return 1 - float(lower_limit(unsafe, sample.count, 1 - sample.confidence))


def require_arrival(arrival: Arrival, loop: Loop) -> None:
    code, node, joined = arrival
    name, visit, depth, horizon = str(node), node.visit, len(node.actions), loop.query.horizon
    place = name if depth else f"seed {node.seed}, at the start"
    require(not visit.status.is_failure, f"{place}: {FINDINGS[visit.status]}", ReplayError)
    ends = visit.status == Status.DONE
    if code == LEAF:
        require(ends, f"{name}: the tree is cut short, at depth {depth} of {horizon}", ReplayError)
    else:
        require(not ends, f"{name}: the run is over, but the tree goes on", ReplayError)
    if joined:
        false_merge = f"{name}: a false merge with the node after {list(joined.actions)}"
        same_state = visit.fingerprint is not None and visit.fingerprint == joined.visit.fingerprint
        require(same_state, f"{false_merge}: the simulator's states are not the same", ReplayError)
        same_input = np.array_equal(node.inputs(loop.policy), joined.inputs(loop.policy))
        require(same_input, f"{false_merge}: the policy's inputs differ", ReplayError)


def attacked_frames(seed: int, path: Counterexample, visits: Sequence[Visit], loop: Loop) -> list[Array]:
    """The frames that a counterexample shows the policy. They keep to its radius, and it fails as it says."""
    frames = []
    for step, visit in enumerate(visits[: len(path.actions)]):
        require(visit.status == Status.GOING_ON, f"{_name(seed, step)}: the run is already over", ReplayError)
        clean = np.asarray(visit.observation, np.float64).ravel()
        frames.append(_perturbed(_name(seed, step), clean, path, step, loop) if path.scales[step] else clean)
    found, claimed = FINDINGS[visits[-1].status], FINDINGS[path.failure]
    message = f"{_name(seed, len(frames))}: it claims that {claimed}, but {found}"
    require(visits[-1].status == path.failure, message, ReplayError)
    return frames


def require_followed(
    seed: int, path: Counterexample, frames: Sequence[Array], states: Sequence[States], policy: Controller
) -> None:
    """Shown these frames, the unedited models take the counterexample's actions."""
    for step, listed in enumerate(path.actions):
        chosen = policy.act(policy.inputs(frames[: step + 1], path.actions[:step], states[: step + 1]))
        message = f"{_name(seed, step)}: the policy takes action {chosen}, not {listed}"
        require(chosen == listed, message, ReplayError)


def _name(seed: int, step: int) -> str:
    return f"seed {seed}, step {step} of the counterexample"


def _perturbed(name: str, clean: Floats, path: Counterexample, step: int, loop: Loop) -> Floats:
    """The frame's distance from the observation is measured after rounding, in exact arithmetic."""

    def receive(moved: Floats) -> Floats:
        require((abs(moved) <= np.finfo(np.float32).max).all(), f"{name}: the frame overflows", ReplayError)
        return loop.policy.representable(moved)

    frame = perturbed_frame(clean, path.scales[step], path.offsets[step], loop.limits, receive)
    floor, ceiling = loop.limits.around(clean)
    message = f"{name}: the frame leaves the observation space"
    require(((floor <= frame) & (frame <= ceiling)).all(), message, ReplayError)
    # Images repeat a few values many times, and exact arithmetic is slow.
    sensors = np.stack([frame, clean, loop.limits.errors], axis=1)[loop.limits.errors > 0]
    distinct, counts = np.unique(sensors, axis=0, return_counts=True)
    squares = [((Fraction(x) - Fraction(y)) / Fraction(error)) ** 2 for x, y, error in distinct.tolist()]
    square = max(squares) if loop.perturbation.norm == "linf" else sum(map(mul, squares, counts.tolist()))
    require(
        square <= Fraction(path.radius) ** 2,
        f"{name}: the perturbation has size {float(square) ** 0.5}, which exceeds the radius {path.radius}",
        ReplayError,
    )
    return frame
