"""What `supports` answers, by the standard's name for each capability."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from reinproof_spec.errors import InputError

_EARLIEST_OPSET = 7  # that onnxruntime undertakes to run
_FOLDED = ("Constant", "ConstantOfShape", "Shape")  # their results do not depend on the input's values


def _opset_versions() -> list[str]:
    import numpy as np
    import onnx

    from reinproof_spec.models.program import assemble
    from reinproof_spec.models.sessions import Session

    node, inputs = onnx.helper.make_node("Relu", ["x"], ["y"]), {"x": (np.dtype(np.float32), [1])}
    latest = _EARLIEST_OPSET
    with suppress(InputError):
        for opset in range(_EARLIEST_OPSET, onnx.defs.onnx_opset_version() + 1):
            Session(assemble([node], inputs, ["y"], {}, opset).SerializeToString())
            latest = opset
    return [str(_EARLIEST_OPSET), str(latest)]


def _element_types() -> list[str]:
    from reinproof_spec.models.tracing import MODELLED_REALS

    return [*MODELLED_REALS, "real"]


def _operators() -> list[str]:
    from reinproof_spec.models.lowering import RULES

    return sorted({*RULES, *_FOLDED})


CAPABILITIES: dict[str, Callable[[], Sequence[str]]] = {
    "--onnx-opset-versions": _opset_versions,
    "--onnx-element-types": _element_types,
    "--onnx-operators": _operators,
    "--vnnlib-versions": lambda: ["1.0", "2.0"],
    "--hidden-node-theories": lambda: ["NH"],
    "--multiple-input-output-theories": lambda: ["SIO"],
    "--multiple-network-theories": lambda: ["SNET"],
    "--multiple-node-comparison-theories": lambda: ["SNC"],
    # Any linear comparison of outputs is read, but LIN would also promise those of several inputs.
    "--arithmetic-complexity-theories": lambda: ["BND", "OUTC"],
    "--optimised-disjunctive-reasoning": lambda: ["false"],
    "--serialise-assignments": lambda: ["true"],
    "--unsat-proofs": lambda: ["false"],  # a certificate is not in the standard's proof format
}
