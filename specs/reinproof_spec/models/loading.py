"""Puts a `Model` together from its file."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Network
from reinproof_spec.limits import MAX_TENSOR_SIZE
from reinproof_spec.models.ambiguity import require_unambiguous
from reinproof_spec.models.batching import SCORES, batched_model
from reinproof_spec.models.files import read_model
from reinproof_spec.models.first_run import is_statically_small, try_within_limits
from reinproof_spec.models.inputs import ModelInput
from reinproof_spec.models.model import Model, ModelFile
from reinproof_spec.models.scores import exposing, scores_of, trace_output
from reinproof_spec.models.sessions import Runnable
from reinproof_spec.models.signature import check_declaration, chosen_output, input_values

_CACHED_NUMBERS = 2**18  # a layer's values for one call should stay in the processor's cache
_MOST_NUMBERS = 2**25


def load(network: Network, path: Path) -> Model:
    proto, files = read_model(path)
    require_unambiguous(proto)
    feeds, fixed = input_values(proto.graph, network)
    if not is_statically_small(proto, feeds | fixed):
        try_within_limits(partial(_build, network, path, proto, files), proto.ByteSize())
    return _build(network, path, proto, files)


def _build(network: Network, path: Path, proto: onnx.ModelProto, files: tuple[ModelFile, ...]) -> Model:
    whole = trace_output(proto, network, chosen_output(proto, network))
    check_declaration(network, whole)
    scores, heads, _ = scores_of(whole)
    head_sizes = tuple(map(scores.size, scores.outputs[:heads]))
    output_shape = (1, sum(head_sizes)) if heads > 1 else scores.shapes[scores.outputs[0]]
    output_size = scores.size(*scores.outputs)
    if not 0 < output_size <= MAX_TENSOR_SIZE:
        raise InputError(f"the output has {output_size:,} numbers, and must have 1 to {MAX_TENSOR_SIZE:,}")
    exported = Runnable(proto.SerializeToString(), whole.outputs, str(path))
    sources = {source.input: source for source in network.sources}
    feeds, fixed = input_values(proto.graph, network)
    model = Model(
        network=network,
        path=path,
        files=files,
        inputs=tuple(
            ModelInput(it, whole.shapes[it], whole.dtypes[it], sources.get(it)) for it in whole.inputs
        ),
        output_shape=output_shape,
        head_sizes=head_sizes,
        exported=exported,
        feeds={name: value for name, value in (feeds | fixed).items() if name not in whole.inputs},
        single=exposing(exported, scores) if heads else exported,
    )
    model.probe()  # the unedited file must run too
    if batched := batched_model(scores):
        widest = max(
            scores.size(name) for name in [*scores.inputs, *scores.producers] if name in scores.shapes
        )
        rows = max(1, min(max(_CACHED_NUMBERS // widest, 64), _MOST_NUMBERS // widest))
        candidate = replace(model, batched=Runnable(batched, (SCORES,), str(path)), rows_per_call=rows)
        if candidate.batching_agrees():
            return candidate
    return model
