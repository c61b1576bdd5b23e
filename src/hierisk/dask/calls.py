"""Decoding and predicting, and the work that each sends to the workers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any, Protocol, Self, TypeAlias

import dask.array as da

from hierisk._core.types import LabelsLike
from hierisk.calibration import is_by_model
from hierisk.dask.decision import LazyDecision
from hierisk.dask.partitions import (
    Layout,
    Partition,
    Partitioned,
    Partitions,
    features_in,
    scores_in,
)
from hierisk.dask.row_options import with_row_options
from hierisk.decoding import HAMMING, Decision, Decoder, Method, requirements_of
from hierisk.errors import HieriskError, listing
from hierisk.io.scores.joined import ModelColumns, SideBySide
from hierisk.losses import Loss
from hierisk.pipeline import Batch, Step
from hierisk.posterior.coherence import Repair
from hierisk.posterior.kinds import (
    Outcomes,
    Posterior,
    Softmax,
    numbers_of,
    with_numbers,
)
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.feasible import as_constraints
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy

Scores: TypeAlias = Partitioned | Posterior | Mapping[Any, Partitioned | Posterior]


class Classifier(Protocol):
    """A fitted `HierarchicalClassifier`, `ChainRuleClassifier` or `DecodedClassifier`."""

    hierarchy_: Hierarchy

    def decide(self, X: Any, loss: Any, constraints: Any, **options: Any) -> Decision: ...

    def set_params(self, **params: Any) -> Self: ...


def decode(
    scores: Scores,
    h: Hierarchy | None = None,
    loss: Loss = HAMMING,
    constraints: Constraint | Iterable[Constraint] = (),
    *,
    layout: Layout = "auto",
    id_column: str | None = None,
    method: Method = "auto",
    repair: Repair = "isotonic",
    time_limit: float | None = None,
    gap: float = 0,
    decoder: Decoder | None = None,
    require: LabelsLike | da.Array | None = None,
    forbid: LabelsLike | da.Array | None = None,
    k: int = 1,
    review: bool = False,
    groups: Iterable[Hashable] | da.Array | None = None,
) -> LazyDecision:
    """`hierisk.decode`, with one task for each partition. The other arguments are the same.

    Args:
        scores: A Dask array of shape (rows, nodes), a Dask data frame, or the path of Parquet
            files. `Conditionals`, `Softmax` and `Outcomes` may hold one in place of their array.
        layout: "wide" has a column for each node, and "long" the columns id, label and score.
        id_column: The column of a table that names its rows.
        decoder: A `Decoder`, fitted or not, in place of the hierarchy, loss, constraints and
            options. One that combines several models takes a dict with a Dask array for each.
        require: With an array, each row's required labels: a Dask array of bools, or any form that
            `hierisk.decode` takes.
        forbid: Each row's forbidden labels, in the same forms.
        groups: With an array, each row's group, if the decoder's guarantee was fitted with groups.

    Returns:
        The decisions, with labels of shape (rows, nodes). Columns and options are checked now;
        no row is read until a view of the result is computed.

    Examples:
        >>> import dask.array as da, hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat")])
        >>> scores = da.from_array([[0.9, 0.2], [0.4, 0.9]], chunks=(1, 2))
        >>> hr.dask.decode(scores, h).labels.compute().tolist()
        [[True, False], [True, True]]
    """
    own = Decoder(
        h, loss, constraints, method=method, repair=repair, time_limit=time_limit, gap=gap
    )
    if decoder is not None and repr(own) != repr(Decoder()):
        raise HieriskError("a decoder has its own hierarchy, loss, constraints and options")
    decoder = (decoder or own).replace(n_jobs=1)
    if requirements_of(decoder).needs_all_rows:
        raise _rows_interact(decoder.loss)
    partitions, as_posterior = posteriors_in(scores, decoder, layout, id_column)
    step = Step(decoder, as_posterior, k, review)
    by_row = {"require": require, "forbid": forbid, "groups": groups}
    # Decoding no rows finds a wrong column, or pins that void a guarantee, before any task runs.
    of_no_rows = {name: () for name, given in by_row.items() if given is not None}
    empty = step(Partition(partitions.sample, None, of_no_rows).as_batch())
    h, selects = checked_hierarchy(empty.hierarchy), empty.suggestions is not None
    return LazyDecision(with_row_options(partitions, h, **by_row), step, h, selects=selects)


def predict(
    model: Classifier,
    X: Partitioned,
    loss: Loss | None = None,
    constraints: Constraint | Iterable[Constraint] | None = None,
    *,
    id_column: str | None = None,
    method: Method = "auto",
    repair: Repair = "isotonic",
    time_limit: float | None = None,
    gap: float = 0,
    require: LabelsLike | da.Array | None = None,
    forbid: LabelsLike | da.Array | None = None,
    k: int = 1,
    review: bool = False,
) -> LazyDecision:
    """`model.decide`, with one task for each partition. The other arguments are the same.

    Args:
        model: A fitted classifier of this package.
        X: A Dask array of shape (rows, features), a Dask data frame or series, or the path of
            Parquet files.
        id_column: The column of a table that names its rows.
        require: With an array, each row's required labels: a Dask array of bools, or any form that
            `hierisk.decode` takes.
        forbid: Each row's forbidden labels, in the same forms.

    Returns:
        The decisions, with labels of shape (rows, nodes), none of them computed yet.

    Examples:
        >>> import dask.array as da, hierisk as hr
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> model = hr.ChainRuleClassifier(DecisionTreeClassifier())
        >>> model = model.fit([[0.0], [1.0]] * 10, ["cat", "dog"] * 10)
        >>> hr.dask.predict(model, da.from_array([[1.0], [0.0]], chunks=1)).compute().to_sets()
        [{'dog'}, {'cat'}]
    """
    if not hasattr(model, "decide") or not hasattr(model, "hierarchy_"):
        raise HieriskError(
            "model must be a fitted HierarchicalClassifier, ChainRuleClassifier or "
            f"DecodedClassifier, which this {type(model).__name__} is not"
        )
    if isinstance(used := loss or getattr(model, "loss", None), Loss) and used.spans_rows:
        raise _rows_interact(used)
    decide = partial(
        copy(model).set_params(n_jobs=1).decide,
        loss=loss,
        constraints=None if constraints is None else as_constraints(constraints),
        method=method,
        repair=repair,
        time_limit=time_limit,
        gap=gap,
        k=k,
        review=review,
    )
    partitions = features_in(X, getattr(model, "feature_names_in_", ()), id_column)
    h = model.hierarchy_
    partitions = with_row_options(partitions, h, require=require, forbid=forbid)
    return LazyDecision(partitions, partial(_decide, decide), h)


def posteriors_in(
    scores: Scores, decoder: Decoder, layout: Layout, id_column: str | None
) -> tuple[Partitions, Callable[[Any], Any]]:
    """The partitions, and what the decoder is given for the values of one."""
    kind = None if is_by_model(scores) else with_numbers(scores, None)
    if is_by_model(scores):
        rows, as_posterior = _side_by_side(scores)
    else:
        rows, as_posterior = numbers_of(scores), partial(with_numbers, kind)
    partitions = scores_in(rows, decoder.h, layout, id_column)
    if partitions.by_id and isinstance(kind, Softmax) and kind.partial:
        as_posterior = partial(Softmax, classes=checked_hierarchy(decoder.h).nodes, partial=True)
    elif partitions.by_id and isinstance(kind, Softmax | Outcomes):
        raise HieriskError(f"{type(kind).__name__} needs an array or a wide table, not a long one")
    return partitions, as_posterior


def _rows_interact(loss: Loss) -> HieriskError:
    return HieriskError(
        f"under {loss!r} the rows depend on each other, so partitions cannot be decoded apart; "
        "pass a Decoder that was fitted on held-out rows, or decode all rows at once without Dask"
    )


def _side_by_side(models: Mapping[Any, Any]) -> tuple[da.Array, Callable[[Any], Any]]:
    arrays = {name: numbers_of(given) for name, given in models.items()}
    if not all(isinstance(array, da.Array) and array.ndim == 2 for array in arrays.values()):
        raise HieriskError("each of several models needs a Dask array of shape (rows, columns)")
    if len(lengths := {array.shape[0] for array in arrays.values()}) != 1:
        raise HieriskError(f"the models must have the same rows, but have {listing(lengths)}")
    parts = {
        name: ModelColumns(arrays[name].shape[1], partial(with_numbers, with_numbers(given, None)))
        for name, given in models.items()
    }
    return da.concatenate(list(arrays.values()), axis=1), SideBySide(parts)


def _decide(decide: Callable[..., Decision], batch: Batch) -> Decision:
    return decide(batch.values, **batch.by_row)
