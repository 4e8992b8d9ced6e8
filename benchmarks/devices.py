"""`--device cuda` against the same machine's CPU. It needs a GPU, so it is run only when named."""

import tempfile
import time
from pathlib import Path

import torch

import reinproof
from benchmarks.crown import ACTIONS, imported, mlp, perception_cnn
from benchmarks.median import example as median_example
from benchmarks.table import Row
from reinproof.bounds import Network, Region, lower_bounds
from testkit.folders import EXAMPLES


def row(work, seconds, remark):
    cpu, cuda = seconds["cpu"], seconds["cuda"]
    return Row(work, "our CPU path", f"{cpu:.3g} s", f"{cuda:.3g} s", cpu / cuda, remark)


def bounds(name, module, shape, radius, nodes):
    graph = imported(module, torch.rand(1, *shape)).graph
    centers, seconds, found = torch.rand(nodes, graph.input_size).double(), {}, {}
    for device in ("cpu", "cuda"):
        network, region = Network.from_graph(graph, device), Region.ball(centers.to(device), radius, "linf")
        rows = torch.eye(ACTIONS, dtype=torch.float64, device=device).expand(nodes, -1, -1)
        lower_bounds(network, region[:2], rows[:2])
        start = time.perf_counter()
        found[device] = lower_bounds(network, region, rows).cpu()
        seconds[device] = time.perf_counter() - start
    apart = (found["cpu"] - found["cuda"]).abs().max()
    return row(f"CROWN, {nodes:,} nodes, {name}", seconds, f"the bounds differ by at most {apart:.0e}")


def check(work, spec, keys):
    """Each certificate is verified, on the CPU."""
    seconds, claims = {}, {}
    for device in ("cpu", "cuda"):
        result = reinproof.check(spec, key=keys.private, out=keys.private.parent, device=device)
        seconds[device], claims[device] = result.seconds, result.claim
    if not (audit := reinproof.verify(result.certificate, keys.public, spec=spec)).valid:
        raise RuntimeError(f"{spec}: {audit.message}")
    same = "the same claim" if claims["cpu"] == claims["cuda"] else f"{claims['cpu']} and {claims['cuda']}"
    return row(work, seconds, f"{same}; verifies")


def run():
    torch.manual_seed(0)
    yield bounds("MLP 256x256", mlp(256), (25,), 0.01, 4096)
    yield bounds("perception CNN", perception_cnn(), (1, 128, 32), 1 / 255, 64)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        keys = reinproof.keygen(folder / "key")
        (folder / "median.rlspec").write_text(median_example(samples=20_000, seeds=0))
        yield check("`check`, highway-kinematics", EXAMPLES / "highway-kinematics.rlspec", keys)
        yield check("`check`, highway-median, one seed, 20,000 samples", folder / "median.rlspec", keys)
