"""Fills a table of bounds for each region of a batch, by running the kernels.

The kernels know only ReLU. At any other activation they hand over to its `ActivationRelaxation`.
"""

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from reinproof.bounds.activation_relaxation import Lines
from reinproof.bounds.compiled import layout as rows_of
from reinproof.bounds.compiled.layout import LANE_BYTES, Layout, Numbers, aligned, is_plain_relu, lay_out
from reinproof.bounds.compiled.stages import Batch, advance
from reinproof.bounds.compiled.workspace import Workspace, workspace_for
from reinproof.bounds.network import OWN_ROUNDING, Activation, Network
from reinproof.bounds.neurons import row_norms
from reinproof.bounds.region import Region
from reinproof.bounds.stopping import leave_if_stopped

Assumed = Mapping[int, tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class _Program:
    """What depends only on the network."""

    layout: Layout
    columns: list[slice]  # by node
    feeds_activation: Numbers
    is_linear: Numbers
    handed_over: list[int]  # the activations other than ReLU, and their sources
    work: Workspace
    lock: threading.Lock  # on the workspace


_PROGRAMS: WeakKeyDictionary[Network, _Program] = WeakKeyDictionary()


def _program_of(network: Network) -> _Program:
    if network not in _PROGRAMS:
        graph = network.graph
        assert graph is not None
        layout = lay_out(graph, np.float32 if network.is_estimate else np.float64, OWN_ROUNDING)
        others = {
            at: it.source for at, it in network.activations.items() if not is_plain_relu(graph.nodes[at])
        }
        indices = np.arange(len(network.nodes))
        _PROGRAMS[network] = _Program(
            layout,
            [slice(start, stop) for start, stop in layout.nodes[["start", "stop"]].tolist()],
            np.isin(indices, list(network.pre_activations)),
            np.isin(indices, list(network.linear_nodes)),
            sorted({*others, *others.values()}),
            workspace_for(layout),
            threading.Lock(),
        )
    return _PROGRAMS[network]


class Tables:
    """The compiled counterpart of the state that `Bounds` keeps."""

    def __init__(self, network: Network, region: Region) -> None:
        self._network, self._region = network, region
        self._program = program = _program_of(network)
        members, dtype = len(region), program.layout.weights.dtype
        shape = members, rows_of.ROWS, len(program.layout.order)
        # `np.zeros` would ask for huge pages, which can take longer to clear than the bounds to compute.
        memory = bytearray(math.prod(shape) * dtype.itemsize + LANE_BYTES)
        self._tables = aligned(np.frombuffer(memory, dtype)).reshape(shape)
        inputs = self._tables[:, :, program.columns[0]]
        inputs[:, rows_of.LOWER], inputs[:, rows_of.UPPER] = region.lower.numpy(), region.upper.numpy()
        inputs[:, rows_of.MAGNITUDE] = np.maximum(-inputs[:, rows_of.LOWER], inputs[:, rows_of.UPPER])
        inputs[:, rows_of.LIVE] = 1
        radii, constants = np.zeros((2, members))
        if (ball := region.l2) is not None:
            inputs[:, rows_of.CENTER], inputs[:, rows_of.SCALE] = ball.center.numpy(), ball.scales.numpy()
            radii[:] = ball.radius.numpy()
        if (cut := region.cut) is not None:
            inputs[:, rows_of.NORMAL], constants[:] = cut.coefficients.numpy(), cut.constant.numpy()
        is_assumed, is_tightened = np.zeros((2, len(network.nodes)), bool)
        none = np.zeros((0, 0, 0), dtype)
        self._batch = Batch(
            self._tables,
            int(ball.frames) if ball else 0,
            radii,
            cut is not None,
            constants,
            is_assumed,
            is_tightened,
            none,
            none,
        )

    def propagate(self, tighten: bool, assumed: Assumed) -> None:
        """Bound every node. `tighten` back-substitutes from the unstable neurons."""
        program, network = self._program, self._network
        for index, (lower, upper) in (self._within_ball(assumed) if self._region.l2 else assumed).items():
            self.of(rows_of.LOWER, index)[:], self.of(rows_of.UPPER, index)[:] = lower, upper
            self._batch.is_assumed[index] = True
        if tighten:
            self._batch.is_tightened[:] = program.feeds_activation & (
                self._batch.has_cut | ~program.is_linear
            )
        stage = 2
        for index in program.handed_over:
            if isinstance(node := network.nodes[index], Activation):
                self._run(self._batch, stage, 2 * index)
                self._relax(index, node)
                stage = 2 * index + 2
            elif self._batch.is_tightened[index]:
                self._run(self._batch, stage, stage := 2 * index + 1)
                self.of(rows_of.UNSTABLE, index)[:] = network.unstable(index, *self._interval(index))
        self._run(self._batch, stage, 2 * len(network.nodes))

    def minima(self, rows: Tensor, *, by_intervals: bool, by_substitution: bool) -> Tensor:
        """The better of the chosen lower bounds on [batch, rows, outputs] combinations of the outputs."""
        weights = np.empty((len(self._tables), rows.shape[-2], self._network.output_size), self._tables.dtype)
        weights[:] = rows.numpy()
        minima, stage = np.full((2, *weights.shape[:2]), -np.inf, weights.dtype), 2 * len(self._network.nodes)
        batch = self._batch._replace(rows=weights, minima=minima)
        self._run(batch, stage + (not by_intervals), stage + 1 + by_substitution)
        return torch.from_numpy(np.maximum(*minima))

    def of(self, row: int, index: int) -> Tensor:
        """A [batch, size] view of one row of one node."""
        return torch.from_numpy(self._tables[:, row, self._program.columns[index]])

    def lines(self, index: int) -> Lines:
        return Lines(*(self.of(row, index) for row in range(rows_of.LOWER_SLOPE, rows_of.ROWS)))

    def largest_magnitude(self) -> Tensor:
        return torch.from_numpy(self._tables[:, rows_of.MAGNITUDE].max(1))

    def _interval(self, index: int) -> tuple[Tensor, Tensor]:
        return self.of(rows_of.LOWER, index), self.of(rows_of.UPPER, index)

    def _run(self, batch: Batch, first: int, stop: int) -> None:
        cursor, is_done = np.array([0, first, 0]), first >= stop
        while not is_done:
            leave_if_stopped()
            with self._program.lock:
                is_done = advance(self._program.layout, self._program.work, batch, first, stop, cursor)

    def _relax(self, index: int, node: Activation) -> None:
        # torch rounds some functions differently in an array's last, partial vector, so leave it none.
        members, lanes = len(self._tables), LANE_BYTES // self._tables.itemsize
        padded = torch.arange(members + -members % (lanes // math.gcd(lanes, node.size))).clamp(
            max=members - 1
        )
        interval = [end.index_select(0, padded) for end in self._interval(node.source)]
        lower, upper, magnitude, error = node.enclose(*interval)
        lines = node.relaxation.lines(*interval).widened(error)
        rows = lower, upper, magnitude, error, torch.ones_like(error), *lines
        self._tables[:, :, self._program.columns[index]] = torch.stack(rows, dim=1)[:members].numpy()

    def _within_ball(self, assumed: Assumed) -> Assumed:
        """Add the intervals that Cauchy-Schwarz gives the linear nodes, as `Bounds._narrowed` does."""
        network, ball, narrowed = self._network, self._region.l2, dict(assumed)
        assert ball is not None
        indices = sorted(network.linear_nodes & network.pre_activations.keys())
        # With the whole region's magnitudes, the center's intervals hold just the drift that rounding adds.
        center = Tables(network, Region(ball.center, ball.center))
        center.of(rows_of.MAGNITUDE, 0)[:] = self.of(rows_of.MAGNITUDE, 0)
        center._run(center._batch, 2, 2 * max(indices, default=0) + 1)
        for index in indices:
            reach = ball.radius.unsqueeze(-1) * row_norms(network, index, ball)
            lower, upper = center._interval(index)
            lower, upper = lower - reach, upper + reach
            if index in assumed:
                lower, upper = lower.maximum(assumed[index][0]), upper.minimum(assumed[index][1])
            narrowed[index] = lower, upper
        return narrowed
