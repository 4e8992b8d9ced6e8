"""Each scenario by each method. Every result is kept in a file, so a run can be stopped, resumed or split."""

import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

from benchmarks.training.radii import certified_radii
from benchmarks.training.road_test import road_test
from reinproof.output.files import write_file
from reinproof.workers import Workers
from reinproof_train import train
from testkit.folders import EXAMPLES

DRIVING_SEEDS = range(1000, 1100)
RADIUS_SEEDS = range(1000, 1010)
ROBUST_VARIANTS = ("at", "radial", "psrl-at", "psrl-hybrid")
CONSTANTS = ("always-left", "always-idle", "always-right", "always-faster", "always-slower")
METHODS = (*CONSTANTS, "psrl", *ROBUST_VARIANTS, "example")


@dataclass(frozen=True)
class Scenario:
    episodes: int  # in each round of DDQN
    discount: float
    crash_penalty: float
    radius: float  # that the robust variants train for
    horizons: tuple[int, ...]


SCENARIOS = {
    "highway": Scenario(episodes=48, discount=0.7, crash_penalty=40, radius=8, horizons=(5, 10, 15)),
    "twoway": Scenario(episodes=96, discount=0.85, crash_penalty=10, radius=4, horizons=(5,)),
    "exit": Scenario(episodes=64, discount=0.9, crash_penalty=1, radius=4, horizons=(5,)),
}

_PSRL = """spec = {spec}

[[phase]]
method = "state-dqn"
rounds = 24
episodes = {scenario.episodes}
updates = 1000
batch = 128
discount = {scenario.discount}
termination-penalty = {scenario.crash_penalty}

[[phase]]
method = "perception"
updates = 6000
learning-rate = 0.002
"""
_VARIANT = """
[[phase]]
method = "{method}"
rounds = 4
updates = 1500
radius = {scenario.radius}
"""


@dataclass(frozen=True)
class Entry:
    """One row of the comparison."""

    root: Path
    scenario: str
    method: str

    @property
    def folder(self) -> Path:
        return self.root / self.scenario / self.method

    @property
    def example(self) -> Path:
        return EXAMPLES / f"{self.scenario}-images.rlspec"

    @property
    def is_trained_here(self) -> bool:
        return self.method in ("psrl", *ROBUST_VARIANTS)

    @property
    def spec(self) -> Path:
        return self.folder / self.example.name if self.is_trained_here else self.example

    def train(self, workers: int, device: str) -> None:
        if not self.is_trained_here or self.spec.exists():
            return
        text = _PSRL + _VARIANT * (self.method != "psrl")
        config = self.folder / "config.toml"
        self.folder.mkdir(parents=True, exist_ok=True)
        spec = json.dumps(str(self.example))
        config.write_text(text.format(spec=spec, scenario=SCENARIOS[self.scenario], method=self.method))
        train(config, out=self.folder, checkpoints=self.root / "checkpoints", workers=workers, device=device)

    def drive(self, workers: int) -> None:
        constant = CONSTANTS.index(self.method) if self.method in CONSTANTS else None
        if self.result("driving") is None:
            with Workers(workers) as pool:
                self._keep("driving", road_test(self.spec, DRIVING_SEEDS, pool, constant))

    def certify(self, horizon: int, seconds: float, workers: int) -> None:
        if self.method in CONSTANTS:
            return
        found = self.result(f"horizon-{horizon}") or []
        for seed in certified_radii(self.spec, RADIUS_SEEDS[len(found) :], horizon, seconds, workers):
            found.append(seed)
            self._keep(f"horizon-{horizon}", found)

    def result(self, name: str):
        path = self.folder / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def _keep(self, name: str, result: object) -> None:
        write_file(self.folder / f"{name}.json", json.dumps(result).encode())


def table(root: Path, scenario: str) -> str:
    """The measured rows, with only the constant policy of the highest return."""
    horizons = SCENARIOS[scenario].horizons
    entries = [entry for method in METHODS if (entry := Entry(root, scenario, method)).result("driving")]
    constants = sorted(
        (e for e in entries if e.method in CONSTANTS), key=lambda e: e.result("driving")["return"]
    )
    heads = [
        "method",
        "return",
        "speed, m/s",
        "crashes",
        *["exits"] * (scenario == "exit"),
        "perception error",
    ]
    rows = [[*heads, *(f"radius, horizon {horizon}" for horizon in horizons)]]
    rows.append(["-"] * len(rows[0]))
    for entry in (entry for entry in entries if entry not in constants[:-1]):
        driving = entry.result("driving")
        cells = [
            entry.method,
            f"{driving['return']:.1f}",
            f"{driving['speed']:.1f}",
            f"{driving['crashes']:.0%}",
        ]
        cells += [f"{driving['exits']:.0%}"] * (scenario == "exit")
        cells.append(f"{driving['perception error']:.2g}" if "perception error" in driving else "")
        rows.append(cells + [_median(entry.result(f"horizon-{horizon}")) for horizon in horizons])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _median(found: list[dict] | None) -> str:
    """The median certified radius, counting no proof as 0, and the attack's if most seeds have one."""
    if not found or len(found) < len(RADIUS_SEEDS):
        return ""
    radius = statistics.median(seed["radius"] or 0 for seed in found)
    attack = statistics.median(math.inf if seed["attack"] is None else seed["attack"] for seed in found)
    return f"{radius:.3g}" + (f" ({attack:.3g})" if math.isfinite(attack) else "")
