"""Train, drive and certify every method in every scenario, and print the tables of docs/training.md."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.training.comparison import METHODS, SCENARIOS, Entry, table
from benchmarks.training.rewards import reward_table

STAGES = ("train", "drive", "certify")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/comparison"))
    parser.add_argument("--rewards", action="store_true", help="the table of reward bounds, and no other")
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--jobs", type=int, default=1, help="entries to work on at once")
    parser.add_argument("--workers", type=int, default=1, help="simulator processes for each")
    parser.add_argument("--seconds", type=float, default=10, help="the checker's timeout for each seed")
    parser.add_argument("--device", default="cpu", help="where to train")
    options = parser.parse_args()

    root, workers = options.out.resolve(), options.workers
    if options.rewards:
        print(reward_table(root, workers))
        return
    entries = [Entry(root, scenario, method) for scenario in options.scenarios for method in options.methods]
    waves = []
    if "train" in options.stages:
        # The robust variants resume from the checkpoints of plain PSRL.
        for wave in ([Entry(root, scenario, "psrl") for scenario in options.scenarios], entries):
            waves.append([partial(entry.train, workers, options.device) for entry in wave])
    if "drive" in options.stages:
        waves.append([partial(entry.drive, workers) for entry in entries])
    if "certify" in options.stages:
        searches = [(entry, horizon) for entry in entries for horizon in SCENARIOS[entry.scenario].horizons]
        waves.append(
            [partial(entry.certify, horizon, options.seconds, workers) for entry, horizon in searches]
        )

    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for wave in waves:
            for future in [pool.submit(job) for job in wave]:
                future.result()
    for scenario in options.scenarios:
        print(f"\n{scenario}\n\n{table(root, scenario)}")


if __name__ == "__main__":
    main()
