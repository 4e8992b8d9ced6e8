"""Refuses a file that onnxruntime would read in one way, and we in another.

Comparing outputs on a few inputs cannot find such a difference, since it may lie behind a ReLU that
is inactive on those inputs.
"""

from collections.abc import Iterator

import onnx

from reinproof_spec.errors import InputError
from reinproof_spec.models.program import Step

_RUNTIME_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.", "org.pytorch.aten")


def require_unambiguous(model: onnx.ModelProto) -> None:
    for fault in (*_opsets(model), *_names(model.graph), *_functions(model)):
        raise InputError(f"{fault}, so runtimes disagree on what it computes. Export the model again")


def _opsets(model: onnx.ModelProto) -> Iterator[str]:
    for owner in (model, *model.functions):
        versions: dict[str, set[int]] = {}
        for entry in owner.opset_import:
            versions.setdefault(entry.domain or "ai.onnx", set()).add(entry.version)
        nodes = model.graph.node if isinstance(owner, onnx.ModelProto) else owner.node
        for node in (step.node for outer in nodes for step in Step(outer).with_nested()):
            domain = node.domain or "ai.onnx"
            if len({_defined_in(node, version) for version in versions.get(domain, ())}) > 1:
                yield f"it imports two versions of {domain!r}, which differ on {node.op_type!r}"


def _defined_in(node: onnx.NodeProto, version: int) -> int:
    """The version in which the operator last changed. One that the standard lacks may change in any."""
    try:
        domain = "" if node.domain == "ai.onnx" else node.domain
        return onnx.defs.get_schema(node.op_type, version, domain).since_version
    except (onnx.defs.SchemaError, TypeError):
        return version


def _names(graph: onnx.GraphProto) -> Iterator[str]:
    definitions = [
        *((tensor.name, tensor) for tensor in graph.initializer),
        *((tensor.values.name, tensor) for tensor in graph.sparse_initializer),
        *((name, node) for node in graph.node for name in node.output if name),
    ]
    first: dict[str, object] = {}
    for name, definition in definitions:
        if first.setdefault(name, definition) is not definition and first[name] != definition:
            yield f"it gives the tensor {name!r} two values"


def _functions(model: onnx.ModelProto) -> Iterator[str]:
    """A runtime prefers its own operator to a function's body, and onnx's inliner drops default values."""
    defaults: dict[tuple[str, str], set[str]] = {}
    for function in model.functions:
        if not function.domain or function.domain.startswith(_RUNTIME_DOMAINS):
            yield f"it defines its own {function.name!r} among the runtime's operators"
        names = defaults.setdefault((function.domain, function.name), set())
        names.update(attribute.name for attribute in function.attribute_proto)
    nodes = (node for owner in (model.graph, *model.functions) for node in owner.node)
    for call in (step.node for node in nodes for step in Step(node).with_nested()):
        given = {attribute.name for attribute in call.attribute if not attribute.ref_attr_name}
        for name in sorted(defaults.get((call.domain, call.op_type), set()) - given):
            yield f"it leaves the attribute {name!r} of its function {call.op_type!r} to a default"
