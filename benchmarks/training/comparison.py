"""Each scenario by each method. Every result is kept in a file, so a run can be stopped, resumed or split."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.training.radii import certified_radii
from benchmarks.training.road_test import road_test
from reinproof.output.files import write_file
from reinproof.workers import Workers
from reinproof_train import train
from testkit.folders import EXAMPLES

DRIVING_SEEDS = range(1000, 2000)
RADIUS_SEEDS = range(1000, 1020)
HORIZONS = (5, 10, 15)
ROBUST_VARIANTS = ("at", "radial", "psrl-at", "psrl-hybrid")
TRAINING_RADII = (1, 2, 3)
CONSTANTS = ("always-left", "always-idle", "always-right", "always-faster", "always-slower")
METHODS = (*CONSTANTS, "psrl", *ROBUST_VARIANTS)


@dataclass(frozen=True)
class Scenario:
    """A round is 1,000 updates, and `episodes` that take about as many steps. The rounds are the paper's."""

    episodes: int
    dqn_rounds: int
    perception_rounds: int
    discount: float
    crash_penalty: float


SCENARIOS = {
    "highway": Scenario(episodes=40, dqn_rounds=50, perception_rounds=13, discount=0.8, crash_penalty=20),
    "twoway": Scenario(episodes=75, dqn_rounds=40, perception_rounds=20, discount=0.85, crash_penalty=10),
    "exit": Scenario(episodes=60, dqn_rounds=50, perception_rounds=17, discount=0.9, crash_penalty=2),
}

_PSRL = """spec = {spec}

[network]
convolutions = [[16, 4, 4], [16, 2, 2]]

[[phase]]
method = "state-dqn"
rounds = {scenario.dqn_rounds}
episodes = {scenario.episodes}
batch = 128
weight-decay = 0.1
discount = {scenario.discount}
termination-penalty = {scenario.crash_penalty}

[[phase]]
method = "perception"
rounds = {scenario.perception_rounds}
episodes = {scenario.episodes}
learning-rate = 0.002
"""
_VARIANT = """
[[phase]]
method = "{method}"
rounds = 40
episodes = {scenario.episodes}
batch = 32
weight-decay = 0.1
radius = {radius}
"""


@dataclass(frozen=True)
class Entry:
    """One policy of the comparison. Only a robust variant has a training radius."""

    root: Path
    scenario: str
    method: str
    radius: int | None = None

    @property
    def folder(self) -> Path:
        return self.root / self.scenario / (f"{self.method}-{self.radius}" if self.radius else self.method)

    @property
    def example(self) -> Path:
        return EXAMPLES / f"{self.scenario}-images.rlspec"

    @property
    def spec(self) -> Path:
        return self.example if self.method in CONSTANTS else self.folder / self.example.name

    def train(self, workers: int, device: str) -> None:
        if self.spec.exists():
            return
        text = _PSRL + _VARIANT * (self.method in ROBUST_VARIANTS)
        config = self.folder / "config.toml"
        self.folder.mkdir(parents=True, exist_ok=True)
        spec, scenario = json.dumps(str(self.example)), SCENARIOS[self.scenario]
        config.write_text(text.format(spec=spec, scenario=scenario, method=self.method, radius=self.radius))
        train(config, out=self.folder, checkpoints=self.root / "checkpoints", workers=workers, device=device)

    def drive(self, workers: int) -> None:
        constant = CONSTANTS.index(self.method) if self.method in CONSTANTS else None
        if self.result("driving") is None:
            with Workers(workers) as pool:
                self._keep("driving", road_test(self.spec, DRIVING_SEEDS, pool, constant))

    def certify(self, horizon: int) -> None:
        if self.method not in CONSTANTS and self.result(f"horizon-{horizon}") is None:
            with Workers(1) as pool:
                self._keep(f"horizon-{horizon}", certified_radii(self.spec, RADIUS_SEEDS, horizon, pool))

    def result(self, name: str):
        path = self.folder / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def _keep(self, name: str, result: object) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_file(self.folder / f"{name}.json", json.dumps(result).encode())


def entries(root: Path, scenario: str, methods=METHODS, radii=TRAINING_RADII) -> Iterator[Entry]:
    for method in methods:
        for radius in radii if method in ROBUST_VARIANTS else [None]:
            yield Entry(root, scenario, method, radius)
