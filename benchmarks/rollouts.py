"""Reward rollouts against a one-episode loop through torch, and against the bare cost of their parts."""

import contextlib
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import reinproof
from benchmarks.memory import peak_bytes
from benchmarks.peers.perceptron import read_perceptron
from benchmarks.table import Row
from reinproof.backend import Run
from reinproof.receps.episodes import episodes_of
from reinproof.workers import Workers
from reinproof_spec.episodes import Stream
from reinproof_spec.language import read_spec
from reinproof_spec.problem import Problem, load_problem
from reinproof_spec.simulators import open_batch, open_simulator
from reinproof_verify.certificate import read_certificate
from testkit.folders import REAL_DATA
from testkit.models import write_cnn

POLICIES = REAL_DATA / "policies"
FREEWAY = '"ALE/Freeway-v5" (option "difficulty" 1) (option "obs_type" "grayscale") (option "screen_size" 84)'


@dataclass(frozen=True)
class Task:
    name: str
    environment: str
    model: Path
    sigma: float
    action: str
    horizon: int
    return_range: str

    def write(self, folder: Path, episodes: int, horizon: int | None = None) -> Path:
        path = folder / f"{self.name}.rlspec"
        path.write_text(f"""(spec-version <1.0>)
            (declare-environment {self.environment})
            (declare-policy (gaussian-noise {self.sigma}) (network q "{self.model}") (action {self.action}))
            (declare-perturbation observation l2 per-episode)
            (certify-reward (horizon {horizon or self.horizon}) (return-range {self.return_range})
              (episodes {episodes}) (confidence 0.99) (radius {self.sigma}) (at-least 0))""")
        return path


CARTPOLE = Task("CartPole", '"CartPole-v1"', POLICIES / "zoo_dqn_cartpole.onnx", 0.2, "argmax", 200, "0 200")
MOUNTAIN_CAR = Task(
    "MountainCarContinuous",
    '"MountainCarContinuous-v0"',
    POLICIES / "zoo_sac_mountaincarcont.onnx",
    0.01,
    "rescaled",
    300,
    "-30 100",
)
HIGHWAY = Task(
    "highway", '"highway-fast-v0"', POLICIES / "cogs188_dqn_highway.onnx", 0.02, "argmax", 10, "0 10"
)


def run(scale: float = 1) -> list[Row]:
    def count(full: int) -> int:
        return max(4, round(scale * full))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cnn(folder / "cnn.onnx", (1, 84, 84), 3, channels=(8, 16, 16), dtype=np.uint8)
        freeway = Task("Freeway", FREEWAY, folder / "cnn.onnx", 25, "argmax", 250, "0 10")
        key = reinproof.keygen(folder / "key").private
        rows = []
        for task in (CARTPOLE, MOUNTAIN_CAR):
            rows.append(_against_torch(task, task.write(folder, count(50_000)), key))
            rows.append(_against_parts(task, task.write(folder, count(16_384)), workers=1))
        rows.append(_against_parts(freeway, freeway.write(folder, count(32)), workers=2))
        rows.append(_against_parts(HIGHWAY, HIGHWAY.write(folder, count(8192)), workers=1, sample=count(64)))
        return [*rows, _memory(CARTPOLE.write(folder, count(1_000_000), horizon=10), key)]


def _command(spec: Path, key: Path) -> list[str]:
    return [sys.executable, "-m", "reinproof", "check", str(spec), "--key", str(key), "--json"]


