"""The one way to compile a kernel.

numba's cache does not notice a change in another file, so a kernel calls only kernels of its
own file (`solvers.scan` is the one exception). Kernels release the GIL and are threaded from
Python: `parallel=True` would kill the process under Python threads or after a fork.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        # No cache folder is writable, and a shared temporary one would run other users' code.
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    return _compile(function, _nrt=True, fastmath=False)


def step(function: Function) -> Function:
    """A kernel that allocates nothing, so that calling it counts no array references."""
    return _compile(function, _nrt=False, fastmath=False)


def inlined_step(function: Function) -> Function:
    """A step so short that passing its arrays would cost more than its work."""
    return _compile(function, _nrt=False, fastmath=False, forceinline=True)


def summing_step(function: Function) -> Function:
    """A step whose sums may be reordered, which lets them vectorise. NaN keeps its meaning."""
    return _compile(function, _nrt=False, fastmath={"reassoc", "nsz"}, forceinline=True)
