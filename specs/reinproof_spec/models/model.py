"""A loaded model. Running one needs only onnxruntime, so a worker never pays to import onnx."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reinproof_spec.arrays import Array, Floats
from reinproof_spec.errors import InputError, NotFiniteError, ReinproofError, RunError
from reinproof_spec.graph.builder import Builder, Tensor, combine
from reinproof_spec.graph.evaluation import evaluate, rounding_scale
from reinproof_spec.graph.functions import clip, concatenate, with_softmax_error
from reinproof_spec.graph.nodes import Graph
from reinproof_spec.language.spec import Network, Shape
from reinproof_spec.models.differences import TwoMeaningsError, apart, unexplained
from reinproof_spec.models.inputs import ModelInput, converted, integer_range, may_be_index
from reinproof_spec.models.sessions import Runnable

if TYPE_CHECKING:
    from reinproof_spec.models.program import Program
    from reinproof_spec.models.scores import Scores

_PROBE_SCALES = (0.1, 1.0, 1.0, 100.0)
_BATCHING_ERROR = 1e-4  # of the largest output
_CACHED_NUMBERS = 2**18  # a layer's values for one call should stay in the processor's cache
_MOST_NUMBERS = 2**25


class ModelFile(NamedTuple):
    name: str
    sha256: str


class _Batching(NamedTuple):
    runnable: Runnable | None = None
    rows_per_call: int = 1


class Float64Meaning(NamedTuple):
    run: Callable[[Array], Floats]
    rounding_scale: Callable[[Array], Floats]  # an estimate of how far float32 may be from it


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """One output of an ONNX file, as a function of one flat row: its `inputs`, laid end to end.

    If the output is an ArgMax, or several, the model's *scores* are what they choose among, before any
    softmax. Otherwise they are the output itself. A flat result holds the scores, then the next state of each
    of the `memories`; `split_output` parts them.
    """

    network: Network
    path: Path
    files: tuple[ModelFile, ...]  # the .onnx file, as if unpacked, then its external weights
    inputs: tuple[ModelInput, ...]  # in the file's order, without the constants
    output_shape: Shape  # of the scores, at batch 1
    head_sizes: tuple[int, ...]  # how many scores each final ArgMax chooses among
    exported: Runnable
    feeds: Mapping[str, Array]  # the constants, and fillers for inputs that this output ignores
    single: Runnable  # the scores of one input
    traced: "Scores | None" = None  # not sent to a worker, which traces the file again if it must

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"traced": None, "_batching": self._batching}

    @property
    def batched(self) -> Runnable | None:
        """The scores of many inputs, if the rows provably stay apart. It is made when first needed."""
        return self._batching.runnable

    @property
    def rows_per_call(self) -> int:
        return self._batching.rows_per_call

    @property
    def paths(self) -> list[Path]:
        """Where each of the `files` was read from."""
        return [self.path, *(self.path.parent / file.name for file in self.files[1:])]

    @property
    def ends_in_argmax(self) -> bool:
        return bool(self.head_sizes)

    @property
    def ends_in_sigmoid(self) -> bool:
        from reinproof_spec.models.program import RESHAPES

        program = self._scores.program
        step = program.producers.get(program.outputs[0])
        while step and step.operator in RESHAPES:
            step = program.producers.get(step.inputs[0])
        return step is not None and step.operator == "Sigmoid"

    @property
    def memories(self) -> tuple[ModelInput, ...]:
        return tuple(part for part in self.inputs if part.kind == "memory")

    @property
    def input_shape(self) -> Shape:
        return self.inputs[0].shape if len(self.inputs) == 1 else (self.input_size,)

    @cached_property
    def input_size(self) -> int:
        return sum(part.size for part in self.inputs)

    @cached_property
    def input_dtype(self) -> np.dtype[Any]:
        """The inputs' type, or float64 if they have several."""
        return np.dtype(np.float64) if self._mixed else self.inputs[0].dtype

    @property
    def input_range(self) -> tuple[float, float] | None:
        """Where the inputs saturate, if all have one integer type."""
        return integer_range(self.input_dtype)

    @cached_property
    def output_size(self) -> int:
        return math.prod(self.output_shape) + sum(part.size for part in self.memories)

    def split_input(self, rows: Array) -> list[Array]:
        """[..., input size] -> [..., its size] for each of the `inputs`."""
        return _split(rows, [part.size for part in self.inputs])

    def split_output(self, rows: Array) -> list[Array]:
        """[..., output size] -> the scores, then the next state of each of the `memories`.

        It also splits the result of `run_as_exported`, whose first part may be actions.
        """
        sizes = [part.size for part in self.memories]
        return _split(rows, [rows.shape[-1] - sum(sizes), *sizes])

    def receive(self, inputs: Array) -> Array:
        """Each input's values in its own type. For an integer type they are rounded, then saturated."""
        values = np.asarray(inputs)
        if not self._mixed:
            return self._as_type(values, self.input_dtype)
        parts = zip(self.split_input(values.reshape(-1, self.input_size)), self.inputs, strict=True)
        typed = [self._as_type(part, each.dtype) for part, each in parts]
        return np.concatenate(typed, axis=1, dtype=np.float64).reshape(values.shape)

    def run(self, inputs: Array) -> Array:
        """[B, input size] -> onnxruntime's result [B, output size]. Each row has its batch-1 meaning."""
        return self._finite(self._run(np.asarray(inputs).reshape(len(inputs), self.input_size)), "an output")

    def run_precisely(self, inputs: Array) -> Floats:
        """The scores in float64 arithmetic, from the inputs as the model receives them.

        A real memory is an earlier result of the same arithmetic, so it is not rounded.
        """
        rows = self.receive(inputs).reshape(len(inputs), self.input_size)
        if self.memories:
            is_memory = [part.kind == "memory" and part.dtype.kind == "f" for part in self.inputs]
            kept = np.repeat(is_memory, [part.size for part in self.inputs])
            rows = np.where(kept, np.reshape(inputs, rows.shape), rows)
        return self._finite(self.in_float64.run(rows), "an output")

    @property
    def has_graph(self) -> bool:
        return isinstance(self._graph, Graph)

    @cached_property
    def in_float64(self) -> Float64Meaning:
        """The graph form if there is one. Its functions take received rows, and may give NaN."""
        if isinstance(self._graph, TwoMeaningsError):
            raise self._graph
        if isinstance(self._graph, Graph):
            return Float64Meaning(partial(self._evaluate, self._graph), partial(rounding_scale, self._graph))
        from reinproof_spec.models.precise import Float64Program

        program = Float64Program(self._scores.program)
        return Float64Meaning(program.run, program.rounding_scale)

    def results_in_onnxruntime(self, received: Array, is_batched: bool = True) -> list[Array]:
        """What the file gives row by row, and what its batched form gives, finite or not."""
        forms = [self._run_row_by_row, *([self._run] if is_batched and self.batched else [])]
        return [run(received) for run in forms]

    def run_as_exported(self, one_input: Array) -> Array:
        """The unedited file's output at batch 1, flattened: the actions, if it ends in ArgMax."""
        row = self.receive(one_input).reshape(self.input_size)
        if self.ends_in_argmax:  # ArgMax would hide a NaN
            self._finite(self._run_one(self.single, row), "an output")
        return self._finite(self._run_one(self.exported, row), "an output")

    def graph(self) -> Graph:
        """The scores as a graph. Raises InputError, naming the node, if one of them cannot be bounded."""
        if isinstance(self._graph, InputError):
            raise self._graph
        return self._graph

    def lower(self, value: Tensor, *, order_only: bool = False) -> Tensor:
        """Add the model to a larger graph. With `order_only`, a final softmax gives way to its logits.

        The value must be as the model receives it, except in an integer part of the observation among inputs
        of several types, whose rounding is allowed for here.
        """
        from reinproof_spec.models.lowering import lower_program, simplified
        from reinproof_spec.models.scores import in_order_only

        with about(self.network, self.path):
            program, heads, softmaxes = in_order_only(self._scores) if order_only else self._scores
            program = simplified(program)
            if program.outputs not in self._compared:
                self._compare(program)
            outputs = lower_program(program, self._rounded(value) if self._mixed else value)
            for at in range(max(heads, 1) if softmaxes else 0):
                outputs[at] = with_softmax_error(outputs[at], softmaxes)
            return concatenate(outputs)

    def probe(self) -> tuple[Array, Array]:
        """Fixed inputs of several sizes, and the unedited file's scores for each of them alone."""
        return self._probe

    @cached_property
    def _probe(self) -> tuple[Array, Array]:
        noise = np.random.default_rng(0).normal(size=(len(_PROBE_SCALES), self.input_size))
        scaled = noise * np.array(_PROBE_SCALES)[:, None]
        is_index = [may_be_index(part.dtype) for part in self.inputs]
        rows = self.receive(np.where(np.repeat(is_index, [it.size for it in self.inputs]), noise > 0, scaled))
        try:
            return rows, self._run_row_by_row(rows)
        except RunError as error:
            raise InputError(str(error).removeprefix(f"{self.path}: ")) from None

    @cached_property
    def _batching(self) -> _Batching:
        """A batched form is used only if it gives, on the probe inputs, what the unedited file gives."""
        from reinproof_spec.models.batching import SCORES, batched_model

        program = self._scores.program
        if not (content := batched_model(program)):
            return _Batching()
        widest = max(program.size(it) for it in [*program.inputs, *program.producers] if it in program.shapes)
        rows_per_call = max(1, min(max(_CACHED_NUMBERS // widest, 64), _MOST_NUMBERS // widest))
        runnable, (rows, expected) = Runnable(content, (SCORES,), str(self.path)), self.probe()
        try:
            found = self._run_batched(runnable, rows_per_call, rows)
        except ReinproofError:
            return _Batching()
        agrees = found.shape == expected.shape and not apart(found, expected, _BATCHING_ERROR).any()
        return _Batching(runnable, rows_per_call) if agrees else _Batching()

    @cached_property
    def _mixed(self) -> bool:
        return len({part.dtype for part in self.inputs}) > 1

    @cached_property
    def _scores(self) -> "Scores":
        from reinproof_spec.models.scores import trace_scores

        return self.traced or trace_scores(self.exported, self.network)

    @cached_property
    def _compared(self) -> set[tuple[str, ...]]:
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

    def _evaluate(self, graph: Graph, rows: Array) -> Floats:
        """In the graph a NaN spreads from a branch that is not taken, so such rows are run step by step."""
        results = evaluate(graph, rows)
        if self.network.format_version > 1 and (lost := ~np.isfinite(results).all(axis=1)).any():
            from reinproof_spec.models.precise import Float64Program

            if any(step.operator == "Where" for step in self._scores.program.steps):
                results[lost] = Float64Program(self._scores.program).run(rows[lost])
        return results

    def _compare(self, program: "Program") -> None:
        """Hold the program's graph form to onnxruntime: layer by layer, piece by piece, then as a whole."""
        from reinproof_spec.models.lowering import graph_of, require_same_windows
        from reinproof_spec.models.optimiser import require_faithful_optimiser
        from reinproof_spec.models.scores import exposing

        graph, (rows, found) = graph_of(program), self.probe()
        runtime = self.single if program.outputs == self.single.outputs else exposing(self.exported, program)
        require_same_windows(program)
        require_faithful_optimiser(runtime.content, program, self.feeds)
        if runtime is not self.single:
            found = np.array([self._run_one(runtime, row) for row in rows])
        if fault := unexplained(rows, found, evaluate(graph, rows), partial(rounding_scale, graph)):
            raise TwoMeaningsError(
                f"its graph form differs from onnxruntime: {fault}. No bound on it can be trusted, so please "
                "report this model"
            )
        self._compared.add(program.outputs)

    def _run(self, rows: Array) -> Array:
        if self.batched is None or not len(rows):
            return self._run_row_by_row(self.receive(rows))
        return self._run_batched(self.batched, self.rows_per_call, rows)

    def _run_batched(self, batched: Runnable, rows_per_call: int, rows: Array) -> Array:
        if len(rows) > rows_per_call:
            parts = np.array_split(rows, math.ceil(len(rows) / rows_per_call))
            return np.concatenate([self._run_batched(batched, rows_per_call, part) for part in parts])
        return batched(self._by_name(self.receive(rows)))[0]

    def _run_row_by_row(self, rows: Array) -> Array:
        results = [self._run_one(self.single, row) for row in rows]
        if any(result.size != self.output_size for result in results):
            raise RunError(f"{self.path}: the size of the output changes with the input")
        scores = np.array(results).reshape(len(rows), self.output_size)
        return scores if scores.dtype.kind == "f" else scores.astype(np.float32)

    def _run_one(self, runnable: Runnable, row: Array) -> Array:
        parts = self._by_name(row)
        shaped = {each.name: parts[each.name].reshape(each.shape) for each in self.inputs}
        return np.concatenate(runnable({**self.feeds, **shaped}), axis=None)

    def _by_name(self, received: Array) -> dict[str, Array]:
        parts = zip(self.inputs, self.split_input(received), strict=True)
        return {each.name: np.ascontiguousarray(part, each.dtype) for each, part in parts}

    def _rounded(self, value: Tensor) -> Tensor:
        parts = [value.view(index) for index in self.split_input(value.index.ravel())]
        for at, each in enumerate(self.inputs):
            if (limits := integer_range(each.dtype)) and each.kind != "state":
                parts[at] = clip(combine([(parts[at], 1.0)], roundings=0, absolute=0.5), *limits)
        return concatenate(parts)

    def _as_type(self, values: Array, dtype: np.dtype[Any]) -> Array:
        if values.dtype != dtype:
            values = converted(values if dtype.kind == "f" else self._finite(values, "an input"), dtype)
        return self._finite(values, "an input") if dtype.kind == "f" else values

    def _finite(self, values: Array, what: str) -> Array:
        if not np.isfinite(values).all():
            raise NotFiniteError(f"{self.path}: {what} of the model is NaN or infinite")
        return values


@contextmanager
def about(network: Network, path: Path) -> Iterator[None]:
    """Give an InputError the model's file, and the place in the spec that names it."""
    try:
        yield
    except InputError as error:
        kind = TwoMeaningsError if isinstance(error, TwoMeaningsError) else InputError
        raise kind(f"{path}: {error.message}", error.place or network.place) from None


def _split(rows: Array, sizes: Sequence[int]) -> list[Array]:
    return [rows[..., start:stop] for start, stop in pairwise([0, *accumulate(sizes)])]
