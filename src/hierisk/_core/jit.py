"""The one way to compile a kernel.

numba's cache does not notice a change in another file, so a kernel uses only the kernels and
constants of its own file. Kernels release the GIL and are threaded from Python: `parallel=True`
would kill the process under Python threads or after a fork.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, overload

Function = TypeVar("Function", bound=Callable[..., Any])


class _OptionalCache(FunctionCache):
    """numba's cache, except that a file which cannot be read or written only costs a compilation.

    The files are pickles, so one that is cut short, or that names a module which has since moved,
    can raise any exception.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            self._forget()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            # The index is written first, and would now point at older code.
            self._forget()

    def _forget(self) -> None:
        with suppress(OSError):
            self.flush()


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    # This fails if no cache folder is writable. A shared temporary one would run other users' code.
    with suppress(RuntimeError):
        compiled._cache = _OptionalCache(function)  # where `cache=True` puts numba's own
    return cast(Function, compiled)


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


def lowest_bit(word: Any) -> int:
    """The place of the lowest bit that is set. One instruction, so any kernel may use it."""
    return (int(word) & -int(word)).bit_length() - 1


@overload(lowest_bit, strict=False)
def _compiled_lowest_bit(word: Any) -> Callable[..., Any]:
    return lambda word: _trailing_zeros(word)


@intrinsic
def _trailing_zeros(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return numba.int64(numba.uint64), emit
