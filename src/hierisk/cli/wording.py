"""The library's errors in the words of the command line: flags for arguments, ids for rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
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
    "k is ": "--k is ",
}
# Quoted text is matched only to be passed over, since a label may read like anything.
_PHRASE = re.compile(
    r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"[^"]*"|row (?P<row>\d+)|"""
    + "|".join(map(re.escape, _FLAGS))
    + ")"
)


@contextmanager
def in_flags(ids: pl.Series) -> Iterator[None]:
    """Reword an error of the library, which was given the rows `ids`."""

    def reword(phrase: re.Match[str]) -> str:
        if phrase["row"]:
            return f"id {ids[int(phrase['row'])]!r}"
        return _FLAGS.get(phrase[0], phrase[0])

    try:
        yield
    except HieriskError as error:
        raise HieriskError(_PHRASE.sub(reword, str(error))) from None
