"""Keeps a small file with a huge Loop, Pad or Expand from hanging us or exhausting the memory.

onnxruntime can be neither capped nor interrupted while it folds constants. So a model whose shapes do not
show it to be small is first loaded in another process, under the operating system's limits.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import onnx

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError, ReinproofError
from reinproof_spec.limits import MAX_MODEL_MEMORY, MAX_MODEL_SECONDS
from reinproof_spec.models.batching import ONE_STEP_A_RESULT, STATICALLY_SHAPED
from reinproof_spec.models.program import LARGE_TENSOR

_SMALL_NUMBERS = 2**25
_SMALL_PRODUCTS = 2**32
_COPIES_OF_WEIGHTS = 16
_BYTES_A_SECOND = 2**24
_OUT_OF_MEMORY = ("Failed to allocate", "bad_alloc")
_WAY_OUT = "Look for a huge Loop, Pad, Expand, Tile or ConstantOfShape"


def is_statically_small(model: onnx.ModelProto, feeds: Mapping[str, Array], file_bytes: int) -> bool:
    """Whether every shape follows from the inputs', and all are small but for the weights in the file."""
    graph, known = model.graph, {*STATICALLY_SHAPED, "Constant"}
    if model.functions or graph.sparse_initializer:
        return False
    if any(node.domain or node.op_type not in known for node in graph.node):
        return False
    if any(node.op_type in ("GRU", "LSTM") and not any(node.output[:1]) for node in graph.node):
        return False  # only the first output's size shows how long the sequence is
    shapes = _inferred_shapes(model, feeds)
    if any(name not in shapes for node in graph.node for name in (*node.input, *node.output) if name):
        return False
    numbers = sum(map(math.prod, shapes.values()))
    products = sum(
        math.prod(shapes[output]) * _steps_for_each_result(node, shapes)
        for node in graph.node
        for output in filter(None, node.output)
    )
    return numbers <= _SMALL_NUMBERS + file_bytes // 4 and products <= _SMALL_PRODUCTS


def _steps_for_each_result(node: onnx.NodeProto, shapes: Mapping[str, list[int]]) -> int:
    """No statically shaped operator takes more than the size of its largest input."""
    inputs = [shapes[name] for name in node.input if name]
    if node.op_type in ONE_STEP_A_RESULT:
        return len(inputs)
    if node.op_type in ("Gemm", "MatMul"):
        return max((length for shape in inputs for length in shape), default=1)
    return max(map(math.prod, inputs[1:] if node.op_type == "Conv" else inputs), default=1)


def _inferred_shapes(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> dict[str, list[int]]:
    """From the nodes alone, since the shapes that a file declares could be false."""
    bare = onnx.ModelProto(ir_version=10, opset_import=model.opset_import)
    bare.graph.node.extend(model.graph.node)
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) < LARGE_TENSOR:
            bare.graph.initializer.append(tensor)
        else:  # no shape depends on its values
            bare.graph.input.append(
                onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    for name, value in feeds.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        bare.graph.input.append(onnx.helper.make_tensor_value_info(name, element, value.shape))
    try:
        graph = onnx.shape_inference.infer_shapes(bare).graph
    except (ValueError, RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for tensor in (*graph.input, *graph.value_info):
        shapes[tensor.name] = [length.dim_value for length in tensor.type.tensor_type.shape.dim]
        if not tensor.type.tensor_type.HasField("shape"):
            del shapes[tensor.name]
    return {name: shape for name, shape in shapes.items() if min(shape, default=1) > 0}


def try_within_limits(load: Callable[[], object], weight_bytes: int) -> None:
    """Call `load` in a process with limited time and memory, and raise its fault here as an InputError."""
    if sys.platform == "win32":  # which has no such limits, and runs neither check nor verify
        return
    seconds = MAX_MODEL_SECONDS + weight_bytes // _BYTES_A_SECOND
    memory = MAX_MODEL_MEMORY + _COPIES_OF_WEIGHTS * weight_bytes
    call = pickle.dumps(load)
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import _perform; _perform({seconds}, {memory})"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # or Ctrl-C would read as a crash
    )
    with ThreadPoolExecutor(1) as threads:
        try:
            exchange = threads.submit(child.communicate, call)
            while not wait([exchange], 0.05).done:  # short waits, between which a caller can end this thread
                pass
        finally:
            child.kill()
    if child.returncode == -signal.SIGXCPU:
        raise InputError(f"a first run of the model exceeds the limit of {seconds} CPU seconds. {_WAY_OUT}")
    if child.returncode:
        fault = (
            exchange.result()[1].decode(errors="replace").strip()
            or f"it crashes onnxruntime ({child.returncode})"
        )
        if any(words in fault for words in _OUT_OF_MEMORY):
            fault = f"a first run of the model exceeds the limit of {memory / 2**30:.1f} GiB. {_WAY_OUT}"
        raise InputError(fault)


def _perform(seconds: int, memory: int) -> None:
    import resource

    # Only the fault is to reach the parent, and nothing that a library prints.
    report = os.fdopen(os.dup(2), "w", errors="backslashreplace")
    os.dup2(1, 2)
    load = pickle.load(sys.stdin.buffer)
    statistics = Path("/proc/self/statm")
    in_use = int(statistics.read_text().split()[0]) * resource.getpagesize() if statistics.exists() else 0
    limits = {
        resource.RLIMIT_CPU: math.ceil(sum(os.times()[:2])) + seconds,
        resource.RLIMIT_AS: in_use + memory,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        with suppress(ValueError, OSError):  # a lower limit is already in force
            resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))
    try:
        load()
    except (ReinproofError, MemoryError) as error:
        print(_OUT_OF_MEMORY[0] if isinstance(error, MemoryError) else error, file=report, flush=True)
        sys.exit(1)
    except UnicodeDecodeError:
        pass  # the parent meets it too, and explains it
