"""CROWN on the differences of action scores, for one node: ours, allowance included, against auto_LiRPA."""

import tempfile
import time
import warnings
from pathlib import Path

import torch
from torch import nn

from benchmarks.table import Row
from reinproof.bounds import Network, Region, lower_bounds
from reinproof_spec.language.spec import Network as NetworkStage
from reinproof_spec.models import load_model
from testkit.lirpa import Lirpa

ACTIONS = 5
SECONDS_PER_SETTING = 0.5


def mlp(width):
    return nn.Sequential(
        nn.Linear(25, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, ACTIONS)
    )


def perception_cnn():
    convolutions = [nn.Conv2d(1, 8, 4, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 4, 2, 1), nn.ReLU(), nn.Flatten()]
    perception = [nn.Linear(16 * 32 * 8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4)]
    q = [nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, ACTIONS)]
    return nn.Sequential(*convolutions, *perception, *q)


def imported(module, example):
    """Go through ONNX, so that our side carries the allowance that a real check does."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "model.onnx"
        torch.onnx.export(module, example, path, dynamo=False)
        return Network.from_graph(load_model(NetworkStage("q", path.name), path).graph())


def seconds_per_node(bound, batch_sizes):
    """Return the best rate over the batch sizes."""
    rates = []
    for size in batch_sizes:
        bound(size)
        start, nodes = time.process_time(), 0
        while time.process_time() - start < SECONDS_PER_SETTING:
            bound(size)
            nodes += size
        rates.append((time.process_time() - start) / nodes)
    return min(rates)


def compare(name, module, shape, radius, batch_sizes):
    centers = torch.rand(max(batch_sizes), *shape)
    unit = torch.eye(ACTIONS)
    rows = (unit[0] - unit[1:]).expand(len(centers), -1, -1).contiguous()
    peer, network = Lirpa(module, centers[:1]), imported(module, centers[:1])

    def theirs(size):
        return peer.bounds(centers[:size], radius, rows=rows[:size], upper=False)[0]

    def ours(size):
        return lower_bounds(
            network, Region.ball(centers[:size].flatten(1).double(), radius, "linf"), rows[:size].double()
        )

    size = batch_sizes[1]
    with torch.no_grad():
        nominal = (rows[:size] @ module(centers[:size]).unsqueeze(-1)).squeeze(-1)
    widths = float((nominal - ours(size)).mean() / (nominal - theirs(size)).mean())
    peer_time, our_time = seconds_per_node(theirs, batch_sizes), seconds_per_node(ours, batch_sizes)
    return Row(
        f"CROWN per node, {name}",
        "auto_LiRPA, float32",
        f"{peer_time * 1e3:.3g} ms",
        f"{our_time * 1e3:.3g} ms",
        peer_time / our_time,
        f"our bounds are {widths:.3f} times as wide",
    )


def run() -> list[Row]:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return [
        compare("MLP 64x64", mlp(64), (25,), 0.01, (1, 16, 64, 256, 1024)),
        compare("MLP 256x256", mlp(256), (25,), 0.01, (1, 4, 16, 64, 256)),
        compare("perception CNN", perception_cnn(), (1, 128, 32), 1 / 255, (1, 2, 4, 16)),
    ]
