"""The two entry points, and the work that each sends to the workers."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from functools import partial
from typing import Any

from hierisk.dask._decision import LazyDecision
from hierisk.dask._partitions import Layout, features_in, scores_in
from hierisk.decoding import Decision, hierarchical
from hierisk.decoding.hierarchical import HAMMING
from hierisk.decoding.job import Method
from hierisk.decoding.problem import Problem
from hierisk.errors import HieriskError
from hierisk.losses import Loss
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import Conditionals, Outcomes, Softmax
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy
from hierisk.spaces.region import as_constraints

_ROWS_OF: dict[type, str] = {Conditionals: "t", Softmax: "probabilities", Outcomes: "weights"}


def decode(
    scores: Any,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    constraints: Constraint | Iterable[Constraint] = (),
    *,
    layout: Layout = "auto",
    id_column: str | None = None,
    method: Method = "auto",
    repair: Repair = "isotonic",
    time_limit: float | None = None,
) -> LazyDecision:
    """`hierisk.decode`, with one task for each partition. The other arguments are the same.

    Args:
        scores: A Dask array or data frame, or the path of Parquet files. `Conditionals`,
            `Softmax` and `Outcomes` may hold one in place of their array.
        layout: "wide" has a column for each node, and "long" the columns id, label and score.
        id_column: The column of a table that names its rows.
    """
    kind = None
    if field := _ROWS_OF.get(type(scores)):
        kind, scores = _holding(scores, None), getattr(scores, field)
    partitions = scores_in(scores, h if h is None else checked_hierarchy(h), layout, id_column)
    if partitions.by_id and isinstance(kind, Softmax | Outcomes):
        raise HieriskError(f"{type(kind).__name__} needs an array or a wide table, not a long one")
    settings: dict[str, Any] = {
        "loss": loss,
        "constraints": as_constraints(constraints),
        "method": method,
        "repair": repair,
        "time_limit": time_limit,
        "n_jobs": 1,
    }
    # Posing the problem on no rows finds a wrong column or option before any task runs.
    h = Problem.pose(_holding(kind, partitions.sample), h, **settings).belief.hierarchy
    return LazyDecision(partitions, partial(_decode, kind, h, **settings), h)


def predict(
    model: Any,
    X: Any,
    loss: Loss | None = None,
    constraints: Constraint | Iterable[Constraint] | None = None,
    *,
    id_column: str | None = None,
    method: Method = "auto",
    repair: Repair = "isotonic",
    time_limit: float | None = None,
) -> LazyDecision:
    """`model.decide`, with one task for each partition. The other arguments are the same.

    Args:
        model: A fitted classifier of this package.
        X: A Dask array, data frame or series, or the path of Parquet files.
        id_column: The column of a table that names its rows.
    """
    if not hasattr(model, "decide") or not hasattr(model, "hierarchy_"):
        raise HieriskError(
            "model must be a fitted HierarchicalClassifier, ChainRuleClassifier or "
            f"DecodedClassifier, which this {type(model).__name__} is not"
        )
    work = partial(
        copy(model).set_params(n_jobs=1).decide,
        loss=loss,
        constraints=None if constraints is None else as_constraints(constraints),
        method=method,
        repair=repair,
        time_limit=time_limit,
    )
    partitions = features_in(X, getattr(model, "feature_names_in_", ()), id_column)
    return LazyDecision(partitions, work, model.hierarchy_)


def _decode(kind: Any, h: Hierarchy, values: Any, **settings: Any) -> Decision:
    return hierarchical.decode(_holding(kind, values), h, **settings)


def _holding(kind: Any, values: Any) -> Any:
    """A posterior like `kind`, for other rows. None stands for marginals."""
    if kind is None:
        return values
    posterior = copy(kind)
    setattr(posterior, _ROWS_OF[type(kind)], values)
    return posterior
