"""Decoded sequences as CoNLL-style columns, a token table, JSON Lines or an array."""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, counted, note
from hierisk.io.decisions import guard_formula
from hierisk.io.output import open_output
from hierisk.io.sequences.scores import Sequences

if TYPE_CHECKING:
    from hierisk.decoding import SequenceDecision

FORMATS = "conll", "tsv", "csv", "parquet", "jsonl", "npy"


def write_sequences(
    sequences: Sequences, decision: SequenceDecision, path: Path | None, format: str
) -> None:
    """Write the best outputs of each sequence."""
    if format == "npy" and decision.is_selective:
        raise HieriskError("an array cannot say which sequences are accepted; write a table")
    if format == "npy":
        return _write(_padded(sequences, decision), path, format)
    if format != "jsonl" and (empty := int((sequences.lengths == 0).sum())):
        note(f"{counted(empty, 'empty sequence')} left out; JSON Lines keeps them")
    _write((_by_sequence if format == "jsonl" else _by_token)(sequences, decision), path, format)


def write_spans(
    sequences: Sequences, decision: SequenceDecision, path: Path | None, format: str
) -> None:
    """Write a row for each span, whose first and last positions count from 1."""
    spans = decision.to_spans()
    rows = np.repeat(np.arange(len(spans)), list(map(len, spans)))
    schema = {"first": pl.Int64, "last": pl.Int64, "type": pl.String, "probability": pl.Float64}
    frame = pl.DataFrame([tuple(span) for row in spans for span in row], schema, orient="row")
    first, last = frame["first"].to_numpy(), frame["last"].to_numpy()
    frame = frame.with_columns(pl.col("first") + 1).insert_column(
        0, sequences.ids.gather(rows).alias("id")
    )
    if sequences.tokens is not None:
        words = _slices(sequences.tokens, sequences.starts[rows] + first, last - first)
        frame = frame.insert_column(4, words.cast(pl.List(pl.String)).list.join(" ").alias("text"))
    if decision.is_selective:
        frame = frame.with_columns(accepted=decision.accepted[rows])
    _write(frame, path, "tsv" if format == "conll" else format)


def _padded(sequences: Sequences, decision: SequenceDecision) -> Array:
    labels, found = decision.ranked_labels, np.isfinite(decision.ranked_risks)
    rows = np.repeat(np.arange(len(sequences.ids)), sequences.lengths)
    positions = np.arange(len(rows)) - sequences.starts[rows]
    array = np.full((len(sequences.ids), len(labels), sequences.lengths.max()), -1, np.int64)
    array[rows, :, positions] = np.where(found[:, rows], labels, -1).T
    return array if len(labels) > 1 else array[:, 0]


def _by_sequence(sequences: Sequences, decision: SequenceDecision) -> pl.DataFrame:
    """One row for each sequence and rank, with lists of tokens and labels."""
    risks = decision.ranked_risks
    rows, ranks = np.nonzero(np.isfinite(risks).T)
    starts, lengths = sequences.starts[rows], sequences.lengths[rows]
    frame = pl.DataFrame({"id": sequences.ids.gather(rows), "rank": ranks + 1})

    if sequences.tokens is not None:
        frame = frame.with_columns(tokens=_slices(sequences.tokens, starts, lengths))
    names = pl.Series(sequences.symbols).gather(decision.ranked_labels.ravel().clip(0))
    frame = frame.with_columns(
        labels=_slices(names, starts + ranks * len(sequences.values), lengths),
        risk=risks[ranks, rows],
        optimal=decision.optimal[rows] & (ranks == 0),
    )
    if decision.is_selective:
        frame = frame.with_columns(accepted=decision.accepted[rows] & (ranks == 0))
    return frame.drop([] if len(risks) > 1 else ["rank"])


def _slices(cells: pl.Series, starts: Array, lengths: Array) -> pl.Series:
    spans = pl.int_ranges(pl.Series(starts), pl.Series(starts + lengths), eager=True)
    return spans.list.eval(pl.element().map_batches(cells.gather, cells.dtype, is_elementwise=True))


def _by_token(sequences: Sequences, decision: SequenceDecision) -> pl.DataFrame:
    frame = _by_sequence(sequences, decision).rename(
        {"tokens": "token", "labels": "label"}, strict=False
    )
    if sequences.tokens is None:
        positions = pl.int_ranges(1, pl.col("label").list.len() + 1).alias("position")
        frame = frame.insert_column(frame.get_column_index("label"), positions)
    lists = [name for name, dtype in frame.schema.items() if dtype.is_nested()]
    return frame.explode(lists, empty_as_null=False)


def _write(frame: pl.DataFrame | Array, path: Path | None, format: str) -> None:
    data, text = io.BytesIO(), pl.col(pl.String)
    if isinstance(frame, np.ndarray):
        np.save(data, frame, allow_pickle=False)
    elif format == "jsonl":
        frame.write_ndjson(data)
    elif format == "parquet":
        frame.write_parquet(data)
    elif format == "conll":
        cells = frame.drop("risk", "optimal").with_columns(
            text.str.replace_many(["\t", "\n", "\r"], [r"\t", r"\n", r"\r"])
        )
        block = pl.struct("^(id|rank)$")
        gap = pl.when(block.ne_missing(block.shift(-1))).then(pl.lit("\n")).otherwise(pl.lit(""))
        lines = cells.select(pl.concat_str(pl.all(), separator="\t") + gap)
        lines.write_csv(data, include_header=False, quote_style="never")
    else:
        # Punctuation alone, such as "=" or "--", is a common token and cannot be a formula.
        guarded = pl.when(text.str.contains(r"\w")).then(guard_formula(text)).otherwise(text)
        frame.with_columns(guarded).write_csv(data, separator="\t" if format == "tsv" else ",")
    with open_output(path) as stream:
        stream.write(data.getbuffer())
