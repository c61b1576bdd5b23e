"""Decoded sequences as CoNLL-style columns, a token table, JSON Lines or an array."""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Option, counted, note
from hierisk.io.decisions import guard_formula
from hierisk.io.output import is_gzip_name, open_output
from hierisk.io.sequences.scores import Sequences

if TYPE_CHECKING:
    from hierisk.decoding import SequenceDecision

_ENDINGS = {"": "conll", "txt": "conll", "ndjson": "jsonl"} | {
    name: name for name in ("conll", "csv", "tsv", "jsonl", "parquet", "npy")
}


def format_by_ending(path: Path | None) -> str:
    if path is None:
        return "conll"
    ending = (path.with_suffix("") if is_gzip_name(path) else path).suffix[1:].lower()
    if ending not in _ENDINGS:
        raise HieriskError(
            f"cannot tell how to write {path} from its ending; use .conll, .tsv, .csv, .parquet, "
            ".jsonl or .npy, or name one of them with ",
            Option("format"),
        )
    return _ENDINGS[ending]


def write_sequences(
    sequences: Sequences,
    decision: SequenceDecision,
    path: Path | None,
    format: str,
) -> None:
    """Write the best outputs of each sequence."""
    data, verdicts = io.BytesIO(), decision.accepted if decision.is_selective else None
    ranked = _Ranked(decision.ranked_labels, decision.ranked_risks, decision.optimal, verdicts)
    if format == "npy" and decision.is_selective:
        raise HieriskError("an array cannot say which sequences are accepted; write a table")
    if format == "npy":
        np.save(data, _padded(sequences, ranked), allow_pickle=False)
    elif format == "jsonl":
        _by_sequence(sequences, ranked).write_ndjson(data)
    else:
        if empty := int((sequences.lengths == 0).sum()):
            note(f"{counted(empty, 'empty sequence')} left out; JSON Lines keeps them")
        _write_tokens(_by_token(sequences, ranked), format, data)
    with open_output(path) as stream:
        stream.write(data.getbuffer())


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
    data = io.BytesIO()
    if format == "jsonl":
        frame.write_ndjson(data)
    else:
        _write_tokens(frame, "tsv" if format == "conll" else format, data)
    with open_output(path) as stream:
        stream.write(data.getbuffer())


class _Ranked(NamedTuple):
    labels: Array
    """(k, tokens)"""
    risks: Array
    """(k, sequences), infinite where a sequence has fewer outputs."""
    optimal: Array
    accepted: Array | None


def _padded(sequences: Sequences, ranked: _Ranked) -> Array:
    labels, found = ranked.labels, np.isfinite(ranked.risks)
    rows = np.repeat(np.arange(len(sequences.ids)), sequences.lengths)
    positions = np.arange(len(rows)) - sequences.starts[rows]
    array = np.full((len(sequences.ids), len(labels), sequences.lengths.max()), -1, np.int64)
    array[rows, :, positions] = np.where(found[:, rows], labels, -1).T
    return array if len(labels) > 1 else array[:, 0]


def _by_sequence(sequences: Sequences, ranked: _Ranked) -> pl.DataFrame:
    """One row for each sequence and rank, with lists of tokens and labels."""
    risks = ranked.risks
    rows, ranks = np.nonzero(np.isfinite(risks).T)
    starts, lengths = sequences.starts[rows], sequences.lengths[rows]
    frame = pl.DataFrame({"id": sequences.ids.gather(rows), "rank": ranks + 1})

    if sequences.tokens is not None:
        frame = frame.with_columns(tokens=_slices(sequences.tokens, starts, lengths))
    names = pl.Series(sequences.symbols).gather(ranked.labels.ravel().clip(0))
    frame = frame.with_columns(
        labels=_slices(names, starts + ranks * len(sequences.values), lengths),
        risk=risks[ranks, rows],
        optimal=ranked.optimal[rows] & (ranks == 0),
    )
    if ranked.accepted is not None:
        frame = frame.with_columns(accepted=ranked.accepted[rows] & (ranks == 0))
    return frame.drop([] if len(risks) > 1 else ["rank"])


def _slices(cells: pl.Series, starts: Array, lengths: Array) -> pl.Series:
    spans = pl.int_ranges(pl.Series(starts), pl.Series(starts + lengths), eager=True)
    return spans.list.eval(pl.element().map_batches(cells.gather, cells.dtype, is_elementwise=True))


def _by_token(sequences: Sequences, ranked: _Ranked) -> pl.DataFrame:
    frame = _by_sequence(sequences, ranked).rename(
        {"tokens": "token", "labels": "label"}, strict=False
    )
    if sequences.tokens is None:
        positions = pl.int_ranges(1, pl.col("label").list.len() + 1).alias("position")
        frame = frame.insert_column(frame.get_column_index("label"), positions)
    lists = [name for name, dtype in frame.schema.items() if dtype.is_nested()]
    return frame.explode(lists, empty_as_null=False)


def _write_tokens(frame: pl.DataFrame, format: str, data: io.BytesIO) -> None:
    text = pl.col(pl.String)
    if format == "parquet":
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
