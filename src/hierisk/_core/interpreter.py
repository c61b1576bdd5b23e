"""A kernel's own source, run by Python to the same bits as its compiled code.

Python and numba read the same line differently. NumPy keeps `float32 * 0.1` in single precision,
lets `uint32 - 1` wrap and sums in pairs, while numba widens to 64 bits and sums in order. So the
source is rewritten to follow numba. The run works on copies, and gives up without a trace if it
takes too long, raises an exception, or meets a function that is not known to agree.
"""

from __future__ import annotations

import ast
import inspect
import math
import operator
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from itertools import cycle, product
from textwrap import dedent
from time import process_time
from typing import Any

import numpy as np

from hierisk._core.arrays import Array

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
_EXACT_NAMES = """
    abs all any append arange argmax argmin ascontiguousarray astype bool_ ceil concatenate copy
    count_nonzero cumsum empty empty_like fill finfo flatnonzero float32 float64 floor frexp full
    heapify heappop heappush heapreplace int8 int16 int32 int64 isfinite isinf isnan ldexp max
    maximum min minimum ones pop ravel reshape searchsorted sort sqrt uint8 uint16 uint32 uint64
    view where zeros zeros_like
"""
_EXACT = frozenset(_EXACT_NAMES.split())
"""The functions of modules, and the methods, that give the same in both."""
_BOOLS = (bool, np.bool_)
_UNSIGNED = (np.uint8, np.uint16, np.uint32, np.uint64)
_FIT_SINGLE = (*_BOOLS, np.int8, np.int16, np.uint8, np.uint16, np.float32)
_FLOATS = (float, np.float32, np.float64)
_NUMBERS = {*_FIT_SINGLE, *_UNSIGNED, *_FLOATS, int, np.int32, np.int64, np.longlong}

_run = threading.local()
_looks_at_clock = cycle([False] * 63 + [True])


class GaveUp(Exception):
    """The kernel must be compiled after all. Its arguments are as they were."""


def rewritten(
    function: Callable[..., Any], lines: list[str], callees: Mapping[str, Callable[..., Any]]
) -> Callable[..., Any]:
    """The function in numba's arithmetic, from the lines of its file, for `run` to call."""
    code = function.__code__
    tree = ast.parse(dedent("".join(inspect.getblock(lines[code.co_firstlineno - 1 :]))))
    tree = ast.fix_missing_locations(_Rewriter().visit(tree))
    names = {**_BUILTINS, **function.__globals__, **callees, **_HELPERS}
    exec(
        compile(ast.increment_lineno(tree, code.co_firstlineno - 1), code.co_filename, "exec"),
        names,
    )
    result: Callable[..., Any] = names[function.__name__]
    return result


def leaves_of(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from leaves_of(item)
    else:
        yield value


def run(function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float) -> Any:
    """Call a rewritten function, or raise `GaveUp` after this much processor time."""
    given = {id(each): each for each in leaves_of(arguments) if isinstance(each, np.ndarray)}
    before = {key: array.copy("K") for key, array in given.items() if array.flags.writeable}
    copies = {key: array.copy("K") for key, array in before.items()}
    # Every thread's time counts, or each of many would use up the same seconds.
    _run.deadline = process_time() + seconds
    try:
        with np.errstate(all="ignore"):
            result = function(*_replaced(arguments, copies))
        # Other threads may be writing to other cells of the same array.
        changed = {key: _bits(copy) != _bits(before[key]) for key, copy in copies.items()}
    except Exception as error:
        raise GaveUp from error
    changed = {key: cells for key, cells in changed.items() if cells.any()}
    for one, other in product(changed, given):
        if one != other and np.shares_memory(given[one], given[other]):
            raise GaveUp("the copies did not see each other's changes")
    for key, cells in changed.items():
        np.copyto(given[key], copies[key], where=cells)
    return _replaced(result, {id(copy): given[key] for key, copy in copies.items()}, plain=True)


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _replaced(value: Any, arrays: Mapping[int, Array], plain: bool = False) -> Any:
    if isinstance(value, tuple):
        items = [_replaced(item, arrays, plain) for item in value]
        return getattr(value, "_make", tuple)(items)
    return value.item() if plain and isinstance(value, np.generic) else arrays.get(id(value), value)


class _Rewriter(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list, node.returns = [], None
        for argument in node.args.args:
            argument.annotation = None
        return self.generic_visit(node)

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(_call("tick")))
        return node

    visit_While = visit_For

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow) and ast.unparse(node.left) in ("2", "2.0"):
            return node
        return _call(_OPERATORS.get(type(node.op), "unknown"), node.left, node.right)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        target: Any = node.target
        old: ast.expr
        if isinstance(target, ast.Subscript):
            whole, index = (
                ast.NamedExpr(ast.Name(name, ast.Store()), part)
                for name, part in (("@whole", target.value), ("@index", target.slice))
            )
            old = ast.Subscript(whole, index, ast.Load())
            target = ast.Subscript(_name("whole"), _name("index"), ast.Store())
        else:
            old = ast.Name(target.id, ast.Load())
        name = f"i{_OPERATORS[type(node.op)]}" if type(node.op) in _OPERATORS else "unknown"
        return ast.Assign([target], _call(name, old, node.value))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("invert", node.operand) if isinstance(node.op, ast.Invert) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        sides: list[ast.expr] = [
            side if isinstance(side, ast.Constant) else _call("double", side)
            for side in (node.left, *node.comparators)
        ]
        node.left, node.comparators = sides[0], sides[1:]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(called := node.func, ast.Attribute) and called.attr not in _EXACT:
            node.func = _name(called.attr if called.attr in _SUBSTITUTES else "unknown")
            if ast.unparse(called.value) not in ("np", "math"):
                node.args.insert(0, called.value)
        return node


