"""VNN-LIB 2.0's `declare-network`, for a network of one input and one output."""

from reinproof_spec.language import values
from reinproof_spec.language.clauses import Clauses
from reinproof_spec.language.spec import NetworkDeclaration, TensorDeclaration
from reinproof_spec.language.syntax import Form

_ELEMENT_TYPES = (
    "Real",
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_UNSUPPORTED = {
    "declare-hidden": "hidden nodes are not supported; export the node as the model's output",
    **dict.fromkeys(("equal-to", "isomorphic-to"), "relations between networks are not supported"),
}


def read_declaration(form: Form) -> NetworkDeclaration:
    if not form.items:
        raise form.error("write (declare-network NAME (declare-input ...) (declare-output ...))")
    name = values.name(form.items[0], "the network's name")
    clauses = Clauses(
        form,
        "declare-network",
        form.items[1:],
        many=("declare-input", "declare-output"),
        misplaced=_UNSUPPORTED,
    )
    declared_input, declared_output = _tensor(clauses, "declare-input"), _tensor(clauses, "declare-output")
    if declared_input.name == declared_output.name:
        raise clauses.form("declare-output").error("the input and the output have the same name")
    return NetworkDeclaration(name, declared_input, declared_output, place=form.place)


def _tensor(clauses: Clauses, head: str) -> TensorDeclaration:
    form = clauses.form(head, "NAME TYPE [SHAPE]")
    for extra in clauses.every(head)[1:]:
        raise extra.error(f"a second ({head} ...) is not supported: a network has one input and one output")
    name, element_type, shape, *onnx_name = form.take("NAME", "TYPE", "[SHAPE]", optional='"ONNX-NAME"')
    return TensorDeclaration(
        values.name(name, "the tensor's name"),
        values.keyword(element_type, "a supported element type", _ELEMENT_TYPES),
        values.shape(shape),
        values.string(onnx_name[0], "the name in the ONNX file") if onnx_name else None,
        place=form.place,
    )
