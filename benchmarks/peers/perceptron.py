"""An ONNX policy as torch modules, which is the form that the peers take."""

import onnx
import torch
from onnx import numpy_helper
from torch import nn


def read_weights(graph: onnx.GraphProto) -> dict[str, torch.Tensor]:
    return {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in graph.initializer}


def read_perceptron(path, skip=("Flatten",)) -> nn.Sequential:
    """For a policy that is a chain of Gemm, Relu and Tanh, once the operators in `skip` are left out."""
    graph = onnx.load(path).graph
    weights, layers = read_weights(graph), []
    for node in graph.node:
        if node.op_type == "Gemm":
            weight, bias = (weights[name] for name in node.input[1:])
            layers.append(nn.Linear(*weight.T.shape))
            layers[-1].load_state_dict({"weight": weight, "bias": bias})
        elif node.op_type not in skip:
            layers.append({"Relu": nn.ReLU, "Tanh": nn.Tanh}[node.op_type]())
    return nn.Sequential(*layers)
