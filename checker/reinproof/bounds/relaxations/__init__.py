"""The relaxation of each of the graph's activations, as docs/format/bounds.md defines them."""

from torch import nn

from reinproof.bounds.activation_relaxation import ActivationRelaxation, Relu
from reinproof.bounds.relaxations import elementary, rectifiers
from reinproof.bounds.relaxations.product import Product
from reinproof.bounds.relaxations.step import Step
from reinproof_spec.graph.nodes import Function

RELAXATIONS: dict[Function, ActivationRelaxation] = {
    "relu": Relu(),
    "step": Step(),
    "product": Product(),
    "square": elementary.Square(),
    "cube": elementary.Cube(),
    "reciprocal": elementary.Reciprocal(),
    "rsqrt": elementary.ReciprocalRoot(),
    "exp": elementary.Exp(),
    "tanh": elementary.Tanh(),
    "sin": elementary.Sin(),
    "cos": elementary.Cos(),
    "softplus": rectifiers.Softplus(),
    "silu": rectifiers.Silu(),
    "gelu": rectifiers.Gelu(),
    "gelu_tanh": rectifiers.TanhGelu(),
    "mish": rectifiers.Mish(),
}
_MODULES: dict[type[nn.Module], Function] = {
    nn.ReLU: "relu",
    nn.Tanh: "tanh",
    nn.SiLU: "silu",
    nn.Mish: "mish",
}


def function_of(module: nn.Module) -> Function | None:
    """Return the activation that a torch module computes, if it is one of the graph's."""
    match module:
        case nn.GELU():
            return "gelu_tanh" if module.approximate == "tanh" else "gelu"
        case nn.Softplus(beta=1, threshold=20):
            return "softplus"
    return next((function for kind, function in _MODULES.items() if isinstance(module, kind)), None)
