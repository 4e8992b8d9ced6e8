"""The operators that move values without changing them, in NumPy, as the ONNX standard defines them."""

from collections.abc import Callable, Sequence

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.models.program import Program, Step


def move(program: Program, step: Step, operands: Sequence[Array]) -> list[Array]:
    """The step's outputs, from each operand of a Concat or the first of another. The rest are constants."""
    if step.operator == "Concat":
        return [np.concatenate(operands, step.attributes["axis"])]
    if step.operator == "Split":
        axis = step.attributes.get("axis", 0)
        if not all(step.node.output):
            raise step.refusal("leaves one of its parts unnamed. Export the model again")
        ends = np.cumsum([program.shapes[name][axis] for name in step.outputs])
        return np.split(operands[0], ends[:-1], axis)
    return [np.asarray(_MOVES[step.operator](program, step, operands[0]))]


def _gather(program: Program, step: Step, x: Array) -> Array:
    return np.take(x, program.setting(step, "indices", 1), step.attributes.get("axis", 0))


def _gather_elements(program: Program, step: Step, x: Array) -> Array:
    indices = program.setting(step, "indices", 1)
    places = list(np.indices(indices.shape))
    places[step.attributes.get("axis", 0)] = indices
    return x[tuple(places)]


def _gather_nd(program: Program, step: Step, x: Array) -> Array:
    indices = program.setting(step, "indices", 1)
    batches = np.indices(indices.shape[:-1])[: step.attributes.get("batch_dims", 0)]
    return x[(*batches, *np.moveaxis(indices, -1, 0))]


def _slice(program: Program, step: Step, x: Array) -> Array:
    starts, ends = program.setting(step, "starts", 1), program.setting(step, "ends", 2)
    axes = program.setting(step, "axes", 3, range(len(starts)))
    strides = program.setting(step, "steps", 4, [1] * len(starts))
    cuts = [slice(None)] * x.ndim
    for start, end, axis, stride in zip(starts, ends, axes, strides, strict=True):
        cuts[axis] = slice(max(int(start), -x.shape[axis]), int(end), int(stride))
    return x[tuple(cuts)]


def _pad(program: Program, step: Step, x: Array) -> Array:
    """A negative pad crops, and does so first."""
    pads = np.zeros((x.ndim, 2), np.int64)
    axes = list(program.setting(step, "axes", 3, range(x.ndim)))
    pads[axes] = np.reshape(program.setting(step, "pads", 1), (2, -1)).T
    crops = np.maximum(-pads, 0)
    x = x[tuple(slice(first, length - last) for length, (first, last) in zip(x.shape, crops, strict=True))]
    if (mode := step.attributes.get("mode", b"constant").decode()) != "constant":
        return np.pad(x, np.maximum(pads, 0), mode)
    return np.pad(x, np.maximum(pads, 0), constant_values=np.ravel(program.setting(step, "value", 2, 0))[0])


def _depth_to_space(program: Program, step: Step, x: Array) -> Array:
    (count, _, height, width), block = x.shape, step.attributes["blocksize"]
    if step.attributes.get("mode", b"DCR") == b"DCR":
        moved = x.reshape(count, block, block, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        moved = x.reshape(count, -1, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return moved.reshape(count, -1, height * block, width * block)


def _space_to_depth(program: Program, step: Step, x: Array) -> Array:
    (count, depth, height, width), block = x.shape, step.attributes["blocksize"]
    order = (0, 3, 5, 1, 2, 4) if step.attributes.get("mode", b"DCR") == b"DCR" else (0, 1, 3, 5, 2, 4)
    moved = x.reshape(count, depth, height // block, block, width // block, block).transpose(order)
    return moved.reshape(count, -1, height // block, width // block)


def _resize_nearest(program: Program, step: Step, x: Array) -> Array:
    shape, axes = program.shapes[step.output], step.attributes.get("axes", range(x.ndim))
    is_early = program.opset < 11
    scales = np.asarray(program.setting(step, "scales", 1 if is_early else 2, ()), np.float32)
    if not scales.size:
        scales = np.divide(program.setting(step, "sizes", 3), np.take(x.shape, axes), dtype=np.float32)
        if (policy := step.attributes.get("keep_aspect_ratio_policy", b"stretch")) != b"stretch":
            scales = np.full_like(scales, scales.min() if policy == b"not_larger" else scales.max())
    for axis, scale in zip(axes, scales, strict=True):
        if is_early:  # early opsets do not say how to round, so follow the runtimes
            places = (np.ceil if scale < 1 else np.floor)(np.arange(shape[axis], dtype=np.float32) / scale)
        else:
            rounding = _NEAREST[step.attributes.get("nearest_mode", b"round_prefer_floor")]
            places = rounding(_source_coordinates(step, x.shape[axis], shape[axis], scale))
        x = np.take(x, places.astype(np.int64), axis, mode="clip")
    return x


def _source_coordinates(step: Step, length: int, resized: int, scale: np.float32) -> Array:
    places = np.arange(resized, dtype=np.float32)
    centred = (places + 0.5) / scale - 0.5
    match step.attributes.get("coordinate_transformation_mode", b"half_pixel"):
        case b"half_pixel":
            return centred
        case b"half_pixel_symmetric":
            return length / 2 * (1 - resized / (scale * length)) + centred
        case b"pytorch_half_pixel":
            return centred if resized > 1 else places
        case b"align_corners":
            return places * (length - 1) / max(resized - 1, 1)
        case b"asymmetric":
            return places / scale
        case b"tf_half_pixel_for_nn":
            return (places + 0.5) / scale if resized != length else places
    raise step.refusal("crops as it resizes, which cannot be bounded. Use a Slice, then a Resize")


_NEAREST: dict[bytes, Callable[[Array], Array]] = {
    b"round_prefer_floor": lambda places: np.ceil(places - 0.5),
    b"round_prefer_ceil": lambda places: np.floor(places + 0.5),
    b"floor": np.floor,
    b"ceil": np.ceil,
}
_MOVES: dict[str, Callable[[Program, Step, Array], Array]] = {
    "DepthToSpace": _depth_to_space,
    "Expand": lambda program, step, x: np.broadcast_to(x, program.shapes[step.output]),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Pad": _pad,
    "Resize": _resize_nearest,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Tile": lambda program, step, x: np.tile(x, program.setting(step, "repeats", 1)),
    "Transpose": lambda program, step, x: np.transpose(x, step.attributes.get("perm")),
    "Upsample": _resize_nearest,
}
MOVES = frozenset({"Concat", "Split", *_MOVES})
