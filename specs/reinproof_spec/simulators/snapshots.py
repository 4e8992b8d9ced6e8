"""Copies of a simulator's state, and digests that are equal only if the states are.

Both cover every attribute of the environment and of its wrappers, generators included, and so are
offered only when all of that is plain data. One handle to C, closure or custom pickling hook could
hide state, and then there is neither. State outside the attributes cannot be ruled out from here, so
they are used only where an adapter or the simulator's author vouches that there is none.
"""

import enum
import hashlib
import io
import marshal
import pickle
import random
import sys
import types
import zlib
from collections import OrderedDict, deque
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import Any

import numpy as np
from gymnasium import spaces

from reinproof_spec.simulators.adapters.generic import layers_of
from reinproof_spec.simulators.simulator import Position, Simulator, Step

_BOOKKEEPING = ("spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs")
"""Gymnasium's notes on how an environment was made."""
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_AS_BUILTINS: dict[type, type] = {np.float64: float, np.int64: int, np.bool_: bool, np.str_: str}
_CONSTANTS = (enum.Enum, np.dtype, PurePath, range)
_CODE = (type, types.FunctionType)
_LIBRARIES = ("builtins", "typing", "abc", "gymnasium", "highway_env", "reinproof_spec")


@dataclass(frozen=True, slots=True)
class Snapshot:
    position: Position
    state: bytes


class HiddenStateError(Exception):
    """The simulator holds an object whose state cannot be copied or compared in full."""


def capture(simulator: Simulator, latest: Step) -> tuple[Snapshot, bytes]:
    """A snapshot, and a fingerprint that also covers what `latest` shows to the policy and the spec."""
    layers, static_objects = _layers_and_statics(simulator)
    attributes = [{k: v for k, v in vars(layer).items() if k not in _BOOKKEEPING} for layer in layers]
    outline = _Outline(static_objects, simulator.adapter.treats_numpy_scalars_as_numbers)
    stream = io.BytesIO()
    try:
        shown = (latest.observation, latest.state, latest.terminated, latest.truncated)
        described = [[outline.of_attributes(each) for each in attributes], outline.of(shown)]
        _Pickler(stream, static_objects).dump(attributes)
    except (RecursionError, pickle.PicklingError, AttributeError) as error:
        raise HiddenStateError(str(error)) from error
    fingerprint = hashlib.sha256(marshal.dumps(described, 2)).digest()  # version 2 ignores identity
    return Snapshot(simulator.position, zlib.compress(stream.getbuffer(), 1)), fingerprint


def restore(simulator: Simulator, snapshot: Snapshot) -> None:
    """The simulator may be another instance, in another process, but must have been reset once."""
    layers, static_objects = _layers_and_statics(simulator)
    saved = _Unpickler(io.BytesIO(zlib.decompress(snapshot.state)), static_objects).load()
    for layer, attributes in zip(layers, saved, strict=True):
        own = vars(layer)
        attributes.update((key, own[key]) for key in _BOOKKEEPING if key in own)
        own.clear()
        own.update(attributes)
    simulator.position = snapshot.position


def shared_state(simulator: Simulator) -> list[bytes | None]:
    """What a simulator could change outside itself: class and module data."""
    classes = [base for layer in layers_of(simulator.env) for base in type(layer).__mro__]
    own = [base for base in classes if base.__module__.partition(".")[0] not in _LIBRARIES]
    modules = [sys.modules[base.__module__] for base in own if base.__module__ in sys.modules]
    values = [v for home in (*own, *modules) for k, v in vars(home).items() if not k.startswith("__")]
    return [_outline_if_plain(value) for value in values]


def _outline_if_plain(value: Any) -> bytes | None:
    try:
        return marshal.dumps(_Outline([], False).of(value), 2)
    except (HiddenStateError, RecursionError):
        return None


def _layers_and_statics(simulator: Simulator) -> tuple[list[Any], list[Any]]:
    """The layers, and everything that a snapshot refers to by number without copying it."""
    layers = layers_of(simulator.env)
    static_objects = simulator.adapter.static_objects(layers[-1])
    if static_objects is None or not all(_keeps_all_in_dict(type(layer)) for layer in layers):
        raise HiddenStateError("state that Python cannot copy")
    return layers, [*layers, *static_objects]


class _Plain:
    pass


def _keeps_all_in_dict(kind: type) -> bool:
    """Slots, and a base class written in C, both make an instance larger."""
    return kind.__dictoffset__ != 0 and kind.__basicsize__ <= _Plain.__basicsize__


