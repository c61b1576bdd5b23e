"""Decisions as CSV, TSV, JSON Lines or Parquet, written a batch at a time."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hierisk._core.arrays import Array, dense
from hierisk.errors import HieriskError, Option
from hierisk.io.output import is_gzip_name, open_output

if TYPE_CHECKING:
    from hierisk.decoding import Decision, Ranked

_FORMATS = "csv", "tsv", "jsonl", "parquet"

# Not a semicolon: many spreadsheets split a line there, and a label would start a cell.
_LIST_SEPARATOR = "|"
_FIGURES_FOR_REVIEW = 4


@dataclass(frozen=True)
class Target:
    """Where decisions go, and in what form. No path means standard output."""

    path: Path | None
    format: str
    long: bool = False

    @classmethod
    def choose(cls, path: Path | None, format: str = "auto") -> Target:
        """Follow the ending of `path`, unless `format` names a file format."""
        long = format == "long"
        if long or format == "auto":
            format = format_by_ending(path, _FORMATS)
        if format == "parquet" and is_gzip_name(path):
            raise HieriskError(f"cannot write {path}: Parquet is compressed already; drop the .gz")
        return cls(path, format, long)


def decision_frame(ids: pl.Series, decision: Decision) -> pl.DataFrame:
    """One row a decision, with its labels as a list of text in column order."""
    rows, columns = decision.labels.nonzero()
    labels = (
        pl.DataFrame({"row": rows.astype(np.int64), "labels": label_names(decision.nodes, columns)})
        .group_by("row")
        .agg("labels")
    )
    return (
        pl.DataFrame({"row": np.arange(len(ids), dtype=np.int64)})
        .join(labels, on="row", how="left", maintain_order="left")
        .select(id=ids, labels=pl.col("labels").fill_null([]), **_assessment(decision))
        .with_columns(**_selection(decision))
    )


@dataclass(frozen=True)
class Detail:
    """What is written of a decision, beyond its labels and risk."""

    k: int = 1
    review: bool = False
    most_specific: bool = False

    def frame(self, ids: pl.Series, decision: Decision) -> pl.DataFrame:
        """With the k best, one row for each id and rank that it has."""
        frames = [self._of_rank(ids, each) for each in (decision, *decision.runners_up)]
        if self.k == 1:
            return frames[0]
        frame = _together(dict(enumerate(frames, 1)), "rank").filter(pl.col("risk").is_finite())
        if decision.guarantee is None:
            return frame
        if decision.suggestions is None:
            return frame.with_columns(guaranteed=pl.col("rank") == 1)
        return frame.with_columns(
            pl.col("accepted").fill_null(False), pl.col("^suggestion.*$").fill_null([])
        )

    def _of_rank(self, ids: pl.Series, decision: Decision) -> pl.DataFrame:
        from hierisk.decoding.review import by_row, label_table  # loads numba

        if not (self.review or self.most_specific):
            return decision_frame(ids, decision)
        assert decision.hierarchy is not None
        labels, h = decision.labels, decision.hierarchy
        table = label_table(labels, decision.probabilities, h, self.most_specific)
        table = table.with_columns(column=label_names(h.nodes, table["column"].to_numpy()))
        lists = by_row(table.rename({"column": "label"}), len(ids))
        doubt: dict[str, Any] = {} if decision.doubt is None else {"doubt": decision.doubt}
        none = {"none_of_these": decision.none_of_these} if doubt else {}
        columns = doubt | _assessment(decision) | none | _selection(decision)
        return lists.select(ids.alias("id"), pl.all(), **columns)


def most_doubtful_first(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The ranks of one id stay together, under the doubt of the best."""
    frame, doubt = pl.concat(frames), pl.col("doubt")
    if "rank" in frame.columns:
        doubt = pl.when(pl.col("rank") == 1).then(doubt).forward_fill()
    return frame.sort(doubt, descending=True, maintain_order=True)


def _assessment(decision: Decision) -> dict[str, pl.Series]:
    return {name: pl.Series(getattr(decision, name)) for name in ("risk", "optimal", "lower_bound")}


def _selection(decision: Decision) -> dict[str, pl.Series]:
    """Whether each row is accepted, and its suggestions; for review, with their probabilities."""
    if decision.suggestions is None:
        return {}
    from hierisk.decoding.review import suggested  # loads numba

    columns = suggested(decision.suggestions, partial(label_names, decision.nodes))
    if decision.doubt is None:
        del columns["suggestion_probabilities"]
    return {"accepted": pl.Series(decision.accepted)} | columns


def ranking_frame(ids: pl.Series, ranked: Ranked) -> pl.DataFrame:
    """One row for each id and label that scores above 0, best first; an id with none keeps one."""
    scores = np.take_along_axis(dense(ranked.scores), ranked.order, axis=1)
    rows, places = np.nonzero(scores)
    labels = label_names(ranked.nodes, ranked.order[rows, places])
    frame = under_ids(ids, rows, rank=places + 1, label=labels, score=scores[rows, places])
    return frame.with_columns(risk=pl.Series(ranked.risk).gather(frame["row"])).drop("row")


def size_frame(by_size: Mapping[int, pl.DataFrame]) -> pl.DataFrame:
    """The `decision_frame` of each size as one, in which an id's sizes stand together."""
    return _together(by_size, "size")


def _together(numbered: Mapping[int, pl.DataFrame], name: str) -> pl.DataFrame:
    frames = [
        frame.select("id", pl.lit(number, pl.Int64).alias(name), pl.exclude("id")).with_row_index()
        for number, frame in numbered.items()
    ]
    return pl.concat(frames, how="diagonal").sort("index", name).drop("index")


