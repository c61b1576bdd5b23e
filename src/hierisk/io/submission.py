"""A CAFA submission: target, term and score, parted by tabs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Option, counted
from hierisk.io.output import open_output
from hierisk.io.source import Notes

_LOWEST_SCORE = 0.001
_SIGNIFICANT_FIGURES = 3


def heading(
    author: str | None = None, model_number: int | None = None, keywords: str | None = None
) -> list[str]:
    """The lines above the scores."""
    lines = []
    if author is not None:
        if author.split() != [author]:
            raise HieriskError(Option("author"), f" must be one word, not {author!r}")
        lines.append(f"AUTHOR {author}")
    if model_number is not None:
        lines.append(f"MODEL {model_number}")
    if keywords is not None:
        lines.append(f"KEYWORDS {' '.join(keywords.split()).removesuffix('.')}.")
    return lines


def write_submission(
    frames: Iterable[pl.DataFrame], path: Path | None, heading: Sequence[str], note: Notes
) -> None:
    """Write frames of id, label and score. An id without labels has one row, with a null label."""
    bare = raised = 0
    with open_output(path) as stream:
        stream.writelines(f"{line}\n".encode() for line in heading)
        for frame in frames:
            rows = frame.drop_nulls("label")
            bare += frame.height - rows.height
            raised += int((rows["score"] < _LOWEST_SCORE).sum())
            stream.write(_as_text(rows).encode())
        if heading:
            stream.write(b"END\n")
    if bare:
        note(f"the submission has no line for {counted(bare, 'id')} with no label")
    if raised:
        note(f"raised {counted(raised, 'score')} to {_LOWEST_SCORE}, the lowest that is written")


def _as_text(rows: pl.DataFrame) -> str:
    for name in ("id", "label"):
        cells = rows[name].cast(pl.String)
        for cell in cells.filter(cells.str.contains(r'\s|^"|^##')).head(1):
            raise HieriskError(
                f"a CAFA submission is split at spaces and has no quoting, so it cannot hold the "
                f"{name} {cell!r}; use ",
                Option("format", "long"),
            )
    scores = pl.Series(_rounded(rows["score"].to_numpy()))
    return rows.select("id", "label", score=scores).write_csv(
        separator="\t", include_header=False, quote_style="never"
    )


def _rounded(scores: Array) -> Array:
    """Neither step can lift a child above its parent."""
    scores = np.clip(scores, _LOWEST_SCORE, 1)
    scale = 10 ** (_SIGNIFICANT_FIGURES - 1 - np.floor(np.log10(scores)))
    rounded: Array = np.rint(scores * scale) / scale
    return rounded