def _against_torch(task: Task, spec: Path, key: Path) -> Row:
    start = time.perf_counter()
    subprocess.run(_command(spec, key), check=True, capture_output=True)
    ours = time.perf_counter() - start
    episodes = len(read_certificate(spec.with_suffix(".cert.json")).evidence["returns"])
    sample = max(1, episodes // 100)
    peer = _torch_loop(task, spec, sample) * episodes / sample
    return Row(
        f"{episodes:,} {task.name} episodes, as one `check` command",
        "one episode at a time through torch",
        f"{peer:.0f} s",
        f"{ours:.1f} s",
        peer / ours,
        f"the peer is scaled from {sample:,} episodes; ours includes start-up, the attacks and signing",
    )


def _torch_loop(task: Task, spec: Path, episodes: int) -> float:
    # Leaving out the Clip before a final Tanh can only favour the peer.
    network = read_perceptron(task.model, skip=("Flatten", "Constant", "Clip"))
    torch.set_num_threads(1)
    env, random = open_simulator(read_spec(spec).environment).env, np.random.default_rng(0)
    start = time.perf_counter()
    with torch.inference_mode():
        for episode in range(episodes):
            observation, _ = env.reset(seed=episode)
            for _ in range(task.horizon):
                noisy = observation + random.normal(0, task.sigma, observation.shape)
                output = network(torch.as_tensor(noisy, dtype=torch.float32))
                action = int(output.argmax()) if task.action == "argmax" else output.numpy()
                observation, _, terminated, _, _ = env.step(action)
                if terminated:
                    break
    return time.perf_counter() - start


def _against_parts(task: Task, spec: Path, workers: int, sample: int | None = None) -> Row:
    """Both sides run in warm workers, whose numerics are pinned alike. The peer may play only a sample."""
    problem = load_problem(read_spec(spec))
    with Workers(workers) as pool:
        episodes = episodes_of(problem, Run(pool))
        count = episodes.query.episodes
        batch = min(episodes.batch_size, -(-count // workers))
        episodes.returns(Stream.PILOT, range(workers * batch))
        start = time.perf_counter()
        episodes.returns(Stream.MAIN, range(count))
        ours = time.perf_counter() - start
        played, batch = sample or count, min(batch, episodes.facts.preferred_batch_size)
        parts = pool.submit(_bare_seconds, task, problem, played, batch).result()
    simulator, bare = parts[0] * count / played, sum(parts) * count / played
    return Row(
        f"{count:,} {task.name} episodes on {workers} core{'s' * (workers > 1)}",
        "the bare batched simulator and inference on one core",
        f"{bare:.2f} s",
        f"{ours:.2f} s",
        bare / ours,
        f"the simulator is {simulator / bare:.0%} of the peer, whose noise is not timed"
        + (f"; the peer is scaled from {sample} episodes" if sample else ""),
    )


def _bare_seconds(task: Task, problem: Problem, episodes: int, batch: int) -> tuple[float, float]:
    simulator, model = open_batch(problem.spec.environment), problem.models["q"]
    random, seconds = np.random.default_rng(0), {"simulator": 0.0, "inference": 0.0}

    def timed(part, function, argument):
        start = time.perf_counter()
        result = function(argument)
        seconds[part] += time.perf_counter() - start
        return result

    simulator.reset(range(batch))
    for first in range(0, episodes, batch):
        latest = timed("simulator", simulator.reset, range(first, min(first + batch, episodes)))
        for _ in range(task.horizon):
            going = ~latest.terminated
            if not going.any():
                break
            timed("simulator", simulator.keep, going)
            frames = latest.observation[going].reshape(going.sum(), -1)
            outputs = timed("inference", model.run, model.receive(random.normal(frames, task.sigma)))
            actions = outputs.argmax(axis=1) if task.action == "argmax" else outputs
            latest = timed("simulator", simulator.step, actions)
    return seconds["simulator"], seconds["inference"]


def _memory(spec: Path, key: Path) -> Row:
    peaks: dict[str, int] = {}

    def note(pid: str) -> None:
        peaks[pid] = peak_bytes(pid) or peaks.get(pid, 0)
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                note(child)

    with subprocess.Popen(
        _command(spec, key), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as command:
        while command.poll() is None:
            with contextlib.suppress(OSError):  # a process ended while it was being read
                note(str(command.pid))
            time.sleep(0.02)
    if command.returncode:
        raise RuntimeError(f"check exited with {command.returncode}")
    megabytes = sum(peaks.values()) / 2**20
    return Row(
        f"peak memory, {read_spec(spec).query.episodes:,} CartPole episodes of 10 steps",
        "",
        "",
        f"{megabytes:.0f} MB",
        None,
        f"the sum of the peaks of {len(peaks)} processes",
    )
