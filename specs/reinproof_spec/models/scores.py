"""The part of a model that gives its scores, and a way to have onnxruntime show them."""

from dataclasses import replace

import onnx

from reinproof_spec.language.spec import Network
from reinproof_spec.models.heads import before_argmax, before_softmax
from reinproof_spec.models.program import Program
from reinproof_spec.models.sessions import Runnable
from reinproof_spec.models.signature import example_feeds
from reinproof_spec.models.tracing import trace, without_functions


def scores_of(whole: Program) -> tuple[Program, bool, int]:
    """The scores' program, whether an ArgMax was left off its end, and how many softmax-like operations."""
    scores = before_argmax(whole)
    if scores is None:
        return whole, False, 0
    logits, operations = before_softmax(scores)
    return logits, True, operations


def trace_scores(exported: Runnable, network: Network) -> tuple[Program, int]:
    """The program for `Model.run`'s result, and the number of softmax-like operations left off its end."""
    proto = onnx.ModelProto.FromString(exported.content)
    scores, _, operations = scores_of(trace(proto, example_feeds(proto.graph, network), exported.output))
    return scores, operations


def exposing(exported: Runnable, scores: Program) -> Runnable:
    """The exported model with its scores as a further output."""
    proto = without_functions(onnx.ModelProto.FromString(exported.content))
    if all(output.name != scores.output for output in proto.graph.output):
        proto.graph.output.append(onnx.ValueInfoProto(name=scores.output))
    return replace(exported, content=proto.SerializeToString(), output=scores.output)
