"""The cells of a truth table that say whether a label holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import polars as pl

from hierisk.errors import HieriskError, Part, counted, listing
from hierisk.io.columns import TableOptions
from hierisk.io.gaf import NEGATED
from hierisk.io.matching import SCORE, is_heading
from hierisk.io.numbers import parse_numbers
from hierisk.io.source import Notes

ON, OFF = ("1", "1.0", "1,0", "true", "yes"), ("0", "0.0", "0,0", "false", "no")
MARK = (
    r"(?:is_?|y_|has_)?(?:present|true|positive|relevant|correct|label)"
    r"|y|target|truth|ground_truth|gold|presence|relevance|mark"
)

_ON, _OFF = (*ON, "y", "t", "+1"), (*OFF, "n", "f", "-1")
_QUALIFIER = r"qualifiers?|negation"


def are_marks(cells: pl.Series) -> bool:
    """Whether most of a column's filled cells say yes or no. The rest are then mistakes."""
    words = _words(cells)
    words = words.filter(words != "")
    numbers = pl.Series(parse_numbers(words))
    clear = words.is_in((*ON, *OFF)) | numbers.is_in([0.0, 1.0])
    # F is also an aspect of the Gene Ontology, and N a type of almost anything.
    is_clear = clear.any() or set(words.unique()) in ({"y", "n"}, {"t", "f"})
    return bool(is_clear and 2 * (clear | words.is_in(_ON + _OFF)).sum() > len(words))


def marked(cells: pl.Series, place: Callable[[int], Part]) -> pl.Series:
    words = _words(cells)
    numbers = pl.Series(parse_numbers(words))
    on = words.is_in(_ON) | (numbers == 1)
    for at in (~on & ~words.is_in(_OFF) & (numbers != 0)).arg_true().head(1):
        raise HieriskError(place(at), f": a label must be marked 0 or 1, not {cells[at]!r}")
    return on


def rows_that_hold(
    spare: Mapping[str, pl.Series],
    columns: TableOptions,
    file: str,
    place: Callable[[int], Part],
    note: Notes,
) -> tuple[pl.Series | None, list[str]]:
    """What the columns beside the ids and labels say of each row, and which of them say it.

    Null leaves a row out, and with the last its id, as in a file of annotations.
    A column of 0 and 1 under another name may as well be a fold as a mark, so it is refused.
    """
    if columns.mark_column is not None:
        return None, []
    for name, cells in spare.items():
        if is_heading(_QUALIFIER, name) and (negated := _words(cells).str.contains(NEGATED)).any():
            note(f"{file}: left out {counted(int(negated.sum()), 'row')} qualified NOT")
            return (~negated).replace(False, None), [name]
    flags = [name for name, cells in spare.items() if are_marks(cells)]
    named = [n for n in spare if is_heading(SCORE, n) or (n in flags and is_heading(MARK, n))]
    if len(named) == 1:
        return marked(spare[named[0]], place), named
    if doubtful := named or [name for name in flags if _denies(spare[name])]:
        raise HieriskError(
            f"{file}: {listing(doubtful)} may mark which labels are true; name that column with ",
            columns.option("mark_column"),
            ", or take every row as true with ",
            columns.none_option("mark"),
        )
    return None, []


def _denies(cells: pl.Series) -> bool:
    words = _words(cells)
    return bool(words.is_in((*_OFF, "")).any() or (parse_numbers(words) == 0).any())


def _words(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).fill_null("").str.strip_chars().str.to_lowercase()
