"""Numbers as spreadsheets write them: with decimal commas, percent signs and grouped digits."""

from __future__ import annotations

from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

Decimal = Literal[".", ","]

MISSING_CELLS = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
"""What spreadsheets, R and pandas write for no value, in lower case."""

_SPACE = (
    "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
)
_OTHER: dict[Decimal, Decimal] = {".": ",", ",": "."}


def parse_numbers(cells: pl.Series) -> NDArray[np.float64]:
    """Small numbers, such as scores, in which a comma is a decimal mark. Anything else is NaN."""
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        numbers = _bare(cells).str.replace(",", ".").cast(pl.Float64, strict=False)
    return numbers.to_numpy()


def parse_amounts(cells: pl.Series, decimal: Decimal) -> NDArray[np.float64]:
    """Numbers whose digits may be grouped. `decimal` settles those such as 1,250 and 1.250."""
    numbers = cells.cast(pl.Float64, strict=False)
    if decimal == "." and not numbers.has_nulls():
        return numbers.to_numpy()
    bare = _bare(cells)
    for mark in decimal, _OTHER[decimal]:
        grouped = bare.str.contains(_grouped(mark))
        if mark != decimal:
            grouped &= ~in_doubt(bare, decimal)
        plain = bare.str.replace_all(f"[{_OTHER[mark]}]|{_SPACE}", "")
        bare = plain.zip_with(grouped.fill_null(False), bare)
    return parse_numbers(bare)


def in_doubt(cells: pl.Series, mark: Decimal) -> pl.Series:
    """Which cells have a `mark` that may come before decimals or before thousands."""
    return _bare(cells).str.contains(rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$").fill_null(False)


def decimal_marks(cells: pl.Series) -> set[Decimal]:
    """The decimal marks that some cell shows beyond doubt."""
    bare = _bare(cells)
    sure = bare.filter(~in_doubt(bare, ".") & ~in_doubt(bare, ","))
    return {
        mark
        for mark, other in _OTHER.items()
        if sure.str.contains(rf"^[-+]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?$").any()
        or (sure.str.contains(_grouped(mark)) & sure.str.contains_any([mark, other])).any()
    }


def _grouped(decimal: Decimal) -> str:
    """In threes, or as in India with twos before the last three."""
    gap = f"(?:[{_OTHER[decimal]}]|{_SPACE})"
    return rf"^[-+]?[1-9]\d{{0,2}}(?:(?:{gap}\d{{3}})*|(?:,\d\d)+){gap}\d{{3}}(?:[{decimal}]\d+)?$"


def _bare(cells: pl.Series) -> pl.Series:
    trimmed = cells.str.strip_chars().str.strip_suffix("%").str.strip_chars_end()
    return trimmed.str.replace("\N{MINUS SIGN}", "-")
