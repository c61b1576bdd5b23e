"""What a reader of scores is told, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol, get_args, get_type_hints

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from hierisk.errors import HieriskError, listing

Scale = Literal["probability", "logit", "percent"]
Complain = Callable[[str, int, str], None]
"""Takes a kind of fault, how often it was met, and a message about the first."""
Progress = Callable[[str, float], None]
"""Takes a stage of the work and the share of it that is done. A stage ends with 1."""


def no_progress(stage: str, share: float) -> None:
    """The `Progress` of a caller that has nobody to show."""


def stop_at_fault(kind: str, count: int, message: str) -> None:
    raise HieriskError(message)


@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    layout: Literal["auto", "wide", "long"] = "auto"
    unknown: Literal["error", "drop"] = "error"
    missing: Literal["error", "zero", "descendants"] = "error"
    scale: Scale = "probability"
    id_column: str | None = None
    are_classes: bool = False
    """Whether a score is of ending at its node, so that an inner node needs no column."""
    complain: Complain = stop_at_fault
    """If it returns, reading goes on, with NaN for each score that is wrong or missing."""
    progress: Progress = no_progress

    def __post_init__(self) -> None:
        for name in ("layout", "unknown", "missing", "scale"):
            value, choices = getattr(self, name), get_args(get_type_hints(ScoreOptions)[name])
            if value not in choices:
                raise HieriskError(f"--{name} must be one of {listing(choices)}, not {value!r}")


@dataclass(frozen=True)
class ScoreBatch:
    """One row of `values` for each id: dense from a wide file, sparse from a long one."""

    ids: pl.Series
    values: NDArray[np.float64] | csr_array


class Scores(Protocol):
    nodes: tuple[Hashable, ...]

    def batches(self) -> Iterator[ScoreBatch]:
        """Every id once, in order of first appearance, with columns in the order of `nodes`."""
