"""A graph's nodes as torch tensors, ready to be evaluated, bounded and differentiated."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor, nn

from reinproof.bounds import maps
from reinproof.bounds.activation_relaxation import ActivationRelaxation
from reinproof.bounds.relaxations import RELAXATIONS, function_of
from reinproof_spec.graph import nodes
from reinproof_spec.graph.nodes import Graph, Input

# Added to every node's relative error, to cover the float64 rounding of the bound's own arithmetic.
OWN_ROUNDING = 2.0**-32


@dataclass(frozen=True)
class Affine:
    size: int
    terms: tuple[tuple[int, maps.Map], ...]
    bias: Tensor
    bias_magnitude: Tensor
    relative_error: float = 0.0
    absolute_error: float = 0.0

    @cached_property
    def absolute_terms(self) -> tuple[tuple[int, maps.Map], ...]:
        return tuple((source, linear_map.absolute()) for source, linear_map in self.terms)

    def linear(self, values: list[Tensor]) -> Tensor:
        return _sum_terms(self.terms, values)

    def absolute(self, values: list[Tensor]) -> Tensor:
        return _sum_terms(self.absolute_terms, values)


@dataclass(frozen=True)
class Activation:
    size: int
    source: int
    relaxation: ActivationRelaxation
    relative_error: float = 0.0
    absolute_error: float = 0.0
    argument_error: float = 0.0

    def enclose(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """From the source's interval to this node's, with its magnitude and its rounding allowance."""
        least, greatest = self.relaxation.image(lower, upper)
        magnitude = torch.maximum(-least, greatest)
        error = self.relative_error * magnitude + self.absolute_error
        if self.argument_error:
            error = error + self.argument_error * torch.maximum(-lower, upper)
        return least - error, greatest + error, magnitude + error, error


Node = Input | Affine | Activation


def _sum_terms(terms: tuple[tuple[int, maps.Map], ...], values: list[Tensor]) -> Tensor:
    first, *others = (linear_map(values[source]) for source, linear_map in terms)
    return sum(others, first)


@dataclass(frozen=True, eq=False)
class Network:
    nodes: tuple[Node, ...]
    graph: Graph | None = None
    is_estimate: bool = False  # a graph in less than float64, whose bounds are only approximate
    may_compile: bool = True  # loading the kernels takes half a second, which a few bounds never repay

    @staticmethod
    def from_graph(graph: Graph, device: str = "cpu", dtype: torch.dtype = torch.float64) -> "Network":
        """Return a network whose bounds cover a float32 runtime, provided that `dtype` is float64."""
        return Network(
            tuple(_convert(node, dtype, device) for node in graph.nodes), graph, dtype != torch.float64
        )

    @staticmethod
    def from_modules(modules: nn.Sequential, input_shape: tuple[int, ...]) -> "Network":
        """Return a differentiable view of the modules' current parameters, with no rounding allowance.

        It is cheap, and holds intermediate results, so a trainer makes a new one for each gradient step.
        """
        shape = input_shape
        result: list[Node] = [Input(torch.Size(shape).numel())]
        for module in modules.modules():
            last = len(result) - 1
            match module:
                case nn.Sequential() | nn.Flatten() | nn.Identity():
                    pass
                case nn.Unflatten():
                    shape = tuple(int(size) for size in module.unflattened_size)
                case _ if function := function_of(module):
                    result.append(Activation(result[last].size, last, RELAXATIONS[function]))
                case nn.Linear() | nn.Conv2d():
                    linear_map, shape = _module_map(module, shape)
                    bias = module.weight.new_zeros(shape[0]) if module.bias is None else module.bias
                    bias = bias.repeat_interleave(torch.Size(shape[1:]).numel())
                    result.append(Affine(len(bias), ((last, linear_map),), bias, bias.detach().abs()))
                case _:
                    raise TypeError(f"cannot bound a {type(module).__name__} module")
        return Network(tuple(result))

    def __call__(self, inputs: Tensor) -> Tensor:
        values = [inputs]
        for node in self.nodes:
            if isinstance(node, Affine):
                values.append(node.linear(values) + node.bias)
            elif isinstance(node, Activation):
                values.append(node.relaxation(values[node.source]))
        return values[-1]

    @property
    def input_size(self) -> int:
        return self.nodes[0].size

    @property
    def output_size(self) -> int:
        return self.nodes[-1].size

    @cached_property
    def widest(self) -> int:
        return max(node.size for node in self.nodes)

    @cached_property
    def activations(self) -> dict[int, Activation]:
        return {index: node for index, node in enumerate(self.nodes) if isinstance(node, Activation)}

    @cached_property
    def neurons(self) -> dict[int, slice]:
        """Map each activation node to its slice of the list of all neurons."""
        ends = accumulate(node.size for node in self.activations.values())
        return {
            index: slice(end - node.size, end)
            for (index, node), end in zip(self.activations.items(), ends, strict=True)
        }

    @cached_property
    def neuron_count(self) -> int:
        return sum(node.size for node in self.activations.values())

    @cached_property
    def depth(self) -> int:
        """The most activations on one path from the input."""
        depths = [0]
        for node in self.nodes[1:]:
            sources = [it for it, _ in node.terms] if isinstance(node, Affine) else []
            deepest = max((depths[source] for source in sources), default=0)
            depths.append(depths[node.source] + 1 if isinstance(node, Activation) else deepest)
        return depths[-1]

    @cached_property
    def pre_activations(self) -> dict[int, list[ActivationRelaxation]]:
        """Map each node that feeds an activation to the relaxations of the activations that it feeds."""
        fed: dict[int, list[ActivationRelaxation]] = {}
        for node in self.activations.values():
            fed.setdefault(node.source, []).append(node.relaxation)
        return fed

    def unstable(self, index: int, lower: Tensor, upper: Tensor) -> Tensor:
        """Say at which of a node's neurons some activation that it feeds is not linear."""
        return torch.stack([it.unstable(lower, upper) for it in self.pre_activations[index]]).any(0)

    @cached_property
    def linear_nodes(self) -> frozenset[int]:
        """The nodes with no activation between them and the input."""
        found = {0}
        for index, node in enumerate(self.nodes):
            if isinstance(node, Affine) and all(source in found for source, _ in node.terms):
                found.add(index)
        return frozenset(found)

    @cached_property
    def as_float32(self) -> "Network":
        """The same network in float32: twice as fast, for searches whose results are confirmed afterwards."""
        last = self.nodes[-1]
        if self.graph is None or self.is_estimate or not isinstance(last, Affine):
            return self
        rough = Network.from_graph(self.graph, str(last.bias.device), torch.float32)
        return replace(rough, may_compile=self.may_compile)


