"""Safety search against the paper's algorithm: tightness, speed, the cost of verifying, and memory.

At full size it takes about ten minutes. `python -m benchmarks.tasc N` uses only N seeds.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import reinproof
from benchmarks.memory import peak_bytes
from benchmarks.peers.paper_tasc import Certified, driver_actions, paper_tasc, perceptron_actions
from benchmarks.table import Row
from reinproof.backend import Run
from reinproof.search.explorer import AsyncExplorer
from reinproof.tasc.certification import certify_safety as certify
from reinproof.workers import Workers
from reinproof_spec.controller import Controller
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import load_problem
from reinproof_train.config import read_config
from reinproof_train.driving.driver import Driver
from reinproof_verify.certificate import read_certificate
from reinproof_verify.safety.evidence import read_starts
from testkit.folders import EXAMPLES, REAL_DATA

# The search was tuned on seeds 0 to 3.
SEEDS = range(100, 110)
SECONDS_A_SEED = 60
# For cogs188_dqn_highway at horizon 5, as measured by other code: what plain CROWN on differences proves, and
# the radius of an attack that crashes the car.
REFERENCE_RADII = {0: (0.011, 0.0195), 1: (0.009, 0.0173), 2: (0.007, 0.0120), 3: (0.006, 0.0128)}
ANOTHER_MACHINE = {"NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR", "SDL_VIDEODRIVER": "dummy"}
PEER = "the paper's TASC on auto_LiRPA"
HIGHWAY = """(declare-environment "highway-fast-v0" (declare-state crashed Bool [] "crashed"))
(declare-unsafe crashed)"""
CARTPOLE = """(declare-environment "CartPole-v1" (declare-state S Real [4] "state"))
(declare-unsafe (or (> (abs S[0]) 2.4) (> (abs S[2]) 0.2094)))"""


def real_policy(world, name):
    """A spec without its query."""
    return f"""(spec-version <1.0>) {world} (declare-perturbation observation linf per-step)
    (declare-policy (network q "{REAL_DATA / "policies" / name}.onnx") (action argmax))"""


@dataclass
class Checked:
    result: reinproof.Result
    seconds: float
    own_seconds: float  # of CPU, outside the simulator's processes
    steps: int
    verify_seconds: float


class Bench:
    def __init__(self, folder):
        self.folder, self.keys = Path(folder), reinproof.keygen(Path(folder) / "key")

    def check(self, preamble, query, timeout=None):
        """Check a spec, and verify the certificate."""
        spec, steps = self.folder / "safety.rlspec", {}
        spec.write_text(f"{preamble} (certify-safety {query})", encoding="utf-8")
        began, own = time.perf_counter(), time.process_time()
        result = reinproof.check(
            spec,
            key=self.keys.private,
            timeout=timeout,
            progress=lambda what, done, _: steps.update({what.rpartition("; ")[2]: done}),
        )
        checked, own = time.perf_counter(), time.process_time() - own
        audit = reinproof.verify(result.certificate, [self.keys.public], spec=spec)
        if not audit.valid:
            raise RuntimeError(f"{query}: {audit.message}")
        return Checked(
            result, checked - began, own, steps.get("simulator steps", 0), time.perf_counter() - checked
        )

    def paper(self, preamble, actions_for, seeds, horizon, grid) -> dict[int, Certified]:
        """The paper's result for each seed that is safe with no attack."""
        text = f"{preamble} (certify-safety (horizon {horizon}) (seeds 0) (radius 0))"
        spec = parse_spec(text, self.folder / "paper.rlspec")
        with Workers(1) as workers:
            explorer = AsyncExplorer(spec.environment, spec.query, workers)
            shape, actions = explorer.facts.observation_space.shape, explorer.facts.action_space
            controller = Controller(fit_policy(spec.policy, load_problem(spec).models, shape, actions))
            action_set = actions_for(controller, shape)
            found = {
                seed: paper_tasc(explorer, controller, action_set, seed, horizon, grid, SECONDS_A_SEED)
                for seed in seeds
            }
        return {seed: certified for seed, certified in found.items() if certified.radius is not None}

    def speed(self, name, preamble, paper, horizon, peer=PEER):
        """Prove the paper's radius for each seed. Neither side pays for starting its processes."""
        self.check(preamble, "(horizon 1) (seeds 0) (radius 0)")
        paper = {seed: theirs for seed, theirs in paper.items() if theirs.radius}
        ours = [
            self.check(preamble, f"(horizon {horizon}) (seeds {seed}) (radius {theirs.radius})")
            for seed, theirs in paper.items()
        ]
        if not ours or any(checked.result.verdict != "certified" for checked in ours):
            raise RuntimeError(f"{name}: there is no radius that both sides certify")
        their_seconds, their_steps = total(paper.values(), "seconds"), total(paper.values(), "steps")
        simulating = total(ours, "steps") * total(paper.values(), "simulator_seconds") / their_steps
        return Row(
            f"the paper's largest radius, {name}, horizon {horizon}, {len(ours)} seeds",
            peer,
            f"{their_seconds:.1f} s, {their_steps} steps",
            f"{total(ours, 'seconds'):.1f} s, {total(ours, 'steps')} steps",
            their_seconds / total(ours, "seconds"),
            f"the simulator is {simulating / (simulating + total(ours, 'own_seconds')):.0%} of our CPU time; "
            f"verify takes {total(ours, 'verify_seconds'):.1f} s",
        )


