"""What `reinproof train` does for other people's highway policies, with its defaults (docs/hardening.md).

`python -m benchmarks.hardening N` uses only N seeds, and 100 N episodes.
"""

import resource
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import reinproof
from benchmarks.table import Row
from reinproof.backend import Run
from reinproof.search import SearchSettings
from reinproof.simulators import fast_adapter_for
from reinproof.tasc.certification import certify_safety
from reinproof.workers import Workers
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.problem import load_problem
from reinproof_spec.simulators.batch import open_batch
from reinproof_verify.safety.evidence import read_starts
from testkit.folders import REAL_DATA

POLICIES = ("cogs188_dqn_highway", "cogs188_ppo_highway")
FIRST_SEED = 5000  # hardening was tuned on seeds below 1000, and trains on those from 2^30
EFFORT = SearchSettings(default_top_level=1)  # a quarter of the default, and independent of the clock
SPEC = """(spec-version <1.0>)
(declare-environment "highway-fast-v0" (declare-state crashed Bool [] "crashed"))
(declare-policy (network q "{model}") (action argmax))
(declare-unsafe crashed)
(declare-perturbation observation linf per-step)
(certify-safety (horizon 10) (seeds {seeds}) (search-up-to 0.05))
"""


def write_spec(folder, policy, seeds):
    listed = " ".join(map(str, range(FIRST_SEED, FIRST_SEED + seeds)))
    path = Path(folder, f"{policy}.rlspec")
    path.write_text(SPEC.format(model=REAL_DATA / "policies" / f"{policy}.onnx", seeds=listed))
    return path


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def harden(spec):
    """The new spec, and the CPU minutes that it took."""
    began = cpu_seconds()
    trained = reinproof.train(spec, out=spec.with_suffix(""), workers=1)
    return trained.spec, (cpu_seconds() - began) / 60


def radii(path):
    """Each seed's certified radius and its attack's."""
    spec = read_spec(path)
    with Workers(1) as workers:
        starts = read_starts(spec, certify_safety(load_problem(spec), Run(workers), EFFORT).evidence)
    return [(it.radius or 0, np.inf if it.attack_radius is None else it.attack_radius) for it in starts]


def drive(path, episodes):
    """Each episode's return, mean speed and whether it crashed, with no attack."""
    with Workers(1) as workers:
        return workers.submit(_drive, path, episodes).result()


def _drive(path, episodes):
    with_speed = '"crashed") (declare-state speed Real [] "info.speed")'
    spec = parse_spec(path.read_text().replace('"crashed")', with_speed), path)
    model, simulator = load_problem(spec).models["q"], open_batch(spec.environment, fast_adapter_for)
    returns, speeds, steps, crashes = np.zeros((4, episodes))
    live, observations = np.arange(episodes), simulator.reset(FIRST_SEED + np.arange(episodes)).observation
    while len(live):
        latest = simulator.step(model.run(observations).argmax(1))
        returns[live] += latest.reward
        speeds[live] += latest.state["speed"]
        steps[live] += 1
        crashes[live] = latest.state["crashed"]
        going = ~(latest.terminated | latest.truncated)
        live, observations = live[going], latest.observation[going]
        simulator.keep(going)
    return returns, speeds / steps, crashes


def standard_error(values):
    return values.std(ddof=1) / len(values) ** 0.5


def rows(policy, minutes, found, driven):
    """`found` and `driven` are pairs: before and after."""
    (old, _), (new, _) = medians = [
        [statistics.median(it) for it in zip(*side, strict=True)] for side in found
    ]
    by_seed = (" ".join(f"{proved:.3g}/{attack:.3g}" for proved, attack in side) for side in found)
    yield Row(
        f"median certified radius (the attack's), {policy}, horizon 10, {len(found[0])} seeds",
        "before hardening",
        *(f"{proved:.3g} ({attack:.3g})" for proved, attack in medians),
        new / old if old else None,
        f"{minutes:.1f} CPU minutes. By seed, before: " + "; after: ".join(by_seed),
    )
    (old, *_), (new, *_) = driven
    yield Row(
        f"return, speed and crashes, {policy}, {len(old):,} episodes",
        "before hardening",
        *(
            f"{returns.mean():.2f} ± {standard_error(returns):.2f}, "
            f"{speeds.mean():.1f} m/s, {crashes.mean():.1%}"
            for returns, speeds, crashes in driven
        ),
        new.mean() / old.mean(),
        f"the change is {(new - old).mean():+.2f} ± {standard_error(new - old):.2f}",
    )


def run(seeds=20):
    with tempfile.TemporaryDirectory() as folder:
        for policy in POLICIES:
            old = write_spec(folder, policy, seeds)
            new, minutes = harden(old)
            found = [radii(spec) for spec in (old, new)]
            yield from rows(policy, minutes, found, [drive(spec, 100 * seeds) for spec in (old, new)])


if __name__ == "__main__":
    print(*run(*map(int, sys.argv[1:])), sep="\n")
