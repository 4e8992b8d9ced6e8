"""auto_LiRPA 0.3 on today's torch and NumPy.

Its release pins a torch that is years old, so it is installed with `--no-deps`, and four names that have
changed since are put back before it is imported.
"""

import sys
import types
import warnings
from functools import cache

import numpy as np
import torch
from torch import nn


@cache
def auto_lirpa():
    import torch.onnx.symbolic_helper
    from torch.onnx._internal.torchscript_exporter.symbolic_helper import _node_get

    set_operations = types.ModuleType("numpy.lib.arraysetops")
    set_operations.isin = np.isin
    sys.modules[set_operations.__name__] = set_operations
    torch.onnx.symbolic_helper._set_opset_version = lambda version: None
    torch._C.Node.__getitem__ = _node_get
    recursion_limit = sys.getrecursionlimit()
    with warnings.catch_warnings(action="ignore"):
        import auto_LiRPA
    sys.setrecursionlimit(recursion_limit)  # it sets a million, at which deep input overflows the C stack
    members = auto_LiRPA.BoundedModule._named_members  # torch now also passes `remove_duplicate`
    auto_LiRPA.BoundedModule._named_members = lambda *given, remove_duplicate=True, **named: members(
        *given, **named
    )
    return auto_LiRPA


class Lirpa:
    """A torch module under auto_LiRPA. `example` is a batch of one input."""

    def __init__(self, module: nn.Module, example: torch.Tensor, **options) -> None:
        with warnings.catch_warnings(action="ignore"):
            self.bounded = auto_lirpa().BoundedModule(module, example, bound_opts=options)

    def bounds(self, center, radius, *, norm=np.inf, rows=None, method="CROWN", upper=True):
        """Return the lower and upper bounds of the outputs, or of [batch, rows, outputs] combinations."""
        library = auto_lirpa()
        ball = library.BoundedTensor(center, library.PerturbationLpNorm(norm=norm, eps=radius))
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            return self.bounded.compute_bounds(x=(ball,), C=rows, method=method, bound_upper=upper)
