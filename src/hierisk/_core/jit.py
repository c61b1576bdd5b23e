"""The one way to compile a kernel.

Compiling takes seconds, so a kernel that is not in the cache first runs as Python, while its
arguments are small and until it has used a part of the time that compiling would take.

numba's cache does not notice a change in another file, so a kernel uses only the kernels and
constants of its own file. Kernels release the GIL and are threaded from Python: `parallel=True`
would kill the process under Python threads or after a fork.
"""

from __future__ import annotations

import linecache
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property, partial
from pathlib import Path
from time import monotonic, thread_time
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.core.dispatcher import OmittedArg
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic, overload

from hierisk._core import interpreter, progress
from hierisk._core.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_CELLS = 2**16
"""In any one array of a call that runs as Python. A full chunk of a batch has more."""
# Processor time for Python: somewhat less than numba takes for a kernel and what it calls.
_SECONDS_PER_KERNEL, _SECONDS_PER_LINE, _SECONDS_PER_ROUTINE = 0.06, 0.007, 0.3
_SECONDS_TO_START = 0.2
_LONG_ROUTINES = {"argsort", "concatenate", "heappush", "sort"}

_is_eager = ContextVar("is_eager", default=os.environ.get("HIERISK_COMPILE") == "always")
_delay = threading.local()


@contextmanager
def compiling() -> Iterator[None]:
    """Within the block no kernel runs as Python, and a long compilation is not announced."""
    token = _is_eager.set(True)
    try:
        yield
    finally:
        _is_eager.reset(token)


def cache_folder() -> str | None:
    """The folder in or under which compiled kernels are stored, or None if none can be written."""
    code = lowest_bit.__code__
    path = KernelCache(lowest_bit, linecache.getlines(code.co_filename)).cache_path
    return path and str(Path(path).parents[Path(path).name == "__pycache__"])


def working_time() -> float:
    """A clock for time limits. It stands still while this thread lacks a compiled kernel."""
    return monotonic() - getattr(_delay, "seconds", 0.0)


@contextmanager
def _off_the_clock() -> Iterator[None]:
    start = working_time()
    try:
        yield
    finally:
        _delay.seconds = monotonic() - start


class Kernel(CPUDispatcher):
    """numba calls `_compile_for_args` only if no code fits, so a compiled call pays nothing."""

    def __init__(self, function: Callable[..., Any], *settings: Any) -> None:
        super().__init__(function, *settings)
        # Read now, since the package may be upgraded under a running process.
        linecache.checkcache(file := function.__code__.co_filename)
        self._lines = linecache.getlines(file, function.__globals__)
        self._cache = KernelCache(function, self._lines)  # where `cache=True` puts numba's own
        self._uncached: set[tuple[Any, ...]] = set()
        self.python_seconds = 0.0

    def _compile_for_args(self, *arguments: Any) -> Any:
        start = thread_time()
        if self._suits_python(arguments):
            return partial(self._try_python, start)
        return self._compiled(arguments)

    def _suits_python(self, arguments: tuple[Any, ...]) -> bool:
        if _is_eager.get() or self.python_seconds >= self._allowance:
            return False
        is_small = all(map(_is_small, interpreter.leaves_of(arguments)))
        return is_small and not self._is_cached(arguments)

    def _is_cached(self, arguments: tuple[Any, ...]) -> bool:
        signature = tuple(map(self.typeof_pyval, arguments))
        if signature not in self._uncached and not self._cache.holds(signature, self.targetctx):
            self._uncached.add(signature)
        return signature not in self._uncached

    def _compiled(self, arguments: tuple[Any, ...]) -> Any:
        is_quiet = _is_eager.get() or self._is_cached(arguments)
        with _off_the_clock(), nullcontext() if is_quiet else progress.compilation():
            return super()._compile_for_args(*arguments)

    def _try_python(self, start: float, *arguments: Any) -> Any:
        try:
            with _off_the_clock():
                return self.interpret(arguments, self._allowance - self.python_seconds)
        except interpreter.GaveUp:
            self.python_seconds = self._allowance
        finally:
            self.python_seconds += thread_time() - start
        return self._compiled(arguments)(*arguments)

    def interpret(self, arguments: tuple[Any, ...], seconds: float) -> Any:
        """The call's result from Python, within this much processor time, or else `GaveUp`."""
        given = tuple(each.value if isinstance(each, OmittedArg) else each for each in arguments)
        return interpreter.run(self._as_python, given, seconds)

    def _as_python(self, *arguments: Any, **named: Any) -> Any:
        return self._rewritten(*arguments, **named)

    @cached_property
    def _rewritten(self) -> Callable[..., Any]:
        if self.targetoptions["fastmath"]:
            raise NotImplementedError("the order of its sums is the compiler's choice")
        names = self.py_func.__globals__.items()
        callees = {name: each._as_python for name, each in names if isinstance(each, Kernel)}
        return interpreter.rewritten(self.py_func, self._lines, callees)

    @cached_property
    def _allowance(self) -> float:
        reached = [self]
        for caller in reached:
            named = map(self.py_func.__globals__.get, caller.__code__.co_names)
            reached += [each for each in named if isinstance(each, Kernel) and each not in reached]
        lines = sum(len({line for *_, line in each.__code__.co_lines()}) for each in reached)
        routines = _LONG_ROUTINES & {name for each in reached for name in each.__code__.co_names}
        own = _SECONDS_PER_KERNEL * len(reached) + _SECONDS_PER_LINE * lines
        return _SECONDS_TO_START + own + _SECONDS_PER_ROUTINE * len(routines)


def _is_small(value: Any) -> bool:
    """A list or a random generator never is, since changes to it could not be undone."""
    if isinstance(value, np.ndarray):
        return value.size <= _MOST_CELLS
    return value is None or isinstance(value, int | float | np.generic | OmittedArg)


def _compile(function: Function, **options: Any) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    options |= {"nopython": True, "nogil": True, "error_model": "numpy"}
    return cast(Function, Kernel(function, {}, options))


def kernel(function: Function) -> Function:
    return _compile(function, _nrt=True, fastmath=False)


def step(function: Function) -> Function:
    """A kernel that allocates nothing, so that calling it counts no array references."""
    return _compile(function, _nrt=False, fastmath=False)


def inlined_step(function: Function) -> Function:
    """A step so short that passing its arrays would cost more than its work."""
    return _compile(function, _nrt=False, fastmath=False, forceinline=True)


def summing_step(function: Function) -> Function:
    """A step whose sums may be reordered, which lets them vectorise. NaN keeps its meaning.

    Python cannot follow their order, so a kernel that reaches one is always compiled. On the
    path of a first run, use `ordered_sum`.
    """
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
