"""The library's errors in the words of the command line: flags for arguments, ids for rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from hierisk.errors import HieriskError

if TYPE_CHECKING:
    import polars as pl

_FLAGS = {
    "method='cssa'": "--method cssa",
    "method='auto'": "--method auto",
    "FBeta(method='approximate')": "--f-method approximate",
    "pass Conditionals, Softmax or Outcomes": "--posterior conditionals, softmax or outcomes",
    "pass Softmax, Conditionals or Outcomes": "use --posterior softmax, conditionals or outcomes",
    "use sqrt=False": "drop --sqrt",
    "Size, Forbid, and Require": "--min-size, --max-size, --forbid, and --require",
    "Require needs": "--require needs",
    "which Forbid": "which --forbid",
    "Matching, or Hamming with SinglePath()": "--loss matching, or hamming with --single-path",
    "TreeDistance": "--loss tree-distance",
    "SinglePath()": "--single-path",
    "EndAtLeaves()": "--end-at-leaves",
    "time_limit": "--time-limit",
    "a max_size": "--max-size",
    "pass logits as a Chain": "use --scale logit for logits, or --scale percent for 0-100",
    "`symbols`": "--symbols",
    "position_weights": "--position-weights",
    "symbol_costs": "--symbol-costs",
    "of a Chain": "of logits",
    "rule or OneOf": "rule or --one-of",
    "with OneOf, and Linear with Linear": "with --one-of; --linear and --grammar stand alone",
    "k is ": "--k is ",
}
# Quoted text is matched only to be passed over, since a label may read like anything.
_PHRASE = re.compile(
    r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"[^"]*"|row (?P<row>\d+)(?:, position (?P<at>\d+))?|"""
    + "|".join(map(re.escape, _FLAGS))
    + ")"
)


def in_flags(ids: pl.Series) -> AbstractContextManager[None]:
    """Reword an error of the library, which was given the rows `ids`."""
    return reworded(lambda row, _: f"id {ids[row]!r}")


@contextmanager
def reworded(name_row: Callable[[int, int | None], str] | None = None) -> Iterator[None]:
    """The same, with a function that names a row, or a position in it."""

    def reword(phrase: re.Match[str]) -> str:
        if phrase["row"] and name_row:
            return name_row(int(phrase["row"]), int(phrase["at"]) if phrase["at"] else None)
        return _FLAGS.get(phrase[0], phrase[0])

    try:
        yield
    except HieriskError as error:
        raise HieriskError(_PHRASE.sub(reword, str(error))) from None
