"""The time to certify the radius that the paper's algorithm reaches for each seed. About 20 minutes."""

import sys
from collections import defaultdict

from benchmarks.table import Row
from benchmarks.tasc.bench import (
    FIRST_SEED,
    IMAGES,
    KINEMATICS,
    PEER,
    Bench,
    horizon_of,
    listed,
    paper,
    preamble_of,
    total,
)
from reinproof_verify.wording import counted

SEEDS, IMAGE_SEEDS = 100, 20


def speed(bench, policy, theirs):
    """One `check` for the seeds of each radius. Neither side pays for starting, or for loading its model."""
    preamble, horizon, groups = preamble_of(policy), horizon_of(policy), defaultdict(list)
    theirs = {seed: certified for seed, certified in theirs.items() if certified.radius}
    for seed, certified in theirs.items():
        groups[certified.radius].append(seed)
    first = bench.check(preamble, f"(horizon {horizon}) (seeds 0) (radius {min(groups)})")
    ours = [
        bench.check(preamble, f"(horizon {horizon}) {listed(seeds)} (radius {radius})")
        for radius, seeds in groups.items()
    ]
    if any(checked.result.verdict != "certified" for checked in ours):
        raise RuntimeError(f"{policy}: we do not certify a radius that the paper does")
    their_seconds, our_seconds = total(theirs.values(), "seconds"), total(ours, "seconds")
    return Row(
        f"the paper's largest radius, {policy}, horizon {horizon}, {len(theirs)} seeds",
        PEER + ", with CROWN-IBP for perception" * (policy == IMAGES),
        f"{their_seconds:.1f} s, {total(theirs.values(), 'steps'):,} steps",
        f"{our_seconds:.2f} s, {total(ours, 'edges'):,} steps",
        their_seconds / our_seconds,
        f"{counted(len(ours), 'check')}, after a first that takes {first.seconds:.1f} s; "
        f"verify takes {sum(map(bench.verify, ours)):.0f} s",
    )


def run(seeds=SEEDS):
    for policy in (*KINEMATICS, IMAGES):
        count = min(seeds, IMAGE_SEEDS) if policy == IMAGES else seeds
        theirs = paper(policy, range(FIRST_SEED, FIRST_SEED + count))
        with Bench() as bench:
            yield speed(bench, policy, theirs)


if __name__ == "__main__":
    print(*run(*map(int, sys.argv[1:])), sep="\n")
