"""A loaded model. Running one needs only onnxruntime, so a worker never pays to import onnx."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import InputError, ReinproofError, RunError
from reinproof_spec.graph.builder import Builder, Tensor
from reinproof_spec.graph.evaluation import evaluate, rounding_scale
from reinproof_spec.graph.functions import with_softmax_error
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.language.spec import Network, Shape
from reinproof_spec.models.sessions import Runnable

if TYPE_CHECKING:
    from reinproof_spec.models.program import Program

_PROBE_SCALES = (0.1, 1.0, 1.0, 100.0)
_CLOSE = 1e-4  # of the largest output


class ModelFile(NamedTuple):
    name: str
    sha256: str


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """One output of an ONNX file, as a function of one flat input.

    If the output is an ArgMax, the model's *scores* are what it chooses among, before any softmax.
    Otherwise they are the output itself.
    """

    network: Network
    path: Path
    files: tuple[ModelFile, ...]  # the .onnx file, then its external weights
    input_shape: Shape  # as the file takes it, at batch 1
    input_dtype: np.dtype[Any]
    output_shape: Shape  # of the scores, at batch 1
    ends_in_argmax: bool
    exported: Runnable
    feeds: Mapping[str, Array]  # fillers for inputs that this output ignores
    single: Runnable  # the scores of one input
    batched: Runnable | None = None  # the scores of many, if the rows provably stay apart
    rows_per_call: int = 1

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def input_size(self) -> int:
        return math.prod(self.input_shape)

    @property
    def output_size(self) -> int:
        return math.prod(self.output_shape)

    @property
    def input_range(self) -> tuple[float, float] | None:
        """Where an integer input saturates, or None for a real one."""
        if self.input_dtype.kind == "f":
            return None
        if self.input_dtype.kind == "b":
            return 0, 1
        limits = np.iinfo(self.input_dtype)
        return max(limits.min, -(2**53)), min(limits.max, 2**53)

    def receive(self, inputs: Array) -> Array:
        """The inputs in the model's type. For an integer type they are rounded, then saturated."""
        values = np.asarray(inputs)
        if values.dtype != self.input_dtype:
            if limits := self.input_range:
                exact = np.result_type(values, self.input_dtype, np.float32)  # holds the limits exactly
                values = np.rint(self._finite(values, "an input"), dtype=exact).clip(*limits)
            with np.errstate(over="ignore"):
                values = values.astype(self.input_dtype)
        return self._finite(values, "an input") if values.dtype.kind == "f" else values

    def run(self, inputs: Array) -> Array:
        """[B, input size] -> the float32 scores [B, output size]. Each row has its batch-1 meaning."""
        return self._finite(self._run(np.asarray(inputs).reshape(len(inputs), self.input_size)), "an output")

    def run_precisely(self, inputs: Array) -> Floats:
        """The scores in float64 arithmetic, from the inputs as the model receives them."""
        rows = self.receive(inputs).reshape(len(inputs), self.input_size)
        if isinstance(self._graph, Graph):
            return self._finite(evaluate(self._graph, rows), "an output")
        from reinproof_spec.models.precise import run_in_float64

        return self._finite(run_in_float64(self._program[0], rows), "an output")

    def run_as_exported(self, one_input: Array) -> Array:
        """The unedited file's output at batch 1, flattened: the action, if it ends in ArgMax."""
        value = self.receive(one_input).reshape(self.input_shape)
        if self.ends_in_argmax:  # ArgMax would hide a NaN
            self._finite(self.single(value, self.feeds), "an output")
        return self._finite(self.exported(value, self.feeds).ravel(), "an output")

    def graph(self) -> Graph:
        """The scores as a graph. Raises InputError, naming the node, if one of them cannot be bounded."""
        if isinstance(self._graph, InputError):
            raise self._graph
        return self._graph

    def lower(self, value: Tensor, *, order_only: bool = False) -> Tensor:
        """Add the model to a larger graph. With `order_only`, a final softmax gives way to its logits."""
        from reinproof_spec.models.heads import before_softmax
        from reinproof_spec.models.lowering import lower_program, require_same_windows

        with about(self.network, self.path):
            program, operations = self._program
            if order_only and not operations:
                program, operations = before_softmax(program)
            if program.output not in self._compared:
                alone = Builder(self.input_size)
                graph = alone.finish(lower_program(program, alone.input))
                require_same_windows(program)
                self._compare(graph, program)
            scores = lower_program(program, value)
            return with_softmax_error(scores, operations) if operations else scores

    def probe(self) -> tuple[Array, Array]:
        """Fixed inputs of several sizes, and the unedited file's scores for each of them alone."""
        noise = np.random.default_rng(0).normal(size=(len(_PROBE_SCALES), self.input_size))
        if self.input_dtype.kind == "f" or self.input_dtype.itemsize == 1:
            rows = self.receive(noise * np.array(_PROBE_SCALES)[:, None])
        else:  # a wide integer may be an index into a short table
            rows = self.receive(noise > 0)
        try:
            return rows, self._run_row_by_row(rows)
        except RunError as error:
            raise InputError(str(error).removeprefix(f"{self.path}: ")) from None

    def batching_agrees(self) -> bool:
        """Whether the batched model gives, on the probe inputs, what the unedited one gives row by row."""
        rows, expected = self.probe()
        try:
            found = self._run(rows)
        except ReinproofError:
            return False
        return found.shape == expected.shape and not _apart(found, expected).any()

    @cached_property
    def _program(self) -> tuple["Program", int]:
        from reinproof_spec.models.scores import trace_scores

        return trace_scores(self.exported, self.network)

    @cached_property
    def _compared(self) -> set[str]:
        """The tensors whose graphs have been found to agree with onnxruntime."""
        return set()

    @cached_property
    def _graph(self) -> Graph | InputError:
        builder = Builder(self.input_size)
        try:
            scores = self.lower(builder.input)
            with about(self.network, self.path):
                return builder.finish(scores)
        except InputError as error:
            return error

    def _compare(self, graph: Graph, program: "Program") -> None:
        from reinproof_spec.models.scores import exposing

        rows, _ = self.probe()
        reference = self.single if program.output == self.single.output else exposing(self.exported, program)
        expected = np.array([reference(row.reshape(self.input_shape), self.feeds).ravel() for row in rows])
        found = evaluate(graph, rows)
        apart = _apart(found, expected)
        if apart.any() and (np.abs(found - expected) > 16 * rounding_scale(graph, rows))[apart].any():
            raise InputError(
                f"its graph form differs from onnxruntime by {np.abs(found - expected)[apart].max():.3g}, so "
                "no bound on it can be trusted. Please report this model"
            )
        self._compared.add(program.output)

    def _run(self, rows: Array) -> Array:
        if self.batched is None or not len(rows):
            return self._run_row_by_row(self.receive(rows))
        if len(rows) <= self.rows_per_call:
            return self.batched(self.receive(rows), {})
        parts = np.array_split(rows, math.ceil(len(rows) / self.rows_per_call))
        return np.concatenate([self.batched(self.receive(part), {}) for part in parts])

    def _run_row_by_row(self, rows: Array) -> Array:
        scores = np.empty((len(rows), self.output_size), np.float32)
        for row, result in zip(rows, scores, strict=True):
            value = self.single(row.reshape(self.input_shape), self.feeds)
            if value.size != self.output_size:
                raise RunError(f"{self.path}: the size of the output changes with the input")
            result[:] = value.ravel()
        return scores

    def _finite(self, values: Array, what: str) -> Array:
        if not np.isfinite(values).all():
            raise RunError(f"{self.path}: {what} of the model is NaN or infinite")
        return values


@contextmanager
def about(network: Network, path: Path) -> Iterator[None]:
    """Give an InputError the model's file, and the place in the spec that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error.message}", error.place or network.place) from None


def _apart(found: Array, expected: Array) -> Array:
    """Where the results differ by more than ordinary rounding. Rows that overflowed are skipped."""
    finite = np.isfinite(expected).all(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        return finite & ~(np.abs(found - expected) <= _CLOSE * np.abs(expected).max(axis=1, keepdims=True))
