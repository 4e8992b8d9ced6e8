"""Median smoothing: a node's cost and memory, and its radius beside the deterministic bound and an attack.

`python -m benchmarks.median` prints the table of docs/median.md.
"""

import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import reinproof
from benchmarks.memory import peak_bytes
from benchmarks.table import Row
from reinproof.backend import Run
from reinproof.median.boxes import Boxes
from reinproof.median.ranks import Ranks
from reinproof.median.samplers import WorkerSampler
from reinproof.search.explorer import AsyncExplorer
from reinproof.workers import Workers
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.policy import fit_policy
from reinproof_spec.problem import load_problem
from reinproof_spec.smoothing import SmoothedPolicy
from reinproof_verify.certificate import read_certificate
from reinproof_verify.safety.evidence import read_starts
from testkit.folders import EXAMPLES
from testkit.models import write_cnn

EXAMPLE = EXAMPLES / "highway-median.rlspec"
NODES_A_WAVE = 3  # new nodes that the example's search samples together, on average
TASC_SECONDS = 300
BATCH_SIZES = (8, 16, 32, 64)


def example(**clauses):
    """The example's text, with some clauses replaced (or, given None, dropped), to be saved anywhere."""
    text = EXAMPLE.read_text(encoding="utf-8").replace('"models/', f'"{EXAMPLE.parent}/models/')
    for name, value in clauses.items():
        head = name.replace("_", "-")
        text = re.sub(rf"\({head} [^()]*\)", "" if value is None else f"({head} {value})", text)
    return text


def bare_seconds_a_sample(model, frame):
    """onnxruntime alone at its best batch size, on noisy frames that are already made."""

    def seconds(batch, count):
        noisy = (frame + 32 * np.random.default_rng(0).standard_normal((batch, frame.size))).astype(
            np.float32
        )
        start = time.process_time()
        for _ in range(count // batch):
            model.batched({model.inputs[0].name: noisy})
        return (time.process_time() - start) / count

    return seconds(min(BATCH_SIZES, key=lambda batch: seconds(batch, 512)), 8192)


def sample_nodes(samples, waves, perception):
    """CPU seconds a node, ours and bare, and the peak bytes of this process and its worker."""
    spec = parse_spec(example(samples=samples), EXAMPLE)
    query, models = spec.query, load_problem(spec, {"perception": perception}).models
    with Workers(1) as workers:
        explorer = AsyncExplorer(spec.environment, query, workers)
        visits = explorer.visit([(seed, ()) for seed in range(waves * NODES_A_WAVE)])
        frames = np.array([visit.observation.ravel() for visit in visits], float)
        policy = SmoothedPolicy(
            fit_policy(spec.policy, models, visits[0].observation.shape, explorer.facts.action_space)
        )
        sampler = WorkerSampler(policy.smoothed, query.smoothing, workers)
        ranks = Ranks(policy, spec, query.smoothing)
        boxes = Boxes(policy.smoothed, query.smoothing, ranks, sampler, Run(workers))

        def clock():
            return time.process_time() + workers.submit(time.process_time).result()

        ours = bare = 0
        for wave in np.split(frames, waves):
            start = clock()
            boxes.ends(wave, np.full(len(wave), query.radius))
            ours += clock() - start
            bare += bare_seconds_a_sample(models["perception"], wave[0]) * samples * len(wave)
        peaks = peak_bytes() + workers.submit(peak_bytes).result()
    return ours / len(boxes), bare / len(frames), peaks


def run():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        small = EXAMPLE.parent / "models" / "highway-median-perception.onnx"
        large = write_cnn(Path(folder) / "large.onnx", (1, 128, 32), 8, channels=(32, 64, 64))
        for name, perception, samples, waves in (
            ("the example's CNN", small, 4000, 25),
            ("the example's CNN", small, 100_000, 3),
            ("a CNN of 32, 64 and 64 channels", large, 100_000, 1),
        ):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                ours, bare, peaks = fresh.submit(sample_nodes, samples, waves, perception).result()
            rows.append(
                Row(
                    f"median smoothing, a node of {samples:,} images through {name} (CPU time)",
                    "bare batched inference",
                    f"{bare:.3g} s",
                    f"{ours:.3g} s",
                    bare / ours,
                    f"{waves * NODES_A_WAVE} nodes, the noise included; peak memory {peaks / 1e9:.2f} GB",
                )
            )
    return rows


def brackets(folder, text, timeout):
    """Each seed's certified radius and attack, from a certificate that verifies."""
    spec, keys = folder / "highway.rlspec", reinproof.keygen(Path(tempfile.mkdtemp(dir=folder)) / "key")
    spec.write_text(text, encoding="utf-8")
    result = reinproof.check(spec, key=keys.private, timeout=timeout)
    if not (audit := reinproof.verify(result.certificate, [keys.public], spec=spec)).valid:
        raise RuntimeError(audit.message)
    return read_starts(read_spec(spec), read_certificate(result.certificate).evidence)


def print_comparison():
    bare = dict.fromkeys(("gaussian_noise", "median", "samples", "confidence", "risk", "radius"))
    texts = {
        "smoothed": (example(), None),
        "bare": (example(**bare), TASC_SECONDS),
    }
    seeds = read_spec(EXAMPLE).query.starts
    print(f"| policy | figure | {' | '.join(f'seed {seed}' for seed in seeds)} |")
    print("|-" * (len(seeds) + 2) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (text, timeout) in texts.items():
            starts = brackets(Path(folder), text, timeout)
            for figure, field in (("certified", "radius"), ("attack", "attack_radius")):
                radii = (getattr(start, field) for start in starts)
                cells = " | ".join("none" if radius is None else f"{radius:g}" for radius in radii)
                print(f"| {name} | {figure} | {cells} |", flush=True)


if __name__ == "__main__":
    print_comparison()