def total(items, name):
    return sum(getattr(item, name) for item in items)


def kinematics(bench, policy, seeds):
    preamble, model = real_policy(HIGHWAY, policy), REAL_DATA / "policies" / f"{policy}.onnx"
    paper = bench.paper(preamble, lambda *_: perceptron_actions(model), seeds, 5, 0.001)
    yield bench.speed(policy, preamble, paper, 5)
    ours = {
        seed: bench.check(preamble, f"(horizon 5) (seeds {seed}) (search-up-to 1)", SECONDS_A_SEED)
        for seed in paper
    }
    attacks = {
        seed: checked.result.attack_radius for seed, checked in ours.items() if checked.result.attack_radius
    }
    theirs = statistics.median(paper[seed].radius / attack for seed, attack in attacks.items())
    shares = [ours[seed].result.radius / attack for seed, attack in attacks.items()]
    yield Row(
        f"certified radius over the attack's, {policy}, median of {len(attacks)} seeds, "
        f"{SECONDS_A_SEED} s each",
        PEER,
        f"{theirs:.2f}",
        f"{statistics.median(shares):.2f}",
        statistics.median(shares) / theirs,
        f"our least is {min(shares):.2f}; {len(seeds) - len(paper)} more seeds crash unattacked, "
        f"and for {len(paper) - len(attacks)} no attack was found",
    )
    checking, verifying = total(ours.values(), "seconds"), total(ours.values(), "verify_seconds")
    yield Row(
        f"verify those certificates, {policy}",
        "our own check",
        f"{checking:.1f} s",
        f"{verifying:.1f} s",
        checking / verifying,
        "both replay the tree's simulator steps",
    )


def against_reference_radii(bench, seeds=tuple(REFERENCE_RADII)):
    query = f"(horizon 5) (seeds {' '.join(map(str, seeds))}) (search-up-to 0.1)"
    certificate = bench.check(real_policy(HIGHWAY, "cogs188_dqn_highway"), query).result.certificate
    spec = bench.folder / "safety.rlspec"
    verify = ["-m", "reinproof", "verify", certificate, "--trust", bench.keys.public, "--spec", spec]
    subprocess.run(
        [sys.executable, *verify], env=os.environ | ANOTHER_MACHINE, check=True, capture_output=True
    )
    starts = read_starts(read_spec(spec), read_certificate(certificate).evidence)
    if any(start.radius >= REFERENCE_RADII[start.seed][1] for start in starts):
        raise RuntimeError("a certified radius reaches that of a real attack")
    return Row(
        f"certified radius, cogs188_dqn_highway, seeds {', '.join(map(str, seeds))}",
        "plain CROWN on differences",
        ", ".join(str(REFERENCE_RADII[seed][0]) for seed in seeds),
        ", ".join(str(start.radius) for start in starts),
        min(start.radius / REFERENCE_RADII[start.seed][0] for start in starts),
        "verified also with AVX-512 off and SDL's dummy driver",
    )


def images(bench, seeds, example="highway-images", folder=EXAMPLES):
    text = (folder / f"{example}.rlspec").read_text(encoding="utf-8")
    model = folder / "models" / f"{example}.onnx"
    preamble = re.sub(r'"models/.*"', lambda _: f'"{model}"', text[: text.index("(certify-safety")])
    architecture = read_config(folder / "configs" / f"{example}.toml").network

    def actions_for(controller, shape):
        return driver_actions(Driver(shape, controller.frames, architecture), model, controller, "CROWN-IBP")

    paper = bench.paper(preamble, actions_for, seeds, 10, 1.0)
    return bench.speed(example, preamble, paper, 10, f"{PEER}, with CROWN-IBP for perception")


def cartpole_bracket(bench, seeds):
    preamble = real_policy(CARTPOLE, "zoo_dqn_cartpole")
    results = [
        bench.check(preamble, f"(horizon 10) (seeds {seed}) (search-up-to 1)").result for seed in seeds
    ]
    shares = [result.radius / result.attack_radius for result in results if result.attack_radius]
    return Row(
        f"certified radius over the attack's, zoo_dqn_cartpole, horizon 10, least of {len(shares)} seeds",
        "our attack",
        "1",
        f"{min(shares):.3f}",
        min(shares),
        f"the median is {statistics.median(shares):.3f}, and {sum(s >= 0.98 for s in shares)} reach 0.98",
    )


def grow_tree(horizon):
    """Runs in a process of its own, so that the peak is the search's."""
    world = CARTPOLE.replace("0.2094", "1")
    text = (
        f"{real_policy(world, 'zoo_ppo_cartpole')} (certify-safety (horizon {horizon}) (seeds 0) (radius 1))"
    )
    with Workers(1) as workers:
        evidence = certify(load_problem(parse_spec(text, Path("tree.rlspec"))), Run(workers)).evidence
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


def run(seeds=SEEDS) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(folder)
        return [
            *kinematics(bench, "cogs188_dqn_highway", seeds),
            *kinematics(bench, "cogs188_ppo_highway", seeds),
            against_reference_radii(bench),
            images(bench, seeds[:3]),
            cartpole_bracket(bench, seeds),
            memory(),
        ]


if __name__ == "__main__":
    print(*run(SEEDS[: int(sys.argv[1])] if sys.argv[1:] else SEEDS), sep="\n")
