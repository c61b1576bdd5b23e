"""Runs calls of kernels both compiled and as Python, and compares every bit."""

import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from numba.core.registry import CPUDispatcher

from hierisk._core.interpreter import GaveUp, leaves_of
from hierisk._core.jit import Kernel


def copied(value):
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(copied, value))
    return value.copy("K") if isinstance(value, np.ndarray) else value


def bits(value):
    """All NaNs count as one."""
    if isinstance(value, tuple):
        return tuple(map(bits, value))
    if isinstance(value, np.ndarray):
        same_nans = np.where(np.isnan(value), np.nan, value) if value.dtype.kind == "f" else value
        return value.dtype, value.shape, same_nans.tobytes()
    return repr(value)


@contextmanager
def comparing(calls, seconds):
    """Compares up to `calls` small calls of each kernel, for each set of types."""
    found = SimpleNamespace(equal=set(), differing=set(), given_up=set())
    counts, inside, lock = Counter(), threading.local(), threading.Lock()

    def call(kernel, *arguments):
        arrays = [each for each in leaves_of(arguments) if isinstance(each, np.ndarray)]
        name = f"{kernel.py_func.__module__.removeprefix('hierisk.')}.{kernel.__name__}"
        key = name, *(array.dtype for array in arrays)
        is_large = any(array.size > 2**16 for array in arrays)
        if vars(inside) or is_large or counts[key] >= calls:
            return CPUDispatcher.__call__(kernel, *arguments)
        counts[key] += 1
        with lock, patch.dict(vars(inside), active=True):
            own = copied(arguments)
            result = CPUDispatcher.__call__(kernel, *arguments)
            try:
                agree = bits((kernel.interpret(own, seconds), own)) == bits((result, arguments))
                (found.equal if agree else found.differing).add(name)
            except GaveUp as error:
                if not isinstance(error.__cause__, TimeoutError):
                    found.given_up.add((name, repr(error.__cause__)))
        return result

    with patch.object(Kernel, "__call__", call, create=True):
        yield found
