"""The values of a caller's column, and which of them are missing."""

from __future__ import annotations

from typing import Any

import narwhals as nw
import numpy as np

from hierisk._core.arrays import Array


def cells_of(series: nw.Series[Any]) -> Array:
    """A column's values as Python objects, with None where one is missing."""
    cells = np.fromiter(series.to_list(), object, len(series))
    cells[series.is_null().to_numpy()] = None
    return cells


def is_missing(cell: Any) -> bool:
    # pandas' NA refuses to be compared, and pandas may not be installed.
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)
