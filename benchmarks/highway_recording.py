"""highway-env's side of the million-step comparison, kept on disk: `python -m benchmarks.highway_recording`.

It takes about 50 minutes of one core, and goes on from where it was stopped.
"""

import hashlib
import importlib.metadata
import json
import os
import sys
from pathlib import Path

from reinproof.workers import Workers
from testkit.highway_scenarios import Scenario, library_digests

# For each road and traffic, the steps with each view. The library's cost grows with the square of the
# vehicles, so most steps have few.
_DENSE = {"kinematics": 12_000, "ttc": 4_000, "image": 4_000}
_SPARSE = {"default": 15_000, "kinematics": 80_000, "ttc": 95_000, "image": 40_000}
MIX = {
    ("highway-v0", "default"): {"default": 2_500},
    ("highway-fast-v0", "default"): {"default": 20_000, "image": 2_000},
    ("two-way-v0", "default"): {"default": 20_000, "image": 2_000},
    ("exit-v0", "default"): {"default": 20_000, "image": 2_000},
    ("highway-v0", "dense"): _DENSE,
    ("highway-fast-v0", "dense"): _DENSE,
    ("two-way-v0", "dense"): _DENSE,
    ("exit-v0", "dense"): _DENSE,
    ("highway-v0", "sparse"): _SPARSE,
    ("highway-fast-v0", "sparse"): _SPARSE,
    ("two-way-v0", "sparse"): {"default": 30_000, "kinematics": 50_000, "ttc": 50_000, "image": 32_000},
    ("exit-v0", "sparse"): _SPARSE,
}
_STEPS_A_SCENARIO = {"default": 250, "dense": 200, "sparse": 500}


def scenarios(scale: float = 1) -> list[Scenario]:
    """In an order in which every beginning has the whole mix."""
    placed = [
        (number / count, Scenario(road, traffic, view, number))
        for (road, traffic), views in MIX.items()
        for view, steps in views.items()
        for count in [steps // _STEPS_A_SCENARIO[traffic]]
        for number in range(count)
    ]
    return [scenario for place, scenario in sorted(placed, key=lambda pair: pair[0]) if place < scale]


def path_of(scenario: Scenario) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    versions = "-".join(f"{name}-{importlib.metadata.version(name)}" for name in ("highway-env", "numpy"))
    options = [(option.key, option.value) for option in scenario.environment.options]
    key = hashlib.sha256(repr((scenario, options, _STEPS_A_SCENARIO[scenario.traffic])).encode())
    return cache / "reinproof-benchmarks" / versions / f"{key.hexdigest()[:24]}.json"


def recorded(scenario: Scenario) -> list[list[int]]:
    """The library's digests, which are made first if they are not on disk. Call it in a worker."""
    path = path_of(scenario)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(library_digests(scenario, _STEPS_A_SCENARIO[scenario.traffic])))
        partial.replace(path)
    return json.loads(path.read_text())


def main(scale: float = 1) -> None:
    from benchmarks.highway_recording import recorded  # by a name that a worker can import

    steps = 0
    with Workers(1) as pool:
        for scenario in scenarios(scale):
            steps += sum(len(episode) - 1 for episode in pool.submit(recorded, scenario).result())
            print(f"{steps:,} steps, up to {scenario}", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
