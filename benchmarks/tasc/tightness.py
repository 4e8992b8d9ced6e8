"""How near the certified radius comes to that of a real attack. About five minutes."""

import os
import statistics
import subprocess
import sys

from benchmarks.table import Row
from benchmarks.tasc.bench import (
    CARTPOLE,
    FIRST_SEED,
    KINEMATICS,
    PEER,
    SECONDS_A_SEED,
    Bench,
    listed,
    paper,
    preamble_of,
    total,
)

SEEDS = 10
# For cogs188_dqn_highway at horizon 5, as measured by other code: what plain CROWN on differences proves, and
# the radius of an attack that crashes the car. The search was tuned on these seeds.
REFERENCE_RADII = {0: (0.011, 0.0195), 1: (0.009, 0.0173), 2: (0.007, 0.0120), 3: (0.006, 0.0128)}
ANOTHER_MACHINE = {"NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR", "SDL_VIDEODRIVER": "dummy"}


def against_the_paper(bench, policy, seeds):
    theirs = paper(policy, seeds)
    ours = {
        seed: bench.check(preamble_of(policy), f"(horizon 5) (seeds {seed}) (search-up-to 1)", SECONDS_A_SEED)
        for seed in theirs
    }
    attacks = {seed: it.result.attack_radius for seed, it in ours.items() if it.result.attack_radius}
    their_share = statistics.median(theirs[seed].radius / attack for seed, attack in attacks.items())
    shares = [ours[seed].result.radius / attack for seed, attack in attacks.items()]
    verifying = sum(map(bench.verify, ours.values()))
    return Row(
        f"certified radius over the attack's, {policy}, median of {len(attacks)} seeds, "
        f"up to {SECONDS_A_SEED} s each",
        PEER,
        f"{their_share:.2f}",
        f"{statistics.median(shares):.2f}",
        statistics.median(shares) / their_share,
        f"our least is {min(shares):.2f}; {len(seeds) - len(theirs)} more seeds crash unattacked, and for "
        f"{len(theirs) - len(attacks)} no attack was found; "
        f"check takes {total(ours.values(), 'seconds'):.0f} s and verify {verifying:.0f} s",
    )


def against_reference_radii(bench, seeds=tuple(REFERENCE_RADII)):
    checked = bench.check(preamble_of(KINEMATICS[0]), f"(horizon 5) {listed(seeds)} (search-up-to 0.1)")
    result, starts = checked.result, checked.starts
    verify = [
        "-m",
        "reinproof",
        "verify",
        result.certificate,
        "--trust",
        bench.keys.public,
        "--spec",
        result.spec,
    ]
    subprocess.run(
        [sys.executable, *verify], env=os.environ | ANOTHER_MACHINE, check=True, capture_output=True
    )
    if any(start.radius >= REFERENCE_RADII[start.seed][1] for start in starts):
        raise RuntimeError("a certified radius reaches that of a real attack")
    return Row(
        f"certified radius, {KINEMATICS[0]}, seeds {', '.join(map(str, seeds))}",
        "plain CROWN on differences",
        ", ".join(str(REFERENCE_RADII[seed][0]) for seed in seeds),
        ", ".join(str(start.radius) for start in starts),
        min(start.radius / REFERENCE_RADII[start.seed][0] for start in starts),
        "verified also with AVX-512 off and SDL's dummy driver",
    )


def cartpole_bracket(bench, seeds):
    preamble = preamble_of("zoo_dqn_cartpole", CARTPOLE)
    ours = [bench.check(preamble, f"(horizon 10) (seeds {seed}) (search-up-to 1)") for seed in seeds]
    for checked in ours:
        bench.verify(checked)
    shares = [it.result.radius / it.result.attack_radius for it in ours if it.result.attack_radius]
    return Row(
        f"certified radius over the attack's, zoo_dqn_cartpole, horizon 10, least of {len(shares)} seeds",
        "our attack",
        "1",
        f"{min(shares):.3f}",
        min(shares),
        f"the median is {statistics.median(shares):.3f}, and {sum(s >= 0.98 for s in shares)} reach 0.98",
    )


def run(count=SEEDS):
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    with Bench() as bench:
        for policy in KINEMATICS:
            yield against_the_paper(bench, policy, seeds)
        yield against_reference_radii(bench)
        yield cartpole_bracket(bench, seeds)


if __name__ == "__main__":
    print(*run(*map(int, sys.argv[1:])), sep="\n")
