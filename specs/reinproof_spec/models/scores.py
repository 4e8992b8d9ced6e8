"""The part of a model that gives its scores, and a way to have onnxruntime show them."""

from dataclasses import replace
from typing import NamedTuple

import onnx

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Network
from reinproof_spec.models.heads import before_argmax, before_softmax
from reinproof_spec.models.program import Program
from reinproof_spec.models.sessions import Runnable
from reinproof_spec.models.signature import bound_inputs, fed_back, input_values
from reinproof_spec.models.tracing import trace, without_functions


class Scores(NamedTuple):
    program: Program  # its outputs are the scores of each head, then each next state
    heads: int  # how many ArgMax nodes were left off its end
    softmaxes: int  # the most softmax-like operations that were left off before one of them


def trace_output(proto: onnx.ModelProto, network: Network, output: str) -> Program:
    """The program for one of the file's outputs, followed by the next state of each memory."""
    feeds, fixed = input_values(proto.graph, network)
    whole = trace(proto, feeds, fixed, [output, *fed_back(proto.graph, network)])
    if not whole.varies(output):
        raise InputError(f'the output {output!r} ignores the input. Pick another with (output "NAME")')
    return replace(
        whole, inputs=bound_inputs(network, whole, list(feeds)), format_version=network.format_version
    )


def scores_of(whole: Program) -> Scores:
    output, *states = whole.outputs
    heads = [before_softmax(whole, head) for head in before_argmax(whole, output)]
    if not heads:
        return Scores(whole, 0, 0)
    logits, softmaxes = zip(*heads, strict=True)
    return Scores(whole.up_to([*logits, *states]), len(heads), max(softmaxes))


def trace_scores(exported: Runnable, network: Network) -> Scores:
    """The program for `Model.run`'s result."""
    return scores_of(trace_output(onnx.ModelProto.FromString(exported.content), network, exported.outputs[0]))


def in_order_only(scores: Scores) -> Scores:
    """The same, with a final softmax left off even if no ArgMax followed it."""
    if scores.heads:
        return scores
    output, *states = scores.program.outputs
    logits, softmaxes = before_softmax(scores.program, output)
    return Scores(scores.program.up_to([logits, *states]), 0, softmaxes)


def exposing(exported: Runnable, scores: Program) -> Runnable:
    """The exported model with its scores as further outputs."""
    proto = without_functions(onnx.ModelProto.FromString(exported.content))
    shown = {output.name for output in proto.graph.output}
    hidden = (name for name in dict.fromkeys(scores.outputs) if name not in shown)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in hidden)
    return replace(exported, content=proto.SerializeToString(), outputs=scores.outputs)
