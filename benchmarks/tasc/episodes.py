"""Whole highway episodes from sampled starts, and a large tree's memory. Verifying takes over ten minutes."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.memory import peak_bytes
from benchmarks.table import Row
from benchmarks.tasc.bench import CARTPOLE, KINEMATICS, Bench, preamble_of
from reinproof.backend import Run
from reinproof.tasc.certification import certify_safety
from reinproof.workers import Workers
from reinproof_spec.language import parse_spec
from reinproof_spec.problem import load_problem

STARTS, RADIUS = 300, 0.001


def whole_episodes(policy, starts):
    """The time includes starting the workers and loading the model."""
    query = f"(horizon 30) (sample-starts {starts}) (confidence 0.99) (at-least 0.1) (radius {RADIUS})"
    with Bench() as bench:
        checked = bench.check(preamble_of(policy), query)
        verifying = bench.verify(checked)
    proved = sum(start.is_proved(RADIUS) for start in checked.starts)
    broken = sum(start.is_broken(RADIUS) for start in checked.starts)
    return Row(
        f"{starts} sampled starts, all 30 steps, radius {RADIUS}, {policy}",
        "",
        "",
        f"{checked.seconds:.0f} s",
        None,
        f"{proved} are proved and {broken} crash, so at least {checked.result.bound:.3f} of all starts are "
        f"safe, at confidence 0.99; verify takes {verifying:.0f} s for {checked.edges:,} steps",
    )


def grow_tree(horizon):
    """Runs in a process of its own, so that the peak is the search's."""
    preamble = preamble_of("zoo_ppo_cartpole", CARTPOLE.replace("0.2094", "1"))
    query = f"(certify-safety (horizon {horizon}) (seeds 0) (radius 1) (allow-termination))"
    spec = parse_spec(f"{preamble} {query}", Path("t.rlspec"))
    with Workers(1) as workers:
        evidence = certify_safety(load_problem(spec), Run(workers)).evidence
        megabytes = (peak_bytes() + workers.submit(peak_bytes).result()) / 2**20
    return int(evidence["tree.nodes"].sum()), megabytes, sum(column.nbytes for column in evidence.values())


def memory(horizon=18):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        nodes, megabytes, size = process.submit(grow_tree, horizon).result()
    return Row(
        f"peak memory, a CartPole tree of {nodes:,} inner nodes",
        "",
        "",
        f"{megabytes:.0f} MB",
        None,
        f"the search and one worker together; the evidence is {size / 1e6:.2f} MB",
    )


def run(starts=STARTS):
    for policy in KINEMATICS:
        yield whole_episodes(policy, starts)
    yield memory()


if __name__ == "__main__":
    print(*run(*map(int, sys.argv[1:])), sep="\n")
