"""Counterexamples: each stays within its radius, steers the unedited models, and ends in an unsafe state."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from operator import mul

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.perturbation import perturbed_frame
from reinproof_spec.simulators import Visit
from reinproof_verify.answers import ReplayError, require, require_each
from reinproof_verify.columns import UNSIGNED, Columns
from reinproof_verify.safety.loop import Loop


@dataclass(frozen=True, eq=False)
class Attack:
    seed: int
    radius: float
    actions: tuple[int, ...]
    pushes: Sequence[tuple[float, Array] | None]  # for each attacked step, its scale and its offset


def read_attacks(columns: Columns, seeds: Sequence[int], loop: Loop) -> list[Attack | None]:
    radii = columns.take("attack.radius", "f64", len(seeds))
    lengths = columns.take("attack.length", UNSIGNED, len(seeds))
    require_each(
        np.where(radii == -1, lengths == 0, (radii >= 0) & (lengths <= loop.horizon)),
        lambda i: (
            f"seed {seeds[i]}: within a horizon of {loop.horizon}, "
            f"no counterexample has radius {radii[i]} and {lengths[i]} steps"
        ),
    )
    actions = columns.take("attack.action", UNSIGNED, int(lengths.sum()))
    count, size = loop.policy.action_count, loop.policy.frame_size
    require_each(actions < count, lambda i: f"a counterexample takes action {actions[i]}, of {count}")
    scales = columns.take("attack.scale", "f64", len(actions))
    require_each(scales >= 0, lambda i: f"a counterexample has the negative scale {scales[i]}")
    offsets = iter(columns.take("attack.offset", "i8 f32", size * int((scales > 0).sum())).reshape(-1, size))
    pushes = [(scale, next(offsets)) if scale else None for scale in scales]
    return [
        Attack(seed, radius, tuple(actions[end - length : end].tolist()), pushes[end - length : end])
        if radius >= 0
        else None
        for seed, radius, length, end in zip(seeds, radii.tolist(), lengths, lengths.cumsum(), strict=True)
    ]


def replay_attacks(attacks: Sequence[Attack], loop: Loop) -> dict[Attack, list[Array]]:
    """Step all the counterexamples side by side, and give the frames that each shows the policy."""
    seen: dict[Attack, list[Array]] = {attack: [] for attack in attacks}
    for step in range(max((len(attack.actions) + 1 for attack in attacks), default=0)):
        running = [attack for attack in attacks if step <= len(attack.actions)]
        visits = loop.explorer.visit([(attack.seed, attack.actions[:step]) for attack in running])
        for attack, visit in zip(running, visits, strict=True):
            _require_step(attack, step, visit, seen[attack], loop)
    return seen


def _require_step(attack: Attack, step: int, visit: Visit, seen: list[Array], loop: Loop) -> None:
    name = f"seed {attack.seed}, step {step} of the counterexample"
    if step == len(attack.actions):
        require(visit.unsafe, f"{name}: the last state is not unsafe", ReplayError)
        return
    require(not visit.terminated, f"{name}: the episode has already terminated", ReplayError)
    clean, push = np.asarray(visit.observation, np.float64).ravel(), attack.pushes[step]
    seen.append(clean if push is None else _perturbed(name, clean, push, attack.radius, loop))
    if loop.policy is loop.controller:  # a policy with a median is random, and is tried many times afterwards
        chosen = loop.controller.act(loop.controller.inputs(seen, attack.actions[:step]))
        listed = attack.actions[step]
        require(chosen == listed, f"{name}: the policy takes action {chosen}, not {listed}", ReplayError)


def _perturbed(name: str, clean: Floats, push: tuple[float, Array], radius: float, loop: Loop) -> Floats:
    def receive(moved: Floats) -> Floats:
        require((abs(moved) <= np.finfo(np.float32).max).all(), f"{name}: the frame overflows", ReplayError)
        return loop.policy.representable(moved)

    frame = perturbed_frame(clean, *push, loop.limits, receive)
    floor, ceiling = loop.limits.around(clean)
    message = f"{name}: the frame leaves the observation space"
    require(((floor <= frame) & (frame <= ceiling)).all(), message, ReplayError)
    # Images repeat a few pairs of values many times, and exact arithmetic is slow.
    pairs, counts = np.unique(np.stack([frame, clean], axis=1), axis=0, return_counts=True)
    squares = [(Fraction(moved) - Fraction(original)) ** 2 for moved, original in pairs.tolist()]
    square = max(squares) if loop.perturbation.norm == "linf" else sum(map(mul, squares, counts.tolist()))
    require(
        square <= Fraction(radius) ** 2,
        f"{name}: the perturbation has size {float(square) ** 0.5}, which exceeds the radius {radius}",
        ReplayError,
    )
    return frame


def count_unsafe_unattacked(seeds: Sequence[int], loop: Loop) -> int:
    """How many of these starts reach an unsafe state with no attack at all."""
    paths: list[tuple[int, tuple[int, ...], list[Array]]] = [(seed, (), []) for seed in seeds]
    unsafe = 0
    while paths:
        visits, going_on = loop.explorer.visit([path[:2] for path in paths]), []
        for (seed, actions, seen), visit in zip(paths, visits, strict=True):
            unsafe += bool(visit.unsafe)
            if not (visit.unsafe or visit.terminated or len(actions) == loop.horizon):
                recent = [*seen, visit.observation][-loop.controller.frames :]
                action = loop.controller.act(loop.controller.inputs(recent, actions))
                going_on.append((seed, (*actions, action), recent))
        paths = going_on
    return unsafe
