"""Reads a spec's declared states from a simulator. Only public data is read.

Nothing is called but `action_masks()`, the method by which an environment or a wrapper gives its mask.
"""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from reinproof_spec.arrays import Array
from reinproof_spec.errors import InputError, RunError
from reinproof_spec.language.spec import State
from reinproof_spec.language.syntax import quoted, suggestion

# The NumPy kinds that each declared type accepts, and the type that holds it.
_TYPES = {"Real": ("fiu", np.float64), "Int": ("iu", np.int64), "Bool": ("b", np.bool_)}
_MASK_METHOD = "action_masks"
_TYPE_OF_KIND = {"f": "Real", "i": "Int", "u": "Int", "b": "Bool"}


def read_state(
    state: State, env: Any, derived: Mapping[str, Callable[[Any], Any]], observation: Array, info: Any
) -> Array:
    """A copy of the state's value, of exactly the declared type and shape."""
    first, *rest = names = state.source.split(".")
    if state.source in derived:
        value = derived[state.source](env.unwrapped)
    elif state.source == _MASK_METHOD:
        try:
            value = env.get_wrapper_attr(_MASK_METHOD)
        except AttributeError:
            raise _refuse(state, "neither the environment nor a wrapper of it has that method") from None
        value = value() if callable(value) else value
    elif first == "observation":
        value = _follow(state, observation, rest)
    elif first == "info":
        value = _follow(state, info, rest)
    else:
        value = _follow(state, env.unwrapped, names, also=[*derived, "observation"])
    return _as_declared(state, value)


def _follow(state: State, value: Any, names: Sequence[str], also: Sequence[str] = ()) -> Any:
    for name in names:
        if name.startswith("_"):
            raise _refuse(state, f"{quoted(name)} is private")
        is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
        try:
            if isinstance(value, Mapping):
                value = dict(value)[name]  # as a plain dict, so that a miss makes no default
            else:
                value = value[int(name)] if is_sequence and name.isdecimal() else getattr(value, name)
        except (AttributeError, LookupError):
            members = map(str, value) if isinstance(value, Mapping) else dir(value)
            known = [member for member in (*also, *members) if not member.startswith("_")]
            hint = "; leave out 'self.'" if name == "self" else suggestion(name, known)
            raise _refuse(state, f"there is no {quoted(name)}{hint}") from None
        if callable(value) or isinstance(value, ModuleType):
            raise _refuse(state, f"{quoted(name)} is code, and a state is only ever read")
        also = ()
    return value


def _as_declared(state: State, value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise _refuse(state, "its parts differ in shape") from None
    if array.dtype.kind not in _TYPE_OF_KIND:
        raise _refuse(state, f"it is a {type(value).__name__}, not numbers or truth values")
    kinds, dtype = _TYPES[state.type]
    if array.dtype.kind not in kinds or array.shape != state.shape:
        actual = f"{_TYPE_OF_KIND[array.dtype.kind]} {list(array.shape)}"
        raise _refuse(state, f"it is {actual}, but is declared {state.type} {list(state.shape)}")
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise RunError(f"the simulator's state {state.name} ({quoted(state.source)}) is NaN")
    return array.astype(dtype)


def _refuse(state: State, reason: str) -> InputError:
    return InputError(
        f"cannot read the state {state.name} from {quoted(state.source)}: {reason}", state.place
    )