def _name(helper: str) -> ast.Name:
    """No name in a source file can clash with it."""
    return ast.Name(f"@{helper}", ast.Load())


def _call(helper: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_name(helper), list(arguments), [])


def _tick() -> None:
    if next(_looks_at_clock) and process_time() > _run.deadline:
        raise TimeoutError


def _unknown(*_: Any, **__: Any) -> None:
    raise NotImplementedError


def _common_type(name: str, one: type, other: type) -> type:
    """The type in which numba does an operation on two numbers."""
    if np.float32 in (one, other) and one in _FIT_SINGLE and other in _FIT_SINGLE:
        return np.float32
    if name == "truediv":
        return np.float64  # which divides by zero
    if one in _FLOATS or other in _FLOATS:
        return float
    if one in _BOOLS and other in _BOOLS and name in ("and", "or", "xor", "min", "max"):
        return bool
    is_unsigned = one in _UNSIGNED and (other in _UNSIGNED or name.endswith("shift"))
    return np.uint64 if is_unsigned else int


def _binary(name: str, operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    types = {one: {other: _common_type(name, one, other) for other in _NUMBERS} for one in _NUMBERS}

    def apply(one: Any, other: Any) -> Any:
        try:
            common = types[type(one)][type(other)]
        except KeyError:
            return operation(_typed(one), _typed(other))
        if common is not int:
            if type(one) is type(other) is common:
                return operation(one, other)
            return operation(common(one), common(other))
        if not -(2**63) <= (result := operation(int(one), int(other))) < 2**63:
            raise OverflowError
        return result

    return apply


def _typed(value: Any) -> Any:
    """Beside an array, Python's numbers would take its precision."""
    return np.asarray(value)[()] if type(value) in (int, float) else value


def _double(value: Any) -> Any:
    if type(value) is np.float32:
        return float(value)
    return value.astype(float) if type(value) is np.ndarray and value.dtype == "f4" else value


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    of_two = _binary(choose.__name__, choose)

    def of_any(*values: Any) -> Any:
        if len(values) == 2 and type(values[0]) is type(values[1]):
            return choose(values)
        return reduce(of_two, values if len(values) > 1 else values[0])

    return of_any


def _sum(values: Array, axis: int | None = None) -> Any:
    if not values.size or values.dtype.kind != "f":
        return values.sum(axis)
    return np.cumsum(values, axis).take(-1, axis or 0) + values.dtype.type(0)


def _from_libm(name: str, value: Any) -> float:
    """NumPy's own versions differ from the C library's in the last bit."""
    if not isinstance(value, float):
        raise NotImplementedError
    try:
        return float(getattr(math, name)(value))
    except (ValueError, OverflowError):
        return float(getattr(np, name)(value))


def _argsort(values: Array, kind: str = "quicksort") -> Array:
    if kind != "quicksort":
        return np.argsort(values, kind="stable")
    from numba.misc.quicksort import make_py_quicksort

    # Ties come out in the order that numba's own algorithm leaves them.
    return np.asarray(make_py_quicksort(is_argsort=True, is_np_array=True).run_quicksort(values))


def _array(items: Any, dtype: Any = None) -> Array:
    if dtype is None and not len(items):
        raise NotImplementedError  # only the compiler knows the type of an empty list
    return np.array(items, dtype)


_SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": lambda values: np.float64(_sum(_double(values))) / values.size,
    "argsort": _argsort,
    "array": _array,
    **{name: partial(_from_libm, name) for name in ("exp", "expm1", "log", "log1p", "log2")},
}
_BUILTINS = {"min": _extreme(min), "max": _extreme(max)}
_BUILTINS |= dict.fromkeys(("pow", "round", "sum"), _unknown)
_HELPERS = {
    f"@{name}": helper
    for name, helper in {
        **_SUBSTITUTES,
        **{
            way + name: _binary(name, getattr(operator, f"__{way}{name}__"))
            for way, name in product(("", "i"), _OPERATORS.values())
        },
        "invert": lambda value: not value if type(value) is bool else ~value,
        "double": _double,
        "tick": _tick,
        "unknown": _unknown,
    }.items()
}
