"""How the kernels are compiled. None allocates, and none may be built with `fastmath`."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba

from reinproof.simulators.highway import layout

Function = TypeVar("Function", bound=Callable[..., Any])

LANES, RULES, CAMERA = (numba.from_dtype(it)[::1] for it in (layout.LANE, layout.RULES, layout.CAMERA))
ROADS = numba.from_dtype(layout.CAR)[:, :]

# Counting references to arrays would take longer than the physics.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SOURCES = [Path(layout.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
_VERSION = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """A function that only other kernels call. It is cached as a part of them."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def entry_point(*types: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A function that Python calls. It is compiled, or read from numba's cache, when it is first used."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        function.__qualname__ += _VERSION  # the cache notices changes only in the function's own file

        @cache
        def compiled() -> Callable[..., None]:
            try:
                return numba.njit(types, cache=True, nogil=True, **_OPTIONS)(function)
            except (RuntimeError, OSError):  # there is nowhere to write the cache
                return numba.njit(types, nogil=True, **_OPTIONS)(function)

        return lambda *arguments: compiled()(*arguments)

    return decorate
