"""fastText's lines: labels that begin with __label__, beside their probabilities or a text."""

from __future__ import annotations

import re

import polars as pl

from hierisk.errors import HieriskError, Line
from hierisk.io.documents import json_opening
from hierisk.io.source import Source

_WORD = r"[^ \t\r\x0b\x0c]+"  # fastText splits at ASCII spaces only
_LABEL = rf"__label__{_WORD}"
_SCORED = rf"{_LABEL}[ \t]+[-+]?(?:[\d.]+(?:[eE][-+]?\d+)?|nan)"
_ALL_SCORED = rf"^(?:{_SCORED}(?:[ \t]+|$))*$"


def is_fasttext(source: Source) -> bool:
    """A delimiter between two labels makes the line the header of a wide table."""
    line = source.first_line
    is_labelled = re.search(rf"(?:^| )__label__|\t{_LABEL}$", line) and not json_opening(source)
    return bool(is_labelled) and re.search(rf"{_LABEL}[,;\t]__label__", line) is None


def has_probabilities(source: Source) -> bool:
    return re.match(_ALL_SCORED, next(filter(str.strip, source.lines())).strip()) is not None


def scored_labels(source: Source) -> pl.DataFrame:
    """`line`, `label` and `score`, from predict-prob. A line with no label has a null one."""
    lines = _lines(source)
    for line in lines.filter(~pl.col("text").str.contains(_ALL_SCORED))["line"].head(1):
        raise HieriskError(
            Line(source.name, line),
            ": each label of fastText needs its probability, as predict-prob writes them",
        )
    pairs = lines.select("line", pair=pl.col("text").str.extract_all(_SCORED))
    parts = pl.col("pair").str.extract_groups(rf"__label__(?<label>{_WORD})[ \t]+(?<score>\S+)")
    return pairs.explode("pair", empty_as_null=True).select("line", parts).unnest("pair")


def labelled_texts(source: Source) -> pl.DataFrame:
    """`text` and `labels` for each line, from a training file or from predict."""
    if has_probabilities(source):
        raise HieriskError(f"{source.name} holds fastText's probabilities, which are scores")
    words, is_label = (
        pl.col("text").str.extract_all(_WORD),
        pl.element().str.starts_with("__label__"),
    )
    return _lines(source).select(
        text=words.list.eval(pl.element().filter(~is_label)).list.join(" "),
        labels=words.list.eval(pl.element().filter(is_label).str.strip_prefix("__label__")),
    )


def _lines(source: Source) -> pl.DataFrame:
    """Empty ones too: fastText writes a line for each input, even if no label is likely enough."""
    source.check_size()
    text = pl.Series("text", source.text().removesuffix("\n").split("\n")).str.strip_chars(" \t")
    return text.to_frame().with_row_index("line", 1)
