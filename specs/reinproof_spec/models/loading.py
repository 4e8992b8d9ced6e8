"""Puts a `Model` together from its file."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Network
from reinproof_spec.limits import MAX_TENSOR_SIZE
from reinproof_spec.models.ambiguity import require_one_meaning
from reinproof_spec.models.batching import ROWS, SCORES, batched_model
from reinproof_spec.models.files import read_model
from reinproof_spec.models.first_run import is_statically_small, try_within_limits
from reinproof_spec.models.model import Model, ModelFile
from reinproof_spec.models.scores import exposing, scores_of
from reinproof_spec.models.sessions import Runnable
from reinproof_spec.models.signature import check_declaration, chosen_output, example_feeds
from reinproof_spec.models.tracing import trace

_CACHED_NUMBERS = 2**18  # a layer's values for one call should stay in the processor's cache
_MOST_NUMBERS = 2**25


def load(network: Network, path: Path) -> Model:
    proto, files = read_model(path)
    require_one_meaning(proto)
    if not is_statically_small(proto, example_feeds(proto.graph, network)):
        try_within_limits(partial(_build, network, path, proto, files), proto.ByteSize())
    return _build(network, path, proto, files)


def _build(network: Network, path: Path, proto: onnx.ModelProto, files: tuple[ModelFile, ...]) -> Model:
    feeds = example_feeds(proto.graph, network)
    whole = trace(proto, feeds, chosen_output(proto.graph, network))
    check_declaration(network, whole)
    scores, ends_in_argmax, _ = scores_of(whole)
    output_size = math.prod(scores.shapes[scores.output])
    if not 0 < output_size <= MAX_TENSOR_SIZE:
        raise InputError(f"the output has {output_size:,} numbers, and must have 1 to {MAX_TENSOR_SIZE:,}")
    exported = Runnable(proto.SerializeToString(), whole.input, whole.output, str(path))
    model = Model(
        network=network,
        path=path,
        files=files,
        input_shape=whole.shapes[whole.input],
        input_dtype=whole.dtypes[whole.input],
        output_shape=scores.shapes[scores.output],
        ends_in_argmax=ends_in_argmax,
        exported=exported,
        feeds=feeds if len(feeds) > 1 else {},
        single=exposing(exported, scores) if ends_in_argmax else exported,
    )
    model.probe()  # the unedited file must run too
    if batched := batched_model(scores):
        widest = max(math.prod(scores.shapes.get(name, ())) for name in [scores.input, *scores.producers])
        rows = max(1, min(max(_CACHED_NUMBERS // widest, 64), _MOST_NUMBERS // widest))
        candidate = replace(model, batched=Runnable(batched, ROWS, SCORES, str(path)), rows_per_call=rows)
        if candidate.batching_agrees():
            return candidate
    return model
