"""HiGHS, for the integer programs that branch and bound does not settle soon.

It runs in a process of its own, because ending that process is the only prompt way to stop it.
HiGHS looks at its time limit and at highspy's `cancelSolve` only between steps, and on a hard
covering problem one step can take a minute. It also prints from C++, and keeps threads that a fork
would lose.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array
from hierisk.solvers.relaxation import Reduced

HIGHS = "MILP by HiGHS"
STARTING_SECONDS = 1.0
BLUR = 1e-9
"""The share of the risk to which a bound from HiGHS must be sharp to count as a proof."""

# HiGHS has absolute tolerances of about 1e-6, so the best known regret is scaled up to this.
_SCALED_REGRET, _SCALED_BLUR = 1e7, 1e-5
_WIDEST_ROW = 1e5
_PROVEN, _OUT_OF_TIME, _INFEASIBLE = 0, 1, 2

_SERVER = """
import os, pickle, sys, threading
answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:] = pickle.load(sys.stdin.buffer)
from scipy.optimize import milp

def answer(costs, arguments):
    try:
        found = milp(costs, **arguments)
        pickle.dump((found.status, found.x, found.mip_dual_bound), answers)
        answers.flush()
    except BaseException:
        os._exit(1)

try:
    while True:
        threading.Thread(target=answer, args=pickle.load(sys.stdin.buffer)).start()
finally:
    os._exit(0)
"""
_idle: dict[int, list[subprocess.Popen[bytes]]] = {}
"""The idle helpers, by the process that started them: a forked child must not use its parent's."""


class Answer(NamedTuple):
    point: Array | None
    bound: float
    """A lower bound on the regret."""
    blur: float
    """By how much the bound may be off."""
    is_trusted: bool
    """Whether the rows lie in the range of numbers that HiGHS can tell apart."""


def minimise(
    reduced: Reduced, ceiling: float, gap: float, seconds: float, pause: Callable[[], None]
) -> Answer:
    """`ceiling` is the regret of a known point, or infinite. `pause` is called while waiting."""
    rows, size = reduced.rows, len(reduced.costs)
    is_whole = np.arange(size) < len(reduced.free)
    # Variables count from the cheapest corner, and those that alone cost too much stay there.
    signs, costs = np.where(reduced.corner, -1.0, 1.0), np.abs(reduced.costs)
    may_move = ~is_whole | (costs <= ceiling)
    costs = costs * may_move
    scale = _SCALED_REGRET / ((ceiling if ceiling < np.inf else costs.max(initial=0)) or 1)
    matrix = sparse.csr_array((rows.value, rows.variable, rows.start), (len(rows.least), size))
    # HiGHS takes its gap as a share of the regret, and ours is one of the cost.
    share = min(1, abs(reduced.base + ceiling) / ceiling) if 0 < ceiling < np.inf else 0
    arguments = {
        "integrality": is_whole,
        "bounds": (0, may_move.astype(np.float64)),
        "constraints": (
            sparse.csc_array(matrix * signs),
            rows.least - matrix @ reduced.corner,
            np.inf,
        ),
        "options": {"time_limit": seconds, "mip_rel_gap": share * gap / (1 + gap)},
    }
    status, x, bound = _ask((costs * scale, arguments), seconds + 2 * STARTING_SECONDS, pause)
    if status == _INFEASIBLE:
        bound = np.inf
    elif status not in (_PROVEN, _OUT_OF_TIME) or bound is None:
        bound = 0
    in_rules = np.repeat(rows.term < 0, np.diff(rows.start))
    is_trusted = bool((np.abs(rows.value[in_rules]) * _WIDEST_ROW >= 1).all())
    point = None if x is None else reduced.corner + signs * x
    return Answer(point, bound / scale, _SCALED_BLUR / scale, is_trusted)


def _ask(request: Any, seconds: float, pause: Callable[[], None]) -> tuple[Any, Any, Any]:
    """The status, point and bound, or three Nones if the process fails."""
    deadline, server, answer = monotonic() + seconds, None, None
    with ThreadPoolExecutor(1) as reader, suppress(OSError, EOFError, pickle.UnpicklingError):
        try:
            server = _server()
            exchange = reader.submit(_exchange, server, request)
            while not wait([exchange], 0.1).done and monotonic() < deadline:
                pause()
            answer = exchange.result() if exchange.done() else None
        finally:
            if server and answer:
                _idle[os.getpid()].append(server)
            elif server:
                _end(server)
    return answer or (None, None, None)


def _server() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        return _idle.setdefault(os.getpid(), []).pop()
    if getattr(sys, "frozen", False) or not sys.executable:
        raise FileNotFoundError("there is no interpreter to start")
    pipe, command = subprocess.PIPE, [sys.executable, "-P", "-c", _SERVER]
    server = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
    )
    assert server.stdin
    pickle.dump(sys.path, server.stdin)
    return server


def _exchange(server: subprocess.Popen[bytes], request: Any) -> Any:
    assert server.stdin
    assert server.stdout
    pickle.dump(request, server.stdin)
    server.stdin.flush()
    return pickle.load(server.stdout)


def _end(server: subprocess.Popen[bytes]) -> None:
    server.kill()
    with suppress(OSError), server:
        pass


@atexit.register
def _end_idle() -> None:
    for server in _idle.pop(os.getpid(), []):
        _end(server)
