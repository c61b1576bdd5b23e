"""Where batches are worked on: in this process, or on the workers of a Dask cluster."""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from hierisk.cli import terminal
from hierisk.cli.options import given, panel
from hierisk.cli.problem import SolverOptions
from hierisk.errors import HieriskError, HieriskWarning, holding_back, require_extra, warn

if TYPE_CHECKING:
    from hierisk.pipeline import Mapper

_LOOPBACK = "127.0.0.1"
_BATCHES_A_THREAD = 2
_SETTINGS = {
    # Batches travel inside their tasks, so that the scheduler can give them out again.
    "distributed.admin.large-graph-warning-threshold": "1TB",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}

_cluster = panel("Cluster")


@dataclass(frozen=True)
class ClusterOptions:
    scheduler: Annotated[
        str | None, _cluster("ADDRESS", "Send the batches to the Dask cluster with this scheduler.")
    ] = None
    workers: Annotated[
        int | None, _cluster("N", "Start a Dask cluster of N processes on this machine.", min=1)
    ] = None

    def __post_init__(self) -> None:
        if len(given(self)) > 1:
            raise HieriskError("--scheduler joins a cluster and --workers starts one; choose one")
        if self.scheduler == "":
            raise HieriskError("--scheduler needs an address, such as tcp://HOST:8786")
        for name in given(self):
            require_extra("cluster", terminal.flag(name))

    def share(self, solver: SolverOptions) -> SolverOptions:
        """A cluster has a batch on each core, so by default each gets one thread."""
        return replace(solver, n_jobs=solver.n_jobs or 1) if given(self) else solver

    @contextmanager
    def open(self) -> Iterator["Mapper"]:
        if not given(self):
            yield map
            return
        import dask

        with dask.config.set(_SETTINGS), ExitStack() as stack:
            address = self.scheduler or stack.enter_context(self._start()).scheduler_address
            yield partial(map_in_order, stack.enter_context(_connect(address)))

    def _start(self) -> Any:
        from distributed import LocalCluster

        return LocalCluster(
            n_workers=self.workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=None,
            # Even with no dashboard, the scheduler binds a port for HTTP.
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0", "dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HieriskError(f"--scheduler: cannot reach a scheduler at {address}: {error}") from None
    if not client.nthreads():
        terminal.note(f"the scheduler at {address} has no workers yet; waiting for one")
    return client


def map_in_order(client: Any, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Send `work` once, and keep only a few items in flight for each thread of the cluster."""
    import cloudpickle

    # A task, unlike scattered data, outlives the workers that hold its result.
    shared = client.submit(pickle.loads, cloudpickle.dumps(work), pure=False)
    pending: deque[Any] = deque()
    unreadable: list[HieriskError] = []
    with _reporting_losses():
        for item in _until_error(items, unreadable):
            pending.append(client.submit(_apply, shared, pickle.dumps(item), pure=False))
            while len(pending) >= _BATCHES_A_THREAD * max(1, sum(client.nthreads().values())):
                yield _retold(*pending.popleft().result())
        while pending:
            yield _retold(*pending.popleft().result())
    if unreadable:
        raise unreadable[0]


def _apply(work: Callable[[Any], Any], item: bytes) -> Any:
    with holding_back(held := list[HieriskWarning]()):
        return work(pickle.loads(item)), held


def _retold(result: Any, held: list[HieriskWarning]) -> Any:
    for warning in held:
        warn(*warning.parts)
    return result


def _until_error(items: Iterable[Any], errors: list[HieriskError]) -> Iterator[Any]:
    """Hold back an error in reading, as one process would meet those of earlier items first."""
    try:
        yield from items
    except HieriskError as error:
        errors.append(error)


@contextmanager
def _reporting_losses() -> Iterator[None]:
    from concurrent.futures import CancelledError

    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker:
        raise HieriskError(
            "every worker that took one of the batches died, perhaps for lack of memory; "
            "use fewer workers on each machine"
        ) from None
    except (CancelledError, CommClosedError) as error:
        raise HieriskError(f"lost the connection to the scheduler: {error}") from None