def label_names(nodes: Sequence[Hashable], columns: Array) -> pl.Series:
    used, positions = np.unique(columns, return_inverse=True)
    return pl.Series([str(nodes[column]) for column in used], dtype=pl.String).gather(positions)


def under_ids(ids: pl.Series, rows: Array, **entries: Array | pl.Series) -> pl.DataFrame:
    """The entries under the ids of their rows, and one of nulls for an id that has none."""
    listed = pl.DataFrame({"row": rows.astype(np.int64), **entries})
    every = pl.DataFrame({"row": np.arange(len(ids), dtype=np.int64), "id": ids})
    return every.join(listed, on="row", how="left", maintain_order="left_right")


def write_decisions(frames: Iterable[pl.DataFrame], target: Target, *, header: bool = True) -> None:
    """Write one or more frames of decisions or rankings. A failure leaves nothing behind."""
    if target.long:
        frames = map(_one_label_a_row, frames)
    with open_output(target.path) as stream:
        if target.format == "parquet":
            _write_parquet(frames, stream)
        else:
            for index, frame in enumerate(frames):
                stream.write(_as_text(frame, target.format, header=header and index == 0).encode())


def guard_formula(cell: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run."""
    return pl.when(_needs_guard(cell)).then(cell.str.replace("^", "'")).otherwise(cell)


def unguard_formula(cell: pl.Expr) -> pl.Expr:
    """The inverse of `guard_formula`."""
    return pl.when(_needs_guard(cell)).then(cell.str.strip_prefix("'")).otherwise(cell)


def unguarded(cells: pl.Series) -> pl.Series:
    """Cells as they were before `guard_formula`."""
    if cells.dtype != pl.String or not cells.str.starts_with("'").any():
        return cells
    return (
        cells.to_frame("cell").select(unguard_formula(pl.col("cell"))).to_series().alias(cells.name)
    )


def join_labels(labels: pl.Expr) -> pl.Expr:
    """A list of labels as one cell, with a backslash before their own bars and backslashes."""
    escaped = pl.element().str.replace_all(rf"[\\{_LIST_SEPARATOR}]", r"\${0}")
    return labels.list.eval(escaped).list.join(_LIST_SEPARATOR)


def split_labels(cell: pl.Expr) -> pl.Expr:
    """The inverse of `join_labels`."""
    labels = cell.fill_null("").str.extract_all(rf"(?s)(?:\\.|[^{_LIST_SEPARATOR}])+")
    return labels.list.eval(pl.element().str.replace_all(rf"\\([\\{_LIST_SEPARATOR}])", "${1}"))


def _needs_guard(cell: pl.Expr) -> pl.Expr:
    # Text that looks guarded already is guarded again, or the guard could not be undone.
    risky = cell.str.contains(r"^'*(?:[\t\r]|\s*[=+\-@])")
    return risky & ~cell.str.contains(r"^'*-[0-9]+(?:\.[0-9]+)?$")


def format_by_ending(path: Path | None, formats: Sequence[str], *plain: str) -> str:
    """One of `formats`: the first for no ending, or for one of the `plain` ones."""
    if path is None:
        return formats[0]
    ending = (path.with_suffix("") if is_gzip_name(path) else path).suffix[1:].lower()
    format = formats[0] if ending in ("", *plain) else "jsonl" if ending == "ndjson" else ending
    if format not in formats:
        raise HieriskError(
            f"cannot tell how to write {path} from its ending; "
            f"use .{', .'.join(formats[:-1])} or .{formats[-1]}, or name one of them with ",
            Option("format"),
        )
    return format


def _one_label_a_row(frame: pl.DataFrame) -> pl.DataFrame:
    if "labels" not in frame.columns:
        return frame
    from hierisk.decoding.review import by_label  # loads numba

    # The k best are told apart by their risks.
    unwritten = ["optimal", "lower_bound"] + ["risk"] * ("rank" not in frame.columns)
    return by_label(frame.drop(unwritten, strict=False))


def _as_text(frame: pl.DataFrame, format: str, *, header: bool) -> str:
    if format == "jsonl":
        return frame.write_ndjson()
    if frame.schema.get("path") == pl.String or frame.schema.get("paths") == pl.List:
        frame = _for_reading(frame)
    cells = frame.with_columns(join_labels(pl.col(pl.List(pl.String))))
    return cells.with_columns(
        guard_formula(pl.col(name)).replace("", None)
        for name, dtype in cells.schema.items()
        if dtype == pl.String
    ).write_csv(separator="\t" if format == "tsv" else ",", include_header=header)


def _for_reading(frame: pl.DataFrame) -> pl.DataFrame:
    short = pl.element().round_sig_figs(_FIGURES_FOR_REVIEW).cast(pl.String)
    return frame.with_columns(
        pl.col(pl.Float64).exclude("id").round_sig_figs(_FIGURES_FOR_REVIEW),
        pl.col(pl.List(pl.Float64)).list.eval(short),
    )


def _write_parquet(frames: Iterable[pl.DataFrame], stream: IO[bytes]) -> None:
    # Polars cannot append to a file, so the batches wait on disk and are merged as a stream.
    with tempfile.TemporaryDirectory(prefix="hierisk-") as folder:
        parts = []
        for index, frame in enumerate(frames):
            parts.append(Path(folder, f"{index}.arrow"))
            parts[-1].write_bytes(frame.write_ipc(None, compression="lz4").getvalue())
        merged = Path(folder, "merged.parquet")
        try:
            pl.scan_ipc(parts, glob=False).sink_parquet(merged)
        except pl.exceptions.ComputeError as error:
            raise OSError(str(error)) from error
        with merged.open("rb") as finished:
            shutil.copyfileobj(finished, stream)
