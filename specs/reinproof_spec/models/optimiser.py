"""Refuses a model whose function onnxruntime's optimiser changes.

A faulty rewrite may show only in a small corner of the inputs, since the layers around it hide it elsewhere.
So the optimised graph is cut at the tensors that it shares with the original, and each piece is compared with
the graph form of the same piece, on its own, on random values of many sizes.
"""

import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from reinproof_spec.arrays import Array
from reinproof_spec.graph.evaluation import evaluate, rounding_scale
from reinproof_spec.models.differences import TwoMeaningsError, unexplained
from reinproof_spec.models.inputs import converted, may_be_index
from reinproof_spec.models.lowering import graph_of
from reinproof_spec.models.program import WINDOWED, Program, Step, prune
from reinproof_spec.models.sessions import Level, Session
from reinproof_spec.models.tracing import in_order

_SCALES = (1e-2, 1.0, 30.0, 1e3, 1e6)
_NUMBERS_A_SCALE, _MOST_ROWS_A_SCALE = 2**12, 8
_CUT = "reinproof.cut."


def require_faithful_optimiser(model: bytes, program: Program, fixed: Mapping[str, Array]) -> None:
    """`model` has the program's outputs among its own, and `fixed` holds its other inputs."""
    levels = [Level.ORT_ENABLE_ALL]
    if any(step.operator in WINDOWED for step in program.steps):
        # The last level rearranges images in memory, which leaves few tensors to cut at.
        levels.append(Level.ORT_ENABLE_EXTENDED)
    for level in levels:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "optimised.onnx"
            Session(model, level, save_to=path)
            _compare_pieces(path, program, fixed)


def _compare_pieces(path: Path, program: Program, fixed: Mapping[str, Array]) -> None:
    optimised = onnx.ModelProto.FromString(path.read_bytes())
    steps = in_order(optimised.graph)
    # The graph form holds a square root only as a divisor.
    shared = [
        name
        for step in steps
        for name in step.outputs
        if name in program.producers
        and program.dtypes[name].kind == "f"
        and program.producers[name].operator != "Sqrt"
    ]
    if not shared:
        return
    cuts, sources = _common_cuts(steps, program, shared)
    values = _random_values([*program.inputs, *cuts], program)
    results = _run_cut(optimised, path, cuts, shared, values, fixed)
    for name in shared:
        piece = program.between(sorted(sources[name]), [name])
        rows = np.hstack([values[it].reshape(len(values[it]), -1) for it in piece.inputs], dtype=np.float64)
        graph = graph_of(piece)
        if fault := unexplained(rows, results[name], evaluate(graph, rows), partial(rounding_scale, graph)):
            operators = ", ".join(dict.fromkeys(step.operator for step in piece.steps))
            refusal = piece.steps[-1].refusal(
                f"ends a part ({operators}) that onnxruntime's default session computes unlike the ONNX "
                f"standard: {fault}. Write that part another way, such as a normalisation as one "
                "LayerNormalization"
            )
            raise TwoMeaningsError(refusal.message)


def _common_cuts(
    steps: Sequence[Step], program: Program, shared: Sequence[str]
) -> tuple[list[str], dict[str, set[str]]]:
    """Tensors at which both graphs fall into the same pieces, and the inputs of each piece."""
    cuts = set(shared)
    while True:
        ours, theirs = (_sources(each, {*cuts, *program.inputs}) for each in (program.steps, steps))
        unlike = [(ours[name], theirs[name]) for name in shared if ours[name] != theirs[name]]
        unfit = {cut for one, other in unlike for cut in (one ^ other) & cuts or (one | other) & cuts}
        if not unfit:
            return sorted(cuts), ours
        cuts -= unfit


def _sources(steps: Sequence[Step], cuts: set[str]) -> dict[str, set[str]]:
    """For each tensor, the nearest cuts on whose values it depends."""
    sources: dict[str, set[str]] = {}
    for step in steps:
        reads = () if step.operator in ("Shape", "Size") else step.reads
        found = {cut for name in reads for cut in ({name} if name in cuts else sources.get(name, ()))}
        sources.update(dict.fromkeys(step.outputs, found))
    return sources


def _random_values(names: Sequence[str], program: Program) -> dict[str, Array]:
    """Rows of each scale. Every other row is positive, since a piece may take a square root."""
    repeats = int(np.clip(_NUMBERS_A_SCALE // program.size(*names), 1, _MOST_ROWS_A_SCALE))
    generator, scales, values = np.random.default_rng(0), np.repeat(_SCALES, repeats), {}
    for name in names:
        rows = generator.normal(size=(len(scales), program.size(name))) * scales[:, None]
        rows[::2] = np.abs(rows[::2])
        rows = rows.clip(0, 1) if may_be_index(program.dtypes[name]) else rows
        values[name] = converted(rows, program.dtypes[name]).reshape(len(rows), *program.shapes[name])
    return values


def _run_cut(
    model: onnx.ModelProto,
    path: Path,
    cuts: Sequence[str],
    outputs: Sequence[str],
    values: Mapping[str, Array],
    fixed: Mapping[str, Array],
) -> dict[str, Array]:
    """Each output's rows, where whatever read a cut tensor reads its given values instead."""
    graph, renamed = model.graph, {name: _CUT + name for name in cuts}
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for name, new in renamed.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(values[name].dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(new, element, values[name].shape[1:]))
    del graph.value_info[:], graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    needed = prune(in_order(graph), outputs)  # the file's other outputs may not take such values
    kept = [onnx.NodeProto.FromString(step.node.SerializeToString()) for step in needed]
    del graph.node[:]
    graph.node.extend(kept)
    path.unlink()  # ext4 would wait for the disk if the file were overwritten
    path.write_bytes(model.SerializeToString())  # beside its weights
    session = Session(path, Level.ORT_DISABLE_ALL)
    names = [renamed.get(name, name) for name in values]
    runs = [
        session.run(outputs, {**fixed, **dict(zip(names, map(np.asarray, row), strict=True))})
        for row in zip(*values.values(), strict=True)
    ]
    return {name: np.array([run[at].ravel() for run in runs]) for at, name in enumerate(outputs)}
