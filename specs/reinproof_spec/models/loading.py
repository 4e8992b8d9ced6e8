"""Puts a `Model` together from its file."""

from functools import partial
from pathlib import Path

import onnx

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Network
from reinproof_spec.limits import MAX_TENSOR_SIZE
from reinproof_spec.models.ambiguity import require_unambiguous
from reinproof_spec.models.files import ReadModel, read_model
from reinproof_spec.models.first_run import is_statically_small, try_within_limits
from reinproof_spec.models.inputs import ModelInput
from reinproof_spec.models.model import Model
from reinproof_spec.models.scores import exposing, scores_of, trace_output
from reinproof_spec.models.sessions import Runnable
from reinproof_spec.models.signature import check_declaration, chosen_output, input_values


def load(network: Network, path: Path) -> Model:
    read = read_model(path)
    require_unambiguous(read.proto)
    feeds, fixed = input_values(read.proto.graph, network)
    if not is_statically_small(read.proto, feeds | fixed, len(read.content)):
        try_within_limits(partial(_try_every_form, network, path, read.content), len(read.content))
    return _build(network, path, read)


def _try_every_form(network: Network, path: Path, content: bytes) -> None:
    _ = _build(network, path, ReadModel(onnx.ModelProto.FromString(content), content, ())).batched


def _build(network: Network, path: Path, read: ReadModel) -> Model:
    proto = read.proto
    whole = trace_output(proto, network, chosen_output(proto, network))
    check_declaration(network, whole)
    traced = scores_of(whole)
    scores, heads, _ = traced
    head_sizes = tuple(map(scores.size, scores.outputs[:heads]))
    output_shape = (1, sum(head_sizes)) if heads > 1 else scores.shapes[scores.outputs[0]]
    output_size = scores.size(*scores.outputs)
    if not 0 < output_size <= MAX_TENSOR_SIZE:
        raise InputError(f"the output has {output_size:,} numbers, and must have 1 to {MAX_TENSOR_SIZE:,}")
    exported = Runnable(read.content, whole.outputs, str(path))
    sources = {source.input: source for source in network.sources}
    feeds, fixed = input_values(proto.graph, network)
    model = Model(
        network=network,
        path=path,
        files=read.files,
        inputs=tuple(
            ModelInput(it, whole.shapes[it], whole.dtypes[it], sources.get(it)) for it in whole.inputs
        ),
        output_shape=output_shape,
        head_sizes=head_sizes,
        exported=exported,
        feeds={name: value for name, value in (feeds | fixed).items() if name not in whole.inputs},
        single=exposing(exported, scores) if heads else exported,
        traced=traced,
    )
    model.probe()  # the unedited file must run too
    return model
