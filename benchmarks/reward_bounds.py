"""The `exact` bound beside the paper's duals and two usual bands, all on the same returns.

`python -m benchmarks.reward_bounds` prints the table in docs/reward.md.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.table import Row
from reinproof.receps.bounding import bound_returns, pilot_size
from reinproof.receps.budgets import budget_at
from reinproof.workers import Workers
from reinproof_spec.episodes import Episodes, Stream
from reinproof_spec.language import parse_spec, read_spec
from reinproof_spec.language.spec import Spec
from reinproof_spec.problem import load_problem
from reinproof_spec.simulators import open_simulator
from testkit.folders import EXAMPLES
from testkit.models import Net
from testkit.reward_limits import clopper_pearson, dkw

DIVERGENCES = ("exact", "hockey-stick", "total-variation", "renyi")
FREEWAY_SIGMA = 25.5
FREEWAY = """(spec-version <1.0>)
(declare-environment "ALE/Freeway-v5" (option "difficulty" 1) (option "obs_type" "grayscale")
  (option "screen_size" 84) (option "repeat_action_probability" 0.0))
(declare-policy (gaussian-noise {sigma}) (scale 1/255) (network q "freeway.onnx") (action argmax))
(declare-perturbation observation l2 per-episode)
(certify-reward (horizon 250) (return-range 0 6) (episodes {episodes})
  (confidence 0.99) (radius 0) (at-least 0))
"""
WAIT, UP = 0, 1


def run(freeway_episodes: int = 200) -> list[Row]:
    rows = []
    for name, radius, _, bounds in compare(freeway_episodes):
        ours, peer = bounds["exact"], max(bounds[divergence] for divergence in DIVERGENCES[1:])
        if peer > 0:
            work = f"certified return, {name}, budget {radius:g}"
            rows.append(Row(work, "the paper's best dual", f"{peer:.4g}", f"{ours:.4g}", ours / peer))
    return rows


def compare(freeway_episodes: int):
    """Yields the task, the budget, the unattacked mean, and each method's bound."""
    with tempfile.TemporaryDirectory() as folder, Workers() as workers:
        text = FREEWAY.format(sigma=FREEWAY_SIGMA, episodes=freeway_episodes)
        freeway = parse_spec(text, Path(folder) / "freeway.rlspec")
        train_freeway(freeway)
        for name, spec, radii in (
            ("CartPole l2", read_spec(EXAMPLES / "cartpole-l2.rlspec"), (0.2, 0.6, 1.0)),
            ("MountainCar l2", read_spec(EXAMPLES / "mountaincar-l2.rlspec"), (0.5, 1.0, 1.5)),
            ("Freeway l2", freeway, FREEWAY_SIGMA * np.array([0.5, 1, 2])),
        ):
            episodes = Episodes(load_problem(spec), workers)
            query, actions = episodes.query, episodes.decoder.choices
            returns = episodes.returns(Stream.MAIN, range(query.episodes))
            pilot = episodes.returns(Stream.PILOT, range(min(1000, max(32, query.episodes // 10))))
            (low, high), alpha = query.return_range, 1 - query.confidence
            for radius in radii:
                bounds = {}
                for divergence in DIVERGENCES:
                    asked = replace(query, radius=radius, divergence=divergence)
                    bounds[divergence], _ = bound_returns(
                        spec, asked, actions, episodes.sensors, returns, pilot[: pilot_size(asked)]
                    )
                g = budget_at(spec, radius, actions, episodes.sensors).least_probability
                bounds["Clopper-Pearson"] = low + clopper_pearson(returns - low, high - low, alpha, g)
                bounds["DKW"] = low + dkw(returns - low, alpha, g)
                yield name, radius, returns.mean(), bounds


def train_freeway(spec: Spec, frames: int = 5000, updates: int = 2000) -> None:
    """A network on one noisy frame that imitates a planner: go up, unless waiting avoids a collision.

    It has one 6x6 convolution of stride 3 and a hidden layer of 32.
    """
    random, env = np.random.default_rng(0), open_simulator(spec.environment).env
    screens, labels = [], []
    for step in range(frames):
        if step % 250 == 0:
            screen, _ = env.reset(seed=step)
        screens.append(screen)
        labels.append(_planned(env.unwrapped.ale))
        screen, *_ = env.step(labels[-1] if random.random() > 0.15 else random.integers(2))

    torch.manual_seed(0)
    convolution, hidden, head = (
        torch.nn.Conv2d(1, 8, 6, 3),
        torch.nn.Linear(8 * 27 * 27, 32),
        torch.nn.Linear(32, 3),
    )
    network = torch.nn.Sequential(
        convolution, torch.nn.ReLU(), torch.nn.Flatten(), hidden, torch.nn.ReLU(), head
    )
    inputs, targets = torch.tensor(np.array(screens))[:, None] / 255, torch.tensor(labels)
    background, waits = inputs.median(dim=0).values, (targets == WAIT).float()
    chances = waits / waits.sum() + 2 * (1 - waits) / (1 - waits).sum()  # waiting is rare
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(updates):
        chosen = torch.multinomial(chances, 64, replacement=True)
        noisy = inputs[chosen] - background + FREEWAY_SIGMA / 255 * torch.randn(64, 1, 84, 84)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(noisy), targets[chosen]).backward()
        optimiser.step()

    first, second, third = (
        (it.weight.detach().numpy(), it.bias.detach().numpy()) for it in (convolution, hidden, head)
    )
    net = Net([1, 1, 84, 84])
    features = net.Flatten(net.Relu(net.Conv(net.Sub(net.input, background.numpy()), *first, strides=[3, 3])))
    net.save(spec.path.with_name("freeway.onnx"), net.dense(net.Relu(net.dense(features, *second)), *third))


def _planned(ale) -> int:
    """Looks three steps ahead in the emulator. Byte 14 is the chicken's height, which a collision lowers."""
    state, moves = ale.cloneState(), ale.getMinimalActionSet()

    def is_hit(move: int) -> bool:
        height = ale.getRAM()[14]
        scored = sum(ale.act(moves[move]) for _ in range(12))
        hit = not scored and ale.getRAM()[14] < height
        ale.restoreState(state)
        return hit

    return WAIT if is_hit(UP) and not is_hit(WAIT) else UP


if __name__ == "__main__":
    for name, radius, mean, bounds in compare(freeway_episodes=500):
        print(
            f"| {name} | {mean:.2f} | {radius:g} |",
            " | ".join(f"{bound:.2f}" for bound in bounds.values()),
            "|",
        )
