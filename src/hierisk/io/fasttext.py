"""fastText's lines: labels that begin with __label__, beside their probabilities or a text."""

from __future__ import annotations

import re

import polars as pl

from hierisk._core import limits
from hierisk.errors import HieriskError, Line
from hierisk.io.source import Source

_LABEL = r"__label__\S+"
_SCORED = rf"{_LABEL}[ \t]+[-+]?(?:[\d.]+(?:[eE][-+]?\d+)?|nan)"
_ALL_SCORED = rf"^(?:{_SCORED}(?:[ \t]+|$))*$"


def is_fasttext(source: Source) -> bool:
    """A comma or tab between two labels makes the line the header of a wide table."""
    if source.kind != "text" or not (start := source.start()).startswith("__label__"):
        return False
    return re.match(rf"{_LABEL}[,;\t]__label__", start) is None


def has_probabilities(source: Source) -> bool:
    return re.match(_ALL_SCORED, source.start().rstrip()) is not None


def scored_labels(source: Source) -> pl.DataFrame:
    """`line`, `label` and `score`, from predict-prob. A line with no label has a null one."""
    lines = _lines(source)
    for line in lines.filter(~pl.col("text").str.contains(_ALL_SCORED))["line"].head(1):
        raise HieriskError(
            Line(source.name, line),
            ": each label of fastText needs its probability, as predict-prob writes them",
        )
    pairs = lines.select("line", pair=pl.col("text").str.extract_all(_SCORED))
    parts = pl.col("pair").str.extract_groups(r"__label__(?<label>\S+)\s+(?<score>\S+)")
    return pairs.explode("pair", empty_as_null=True).select("line", parts).unnest("pair")


def labelled_texts(source: Source) -> pl.DataFrame:
    """`text` and `labels` for each line, from a training file or from predict."""
    if has_probabilities(source):
        raise HieriskError(f"{source.name} holds fastText's probabilities, which are scores")
    words, is_label = (
        pl.col("text").str.extract_all(r"\S+"),
        pl.element().str.starts_with("__label__"),
    )
    return _lines(source).select(
        text=words.list.eval(pl.element().filter(~is_label)).list.join(" "),
        labels=words.list.eval(pl.element().filter(is_label).str.strip_prefix("__label__")),
    )


def _lines(source: Source) -> pl.DataFrame:
    """Empty ones too: fastText writes a line for each input, even if no label is likely enough."""
    limits.FILE_BYTES.check(source.path.stat().st_size, source.name)
    text = pl.Series("text", source.text().removesuffix("\n").split("\n")).str.strip_chars()
    return text.to_frame().with_row_index("line", 1)