def _convert(node: nodes.Node, dtype: torch.dtype, device: str) -> Node:
    if isinstance(node, Input):
        return node
    errors = (node.relative_error + OWN_ROUNDING, node.absolute_error)
    if isinstance(node, nodes.Activation):
        return Activation(node.size, node.source, RELAXATIONS[node.function], *errors, node.argument_error)
    terms = tuple((source, maps.to_torch(linear_map, dtype, device)) for source, linear_map in node.terms)
    bias = torch.tensor(node.bias, dtype=dtype, device=device)
    return Affine(node.size, terms, bias, bias.new_tensor(node.bias_magnitude), *errors)


def _module_map(module: nn.Linear | nn.Conv2d, shape: tuple[int, ...]) -> tuple[maps.Map, tuple[int, ...]]:
    if isinstance(module, nn.Linear):
        return maps.Dense(module.weight), (module.out_features,)
    if isinstance(module.padding, str) or module.padding_mode != "zeros":
        raise TypeError("a Conv2d module needs numeric zero padding")
    geometry = zip(shape[1:], module.padding, module.dilation, module.kernel_size, module.stride, strict=True)
    sides = [
        (side + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for side, pad, gap, kernel, step in geometry
    ]
    output_shape = (module.out_channels, *sides)
    convolution = maps.Convolution(
        module.weight, shape, output_shape, module.stride, module.padding * 2, module.dilation, module.groups
    )
    return convolution, output_shape
