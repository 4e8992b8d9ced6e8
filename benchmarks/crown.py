"""CROWN on the differences of action scores, for one node, against auto_LiRPA.

Each network has two rows. One computes what the peer does: float32, with no rounding allowance. The other is
the bound that a proof holds: float64, with the allowance.
"""

import tempfile
import time
import tracemalloc
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from benchmarks.table import Row
from reinproof.bounds import Network, Region, estimate_bounds, lower_bounds
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.language.spec import Network as NetworkStage
from reinproof_spec.models import load_model
from testkit.lirpa import Lirpa

ACTIONS = 5
ROWS = torch.eye(ACTIONS)[0] - torch.eye(ACTIONS)[1:]


def mlp(width):
    return nn.Sequential(
        nn.Linear(25, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, ACTIONS)
    )


def perception_cnn():
    convolutions = [nn.Conv2d(1, 8, 4, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 4, 2, 1), nn.ReLU(), nn.Flatten()]
    perception = [nn.Linear(16 * 32 * 8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4)]
    q = [nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, ACTIONS)]
    return nn.Sequential(*convolutions, *perception, *q)


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, 1, 1) for _ in range(2))

    def forward(self, x):
        return (x + self.second(self.first(x).relu())).relu()


def residual_cnn():
    stem = [nn.Conv2d(3, 8, 4, 2, 1), nn.ReLU(), Residual(8), Residual(8), nn.Flatten()]
    return nn.Sequential(*stem, nn.Linear(8 * 16 * 16, 64), nn.ReLU(), nn.Linear(64, ACTIONS))


def shallow_cnn(side):
    convolutions = [nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 16, 4, 2, 1), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*convolutions, nn.Linear(side**2, 32), nn.ReLU(), nn.Linear(32, ACTIONS))


def imported(module, example):
    """Go through ONNX, so that our side carries the allowance that a real check does."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "model.onnx"
        torch.onnx.export(module, example, path, dynamo=False)
        return Network.from_graph(load_model(NetworkStage("q", path.name), path).graph())


def without_allowance(network):
    first, *others = network.graph.nodes
    exact = (replace(node, relative_error=0.0, absolute_error=0.0) for node in others)
    return Network.from_graph(Graph((first, *exact)))


def seconds_per_node(bound, batch_sizes, seconds):
    """Return the best rate over the batch sizes."""
    rates = []
    for size in batch_sizes:
        bound(size)
        start, nodes = time.process_time(), 0
        while time.process_time() - start < seconds:
            bound(size)
            nodes += size
        rates.append((time.process_time() - start) / nodes)
    return min(rates)


def compare(name, module, shape, radius, batch_sizes, seconds):
    centers = torch.rand(max(batch_sizes), *shape)
    rows = ROWS.expand(len(centers), -1, -1).contiguous()
    peer, network = Lirpa(module, centers[:1]), imported(module, centers[:1])
    exact = without_allowance(network)

    def theirs(size):
        return peer.bounds(centers[:size], radius, rows=rows[:size], upper=False)[0]

    def estimated(size):
        return estimate_bounds(exact, Region.ball(centers[:size].flatten(1), radius, "linf"), rows[:size])

    def confirmed(size):
        region = Region.ball(centers[:size].flatten(1).double(), radius, "linf")
        return lower_bounds(network, region, rows[:size].double())

    size = batch_sizes[1]
    with torch.no_grad():
        nominal = module(centers[:size]) @ ROWS.T
    peer_time, peer_width = seconds_per_node(theirs, batch_sizes, seconds), (nominal - theirs(size)).mean()
    for work, ours in ((f"{name}, float32", estimated), (f"{name}, float64 with the allowance", confirmed)):
        our_time = seconds_per_node(ours, batch_sizes, seconds)
        yield Row(
            f"CROWN per node, {work}",
            "auto_LiRPA, float32",
            f"{peer_time * 1e3:.3g} ms",
            f"{our_time * 1e3:.3g} ms",
            peer_time / our_time,
            f"our bounds are {(nominal - ours(size)).mean() / peer_width:.3f} times as wide",
        )


def large_image(side):
    """Time one bound after the first, which also prepares the network and sets the peak of memory."""
    center = torch.rand(1, 3, side, side)
    network = imported(shallow_cnn(side), center)
    question = network, Region.ball(center.flatten(1).double(), 1 / 255, "linf"), ROWS[None].double()
    tracemalloc.start()
    lower_bounds(*question)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = time.process_time()
    lower_bounds(*question)
    return Row(
        f"CROWN per node, shallow CNN on 3x{side}x{side}, float64 with the allowance",
        "",
        "",
        f"{(time.process_time() - start) * 1e3:.3g} ms",
        None,
        f"{network.neuron_count:,} neurons; the engine allocates at most {peak / 1e6:.0f} MB",
    )


def run(seconds=0.5, sides=(56, 224)):
    """`seconds` is how long each side is timed at each batch size."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield from compare("MLP 64x64", mlp(64), (25,), 0.01, (1, 16, 64, 256, 1024), seconds)
    yield from compare("MLP 256x256", mlp(256), (25,), 0.01, (1, 4, 16, 64, 256), seconds)
    yield from compare("perception CNN", perception_cnn(), (1, 128, 32), 1 / 255, (1, 2, 4, 16), seconds)
    yield from compare("residual CNN", residual_cnn(), (3, 32, 32), 1 / 255, (1, 2, 4), seconds)
    yield from map(large_image, sides)
