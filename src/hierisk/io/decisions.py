"""Decisions as CSV, TSV, JSON Lines, Parquet or a CAFA submission, written a batch at a time."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
import polars as pl

from hierisk._core.arrays import Array, Matrix, dense
from hierisk.errors import HieriskError, Option, counted
from hierisk.io.output import is_gzip_name, open_output
from hierisk.io.source import Notes

if TYPE_CHECKING:
    from hierisk.decoding import Decision, Ranked

_FORMATS_BY_ENDING = {
    "": "csv",
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}

# Not a semicolon: many spreadsheets split a line there, and a label would start a cell.
_LIST_SEPARATOR = "|"
_FIGURES_FOR_REVIEW = 4

# Of a CAFA submission.
_LOWEST_SCORE = 0.001
_SIGNIFICANT_FIGURES = 3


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
            format = _format_by_ending(path)
        if format == "parquet" and is_gzip_name(path):
            raise HieriskError(f"cannot write {path}: Parquet is compressed already; drop the .gz")
        return cls(path, format, long)


def decision_frame(ids: pl.Series, decision: Decision) -> pl.DataFrame:
    """One row a decision, with its labels as a list of text in column order."""
    rows, columns = decision.labels.nonzero()
    labels = (
        pl.DataFrame({"row": rows.astype(np.int64), "labels": _names(decision.nodes, columns)})
        .group_by("row")
        .agg("labels")
    )
    return (
        pl.DataFrame({"row": np.arange(len(ids), dtype=np.int64)})
        .join(labels, on="row", how="left", maintain_order="left")
        .select(id=ids, labels=pl.col("labels").fill_null([]), **_assessment(decision))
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
        return _together(dict(enumerate(frames, 1)), "rank").filter(pl.col("risk").is_finite())

    def _of_rank(self, ids: pl.Series, decision: Decision) -> pl.DataFrame:
        from hierisk.decoding.review import by_row, label_table  # loads numba

        if not (self.review or self.most_specific):
            return decision_frame(ids, decision)
        assert decision.hierarchy is not None
        labels, h = decision.labels, decision.hierarchy
        table = label_table(labels, decision.probabilities, h, self.most_specific)
        table = table.with_columns(column=_names(h.nodes, table["column"].to_numpy()))
        lists = by_row(table.rename({"column": "label"}), len(ids))
        doubt = {} if decision.doubt is None else {"doubt": decision.doubt}
        return lists.select(ids.alias("id"), pl.all(), **doubt, **_assessment(decision))


def most_doubtful_first(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The ranks of one id stay together, under the doubt of the best."""
    frame, doubt = pl.concat(frames), pl.col("doubt")
    if "rank" in frame.columns:
        doubt = pl.when(pl.col("rank") == 1).then(doubt).forward_fill()
    return frame.sort(doubt, descending=True, maintain_order=True)


def _assessment(decision: Decision) -> dict[str, pl.Series]:
    return {name: pl.Series(getattr(decision, name)) for name in ("risk", "optimal", "lower_bound")}


def ranking_frame(ids: pl.Series, ranked: Ranked) -> pl.DataFrame:
    """One row for each id and label that scores above 0, best first; an id with none keeps one."""
    scores = np.take_along_axis(dense(ranked.scores), ranked.order, axis=1)
    rows, places = np.nonzero(scores)
    labels = _names(ranked.nodes, ranked.order[rows, places])
    frame = _by_id(ids, rows, rank=places + 1, label=labels, score=scores[rows, places])
    return frame.with_columns(risk=pl.Series(ranked.risk).gather(frame["row"])).drop("row")


def size_frame(by_size: Mapping[int, pl.DataFrame]) -> pl.DataFrame:
    """The `decision_frame` of each size as one, in which an id's sizes stand together."""
    return _together(by_size, "size")


def _together(numbered: Mapping[int, pl.DataFrame], name: str) -> pl.DataFrame:
    frames = [
        frame.select("id", pl.lit(number, pl.Int64).alias(name), pl.exclude("id")).with_row_index()
        for number, frame in numbered.items()
    ]
    return pl.concat(frames).sort("index", name).drop("index")


def submission_frame(ids: pl.Series, decision: Decision, marginals: Matrix) -> pl.DataFrame:
    """One row for each id and chosen label, with its probability; an id with none keeps one."""
    rows, columns = decision.labels.nonzero()
    scores = marginals[rows, columns].astype(np.float64) if len(rows) else np.empty(0)
    return _by_id(ids, rows, label=_names(decision.nodes, columns), score=scores).drop("row")


def _names(nodes: Sequence[Hashable], columns: Array) -> pl.Series:
    used, positions = np.unique(columns, return_inverse=True)
    return pl.Series([str(nodes[column]) for column in used], dtype=pl.String).gather(positions)


def _by_id(ids: pl.Series, rows: Array, **entries: Array | pl.Series) -> pl.DataFrame:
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


def submission_heading(
    author: str | None = None, model_number: int | None = None, keywords: str | None = None
) -> list[str]:
    """The lines above the scores of a CAFA submission."""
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
    """CAFA's form of frames of id, label and score. An id without labels has a null label."""
    bare = raised = 0
    with open_output(path) as stream:
        stream.writelines(f"{line}\n".encode() for line in heading)
        for frame in frames:
            rows = frame.drop_nulls("label")
            bare += frame.height - rows.height
            raised += int((rows["score"] < _LOWEST_SCORE).sum())
            stream.write(_as_submission(rows).encode())
        if heading:
            stream.write(b"END\n")
    if bare:
        note(f"the submission has no line for {counted(bare, 'id')} with no label")
    if raised:
        note(f"raised {counted(raised, 'score')} to {_LOWEST_SCORE}, the lowest that is written")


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


def _format_by_ending(path: Path | None) -> str:
    if path is None:
        return "csv"
    ending = (path.with_suffix("") if is_gzip_name(path) else path).suffix.lower()
    if ending not in _FORMATS_BY_ENDING:
        raise HieriskError(
            f"cannot tell how to write {path} from its ending; "
            "use .csv, .tsv, .jsonl or .parquet, or name one of them with ",
            Option("format"),
        )
    return _FORMATS_BY_ENDING[ending]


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


def _as_submission(rows: pl.DataFrame) -> str:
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
