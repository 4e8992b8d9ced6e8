"""What the groups share: specs, timed checks and audits, and the paper's results."""

import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import torch

import reinproof
from benchmarks.peers.highway_tree import HighwayTree
from benchmarks.peers.paper_tasc import Certified, driver_actions, paper_tasc, perceptron_actions
from reinproof.workers.processes import usable_cores
from reinproof_spec.controller import Controller
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import load_problem
from reinproof_spec.simulators import open_simulator
from reinproof_train.config import read_config
from reinproof_train.driving.driver import Driver
from reinproof_verify.certificate import read_certificate
from reinproof_verify.safety.evidence import EXCLUDED, StartEvidence, read_starts
from testkit.folders import EXAMPLES, REAL_DATA

FIRST_SEED = 100
SECONDS_A_SEED = 60
KINEMATICS, IMAGES = ("cogs188_dqn_highway", "cogs188_ppo_highway"), "highway-images"
PEER = "the paper's TASC on auto_LiRPA"
HIGHWAY = """(declare-environment "highway-fast-v0" (declare-state crashed Bool [] "crashed"))
(declare-unsafe crashed)"""
CARTPOLE = """(declare-environment "CartPole-v1" (declare-state S Real [4] "state"))
(declare-unsafe (or (> (abs S[0]) 2.4) (> (abs S[2]) 0.2094)))"""


def model_of(policy):
    return (EXAMPLES / "models" if policy == IMAGES else REAL_DATA / "policies") / f"{policy}.onnx"


def preamble_of(policy, world=HIGHWAY):
    """A spec without its query."""
    if policy == IMAGES:
        text = (EXAMPLES / f"{policy}.rlspec").read_text(encoding="utf-8")
        return re.sub(
            r'"models/.*"', lambda _: f'"{model_of(policy)}"', text[: text.index("(certify-safety")]
        )
    return f"""(spec-version <1.0>) {world} (declare-perturbation observation linf per-step)
    (declare-policy (network q "{model_of(policy)}") (action argmax))"""


def listed(seeds):
    return f"(seeds {' '.join(map(str, seeds))})"


def total(items, name):
    return sum(getattr(item, name) for item in items)


@dataclass
class Checked:
    result: reinproof.Result
    seconds: float
    starts: list[StartEvidence]

    @property
    def edges(self):
        """The simulator steps that an auditor replays."""
        return sum(int((start.tree.edges != EXCLUDED).sum()) for start in self.starts if start.tree)


class Bench(ExitStack):
    """One `Checker` and one `Auditor`, as a command that is given many files has."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.keys, self._count = reinproof.keygen(self.folder / "key"), 0
        self._checker = self.enter_context(reinproof.Checker(key=self.keys.private))
        self._auditor = self.enter_context(reinproof.Auditor(trust=[self.keys.public]))

    def check(self, preamble, query, timeout=None) -> Checked:
        """The time runs from reading the spec to writing the signed certificate."""
        self._count += 1
        spec, self._checker.timeout = self.folder / f"{self._count}.rlspec", timeout
        spec.write_text(f"{preamble} (certify-safety {query})", encoding="utf-8")
        began = time.perf_counter()
        result = self._checker.check(spec)
        seconds = time.perf_counter() - began
        if result.error:
            raise result.error
        return Checked(
            result, seconds, read_starts(read_spec(spec), read_certificate(result.certificate).evidence)
        )

    def verify(self, checked) -> float:
        """The seconds that it takes."""
        self._auditor.spec = checked.result.spec
        audit = self._auditor.verify(checked.result.certificate)
        if not audit.valid:
            raise RuntimeError(f"{checked.result.summary}: {audit.error or audit.message}")
        return audit.seconds


def paper(policy, seeds) -> dict[int, Certified]:
    """The paper's result for each seed that is safe with no attack. Each is timed on a core of its own."""
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as cores:
        found = zip(seeds, cores.map(partial(_paper_on_one_core, policy), seeds), strict=True)
        return {seed: certified for seed, certified in found if certified.radius is not None}


def horizon_of(policy):
    return 10 if policy == IMAGES else 5


def _paper_on_one_core(policy, seed):
    environment, controller, action_set = _paper_for(policy)
    grid = 1.0 if policy == IMAGES else 0.001
    return paper_tasc(
        HighwayTree(environment, seed), controller, action_set, horizon_of(policy), grid, SECONDS_A_SEED
    )


@cache
def _paper_for(policy):
    torch.set_num_threads(1)
    text = f"{preamble_of(policy)} (certify-safety (horizon 1) (seeds 0) (radius 0))"
    spec = parse_spec(text, Path("paper.rlspec"))
    simulator = open_simulator(spec.environment)
    shape, models = simulator.observation_space.shape, load_problem(spec).models
    controller = Controller(fit_policy(spec.policy, models, shape, simulator.action_space))
    if policy != IMAGES:
        return spec.environment, controller, perceptron_actions(model_of(policy))
    driver = Driver(shape, controller.frames, read_config(EXAMPLES / "configs" / f"{policy}.toml").network)
    return spec.environment, controller, driver_actions(driver, model_of(policy), controller, "CROWN-IBP")
