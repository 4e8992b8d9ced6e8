"""What onnxruntime really gives for a file, and what the bound engine says that it can give."""

import numpy as np
import onnxruntime
import torch

from reinproof import bounds

LEVELS = list(onnxruntime.GraphOptimizationLevel.__members__.values())


def runtime_outputs(source, inputs, level=onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL):
    """The first output of an unedited model (a path or bytes) for each input alone, flattened."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level, options.log_severity_level = 1, level, 4
    session = onnxruntime.InferenceSession(source, options)
    [declared] = session.get_inputs()
    shape = [length if isinstance(length, int) else 1 for length in declared.shape]
    dtype = {"tensor(uint8)": np.uint8, "tensor(int64)": np.int64}.get(declared.type, np.float32)
    feeds = [{declared.name: row.astype(dtype).reshape(shape)} for row in inputs]
    return np.array([session.run(None, feed)[0].ravel() for feed in feeds])


def output_bounds(graph, centers, radius, method="crown"):
    """The lower and upper bound of each output, over the box around each center."""
    network, centers = bounds.Network.from_graph(graph), torch.tensor(centers, dtype=torch.float64)
    identity = torch.eye(graph.output_size, dtype=torch.float64)
    rows = torch.cat([identity, -identity]).expand(len(centers), -1, -1)
    region = bounds.Region.box(centers - radius, centers + radius)
    lower, negated_upper = np.split(bounds.lower_bounds(network, region, rows, method).numpy(), 2, axis=1)
    return lower, -negated_upper