@cache
def _is_plain_class(kind: type) -> bool:
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__del__", "__getattr__")
    return _keeps_all_in_dict(kind) and all(getattr(kind, h, None) is getattr(object, h, None) for h in hooks)


class _Outline:
    """Describes an object graph in builtin values, alike however it was reached: by a replay or a restore.

    Pickles will not do, since they differ with the identity of strings and tuples. The identity of
    a mutable object does matter, so a second mention of one is a reference to the first.
    """

    def __init__(self, static_objects: list[Any], as_numbers: bool) -> None:
        self._seen = {id(item): index for index, item in enumerate(static_objects)}
        self._alive = list(static_objects)  # kept alive, or Python could reuse their ids
        self._buffers: set[int] = set()
        self._conversions = _AS_BUILTINS if as_numbers else {}

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind in _ATOMS:
            return value
        if kind is tuple:
            return self._of_each(value)
        if kind in self._conversions:
            return self._conversions[kind](value)
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return ("scalar", value.dtype.str, value.tobytes())
        if id(value) in self._seen:
            return ("again", self._seen[id(value)])
        if isinstance(value, _CONSTANTS):
            return ("constant", repr(value))
        if isinstance(value, _CODE) and "<" not in value.__qualname__:
            return ("code", value.__module__, value.__qualname__)
        self._seen[id(value)] = len(self._alive)
        self._alive.append(value)
        return (kind.__module__, kind.__qualname__, self._contents(value, kind))

    def of_attributes(self, attributes: dict[str, Any]) -> list[Any]:
        names = sorted(attributes)  # their order only tells which was set first
        return [names, self._of_each(map(attributes.__getitem__, names))]

    def _of_each(self, values: Any) -> list[Any]:
        return [value if type(value) in _ATOMS else self.of(value) for value in values]

    def _contents(self, value: Any, kind: type) -> Any:
        if kind is np.ndarray and not value.dtype.hasobject:
            return self._of_array(value)
        if kind is dict or kind is OrderedDict:
            return [self._of_each(value), self._of_each(value.values())]
        if kind is list or kind is deque:
            return [getattr(value, "maxlen", None), self._of_each(value)]
        if _is_plain_class(kind) and not isinstance(value, tuple):
            return self.of_attributes(vars(value))
        if isinstance(value, tuple) and not hasattr(value, "__dict__"):  # a named tuple
            return self._of_each(value)
        if (kind is set or kind is frozenset) and len(value) <= 1:  # a copy may reorder a larger one
            return self._of_each(value)
        if kind is np.random.Generator:
            spawned = getattr(value.bit_generator.seed_seq, "state", None)
            return [self.of(value.bit_generator), self.of(spawned)]
        if isinstance(value, np.random.BitGenerator):
            return self.of(value.state)
        if kind is np.random.RandomState or kind is random.Random:
            return self.of(value.__getstate__())
        if isinstance(value, spaces.Box):  # it also caches its bounds as text
            return [
                value.shape,
                value.low.tobytes(),
                value.high.tobytes(),
                self.of(vars(value)["_np_random"]),
            ]
        if isinstance(value, spaces.Space):
            return self.of_attributes(vars(value))
        raise HiddenStateError(f"a {kind.__qualname__}, which cannot be copied exactly")

    def _of_array(self, array: Any) -> Any:
        owner = array if array.base is None else array.base
        if id(owner) in self._buffers:
            raise HiddenStateError("arrays that share memory, which a copy would separate")
        self._buffers.add(id(owner))
        return [array.dtype.str, array.shape, array.tobytes()]


def _static_object(number: int) -> Any:
    """Stands in a pickle for an object that is not copied. `_Unpickler` replaces it."""
    raise pickle.UnpicklingError(f"static object {number} can only be restored into a simulator")


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, static_objects: list[Any]) -> None:
        super().__init__(stream, protocol=4)
        self._numbers = {id(item): number for number, item in enumerate(static_objects)}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.float64 or kind is np.int64:
            return kind, (_AS_BUILTINS[kind](value),)  # several times quicker than NumPy's own way
        if kind is np.ndarray and value.ndim == 1 and value.dtype == np.float64 and len(value) <= 16:
            return np.array, (value.tolist(),)
        if id(value) in self._numbers:
            return _static_object, (self._numbers[id(value)],)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, static_objects: list[Any]) -> None:
        super().__init__(stream)
        self._static_objects = static_objects

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _static_object.__name__):
            return self._static_objects.__getitem__
        return super().find_class(module, name)
