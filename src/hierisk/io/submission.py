"""A CAFA submission: target, term and score, within the limits that the challenge sets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hierisk._core.arrays import Array, Matrix
from hierisk.errors import HieriskError, Option, counted, note
from hierisk.io.decisions import label_names, under_ids
from hierisk.io.output import open_output

if TYPE_CHECKING:
    from hierisk.decoding import Decision
    from hierisk.spaces.graph import Graph

_MOST_TERMS = 1500
"""For one target, in all namespaces together."""
_LOWEST_SCORE = 0.001
_LOWEST_SCORE_UNDER_HEADING = 0.01
"""The checker of submissions with a heading wants two decimals, and a MODEL line."""
_SIGNIFICANT_FIGURES = 3


def submission_frame(
    ids: pl.Series, decision: Decision, marginals: Matrix, max_terms: int | None = None
) -> pl.DataFrame:
    """One row for each id and chosen label, with its probability, and whether it is `kept` among
    the id's `max_terms` best. An id with no label has one row of nulls."""
    rows, columns = decision.labels.nonzero()
    scores = marginals[rows, columns].astype(np.float64) if len(rows) else np.empty(0)
    kept, ends = np.ones(len(rows), bool), np.searchsorted(rows, np.arange(len(ids) + 1))
    if max_terms is not None:
        assert decision.hierarchy is not None
        for row in np.flatnonzero(np.diff(ends) > max_terms):
            own = slice(ends[row], ends[row + 1])
            kept[own] = _places(columns[own], scores[own], decision.hierarchy.graph) < max_terms
    labels = label_names(decision.nodes, columns)
    return under_ids(ids, rows, label=labels, score=scores, kept=kept)


def _places(nodes: Array, scores: Array, graph: Graph) -> Array:
    """Each label's place, best first, and never before the ancestors that it needs."""
    from hierisk.spaces.propagate import widest_paths  # loads numba

    values = np.full((1, graph.size), -1.0)
    values[0, nodes] = scores
    return np.argsort(np.lexsort((graph.rank[nodes], -widest_paths(values, graph)[0, nodes])))


def submission_heading(
    author: str | None = None, model_number: int | None = None, keywords: str | None = None
) -> list[str]:
    """The lines above the scores of a CAFA submission."""
    lines = []
    if author is not None:
        if author.split() != [author]:
            raise HieriskError(Option("author"), f" must be one word, not {author!r}")
        lines.append(f"AUTHOR {author}")
    if (author, model_number, keywords) != (None, None, None):
        lines.append(f"MODEL {model_number or 1}")
    if keywords is not None:
        lines.append(f"KEYWORDS {' '.join(keywords.split()).removesuffix('.')}.")
    return lines


def write_submission(
    frames: Iterable[pl.DataFrame], path: Path | None, heading: Sequence[str]
) -> None:
    """CAFA's form of what `submission_frame` gives."""
    lowest = _LOWEST_SCORE_UNDER_HEADING if heading else _LOWEST_SCORE
    bare = raised = cut = shortened = long = 0
    with open_output(path) as stream:
        stream.writelines(f"{line}\n".encode() for line in heading)
        for frame in frames:
            rows, lost = frame.filter("kept"), frame.filter(~pl.col("kept"))
            bare += frame["label"].null_count()
            raised += int((rows["score"] < lowest).sum())
            cut, shortened = cut + lost.height, shortened + lost["row"].n_unique()
            long += int((rows["row"].unique_counts() > _MOST_TERMS).sum())
            stream.write(_as_submission(rows, two_decimals=bool(heading)).encode())
        if heading:
            stream.write(b"END\n")
    if bare:
        note(f"the submission has no line for {counted(bare, 'id')} with no label")
    if raised:
        note(f"raised {counted(raised, 'score')} to {lowest}, the lowest that is written")
    if cut:
        note(
            Option("max_terms"),
            f" left out the {counted(cut, 'least likely term')} of {counted(shortened, 'target')}; "
            "the risk is that of all the decided terms",
        )
    if long:
        note(
            f"CAFA takes at most {_MOST_TERMS:,} terms for a target, and the submission has more "
            f"for {counted(long, 'target')}; use ",
            Option("max_terms", _MOST_TERMS),
        )


def _as_submission(rows: pl.DataFrame, *, two_decimals: bool) -> str:
    for name in ("id", "label"):
        cells = rows[name].cast(pl.String)
        for cell in cells.filter(cells.str.contains(r'\s|^"|^##')).head(1):
            raise HieriskError(
                f"a CAFA submission is split at spaces and has no quoting, so it cannot hold the "
                f"{name} {cell!r}; use ",
                Option("format", "long"),
            )
    scores = rows["score"].to_numpy()
    scores = np.clip(scores, _LOWEST_SCORE_UNDER_HEADING, 1) if two_decimals else _rounded(scores)
    return rows.select("id", "label", score=pl.Series(scores)).write_csv(
        separator="\t",
        include_header=False,
        quote_style="never",
        float_precision=2 if two_decimals else None,
    )


def _rounded(scores: Array) -> Array:
    """Neither step can lift a child above its parent."""
    scores = np.clip(scores, _LOWEST_SCORE, 1)
    scale = 10 ** (_SIGNIFICANT_FIGURES - 1 - np.floor(np.log10(scores)))
    rounded: Array = np.rint(scores * scale) / scale
    return rounded
