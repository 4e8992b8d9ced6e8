"""How numba compiles the kernels. None allocates, and none may be built with `fastmath`."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Counting references to arrays would take longer than the arithmetic.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """A function that only other kernels call. It is cached as a part of them."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def entry_point(sources: Iterable[Path], *types: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A function that Python calls. It is compiled, or read from numba's cache, when it is first used.

    `sources` are the files that it is compiled from. With no `types`, each call's arguments give them.
    """
    version = hashlib.sha256(b"".join(map(Path.read_bytes, [Path(__file__), *sorted(sources)]))).hexdigest()

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__qualname__ += version[:12]  # the cache notices changes only in the function's own file

        @cache
        def compiled(is_cached: bool) -> Callable[..., Any]:
            return numba.njit(types or None, cache=is_cached, nogil=True, **_OPTIONS)(function)

        is_cached = True

        def call(*arguments: Any) -> Any:
            nonlocal is_cached
            try:
                return compiled(is_cached)(*arguments)
            except (RuntimeError, OSError):  # there is nowhere to write the cache
                is_cached = False
                return compiled(is_cached)(*arguments)

        return call

    return decorate
