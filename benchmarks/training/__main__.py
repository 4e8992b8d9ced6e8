"""Train, drive and certify the paper's methods in every scenario, for docs/driving.md."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.training.comparison import HORIZONS, METHODS, SCENARIOS, TRAINING_RADII, Entry, entries
from benchmarks.training.examples import example_tables
from benchmarks.training.rewards import reward_table
from benchmarks.training.summary import draw, table

STAGES = ("train", "drive", "certify")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/comparison"))
    parser.add_argument("--rewards", action="store_true", help="the table of reward bounds, and no other")
    parser.add_argument(
        "--examples", action="store_true", help="the tables of the example drivers, and no other"
    )
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--radii", nargs="+", type=int, choices=TRAINING_RADII, default=TRAINING_RADII)
    parser.add_argument("--horizons", nargs="+", type=int, choices=HORIZONS, default=HORIZONS[:1])
    parser.add_argument("--jobs", type=int, default=1, help="entries to work on at once")
    parser.add_argument("--workers", type=int, default=1, help="simulator processes for each")
    parser.add_argument("--device", default="cpu", help="where to train")
    options = parser.parse_args()

    root, workers = options.out.resolve(), options.workers
    if options.rewards or options.examples:
        print(reward_table(root, workers) if options.rewards else example_tables(workers))
        return
    chosen = [it for name in options.scenarios for it in entries(root, name, options.methods, options.radii)]
    waves = []
    if "train" in options.stages:
        # The robust variants resume from the checkpoints of plain PSRL.
        for wave in ([Entry(root, scenario, "psrl") for scenario in options.scenarios], chosen):
            waves.append([partial(entry.train, workers, options.device) for entry in wave])
    if "drive" in options.stages:
        waves.append([partial(entry.drive, workers) for entry in chosen])
    if "certify" in options.stages:
        waves.append([partial(entry.certify, horizon) for horizon in options.horizons for entry in chosen])

    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for wave in waves:
            for future in [pool.submit(job) for job in wave]:
                future.result()
    for scenario in options.scenarios:
        print(f"\n{scenario}\n\n{table(root, scenario, options.horizons)}")
    draw(root, root / "comparison.png", options.horizons[0])
    print(f"\nWrote {root / 'comparison.png'}")


if __name__ == "__main__":
    main()
