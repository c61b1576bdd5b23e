"""Whole files of scores or labels, as ids and a matrix in the order of a hierarchy's nodes."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from hierisk._core.arrays import Matrix, is_sparse, stack
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Option, Part, check_choice, counted, listing, warn
from hierisk.io.columns import TableOptions
from hierisk.io.matching import Unknown, rows_of
from hierisk.io.scores import ScoreBatch, ScoreOptions, open_scores
from hierisk.io.scores.blocks import Layout, Missing, Scale
from hierisk.io.source import open_source
from hierisk.io.truth import read_label_sets
from hierisk.spaces.columns import Names
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy
from hierisk.spaces.labels import UNKNOWN, plain

MissingIds = Literal["error", "empty"]

_IDS = Option("ids", python="ids")
_EMPTY = Option("missing_ids", "empty", python="missing_ids='empty'")


def read_scores(
    path: PathLike,
    h: Hierarchy,
    *,
    ids: Iterable[Hashable] | None = None,
    missing_ids: MissingIds = "error",
    layout: Layout = "auto",
    id_column: str | int | None = None,
    label_column: str | int | None = None,
    score_column: str | int | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    scale: Scale = "probability",
    unknown: Unknown = "error",
    missing: Missing = "error",
    softmax: bool = False,
    classes: PathLike | Names | None = None,
    array: str | None = None,
    encoding: str | None = None,
) -> tuple[list[Hashable], NDArray[np.float64] | csr_array]:
    """Read a wide or long score file. What is dropped, merged or remapped gives a `HieriskWarning`.

    Args:
        path: Delimited text, Parquet, xlsx, JSON, fastText's lines, .npy, .npz or safetensors,
            with or without gzip; "-" is standard input.
        h: The hierarchy, whose nodes the file's labels name.
        ids: The ids whose rows are wanted, in this order, such as those of another file. The
            file's other ids are left out, with a warning.
        missing_ids: Whether one of `ids` that the file lacks is an error, or gets a row of 0.
        layout: "wide" has a column for each label, and "long" a row for each id and label.
        id_column: The column of ids, where it is not found by itself: a name, a key of JSON, or a
            number from 1. "none" numbers the rows of a wide table.
        label_column: That of the labels in a long table.
        score_column: That of their scores.
        delimiter: What parts the cells, such as "|".
        header: Whether the first row of a long table names its columns.
        scale: "logit" puts each score through the logistic function; with `softmax`, each row goes
            through a softmax. "percent" divides by 100, and "raw" takes any number as it
            stands, for `Decoder.fit`.
        unknown: Whether a label that `h` lacks is an error, or is dropped.
        missing: Whether a node that a wide table lacks is an error, scores 0, or gets the highest
            score among its descendants.
        softmax: The scores are those of exclusive classes, so a node with no column is no class
            and gets 0. Decode them as `hr.Softmax(scores, h.nodes)`.
        classes: The names of an array's columns: a list, a mapping such as `label2id`, a file with
            one name a line, or a model's config.json.
        array: The name of the scores, in a file of several arrays.
        encoding: That of a text file, such as "shift_jis".

    Returns:
        ids: The id of each row, in order of first appearance. They are text, but for integers in
            Parquet and for the row numbers, from 1, of a table without ids.
        scores: Probabilities of shape (rows, nodes), in the order of `h.nodes`: an array from a
            wide file, and a `csr_array` from any other.

    Examples:
        >>> import pathlib, tempfile, hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat")])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "scores.csv")
        ...     _ = path.write_text("id,cat,animal\\nphoto,0.7,0.9\\n")
        ...     hr.read_scores(path, h)
        (['photo'], array([[0.9, 0.7]]))
    """
    h, wanted = checked_hierarchy(h), _wanted(ids, missing_ids)
    if softmax and missing == "descendants":
        clash = Option("posterior", "softmax", python="softmax=True")
        raise HieriskError(Option("missing", missing), " is for marginals, not for ", clash)
    options = ScoreOptions(
        layout=layout,
        unknown=unknown,
        missing="zero" if softmax and missing == "error" else missing,
        scale=scale,
        id_column=id_column,
        label_column=label_column,
        score_column=score_column,
        delimiter=delimiter,
        header=header,
        are_classes=softmax,
        classes=classes,
        array=array,
    )
    with (
        open_source(path, arrays=True, note=warn, encoding=encoding) as source,
        open_scores(source, h, options=options, note=warn) as scores,
    ):
        batches = list(scores.batches())
    found = pl.concat([batch.ids for batch in batches])
    values = stack([batch.values for batch in batches])
    return _lined_up(found, values, wanted, missing_ids, source.name)


def read_labels(
    path: PathLike,
    h: Hierarchy,
    *,
    ids: Iterable[Hashable] | None = None,
    missing_ids: MissingIds = "error",
    unknown: Unknown = "error",
    id_column: str | int | None = None,
    label_column: str | int | None = None,
    mark_column: str | int | None = None,
    label_separator: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    evidence: str | Collection[str] = (),
    size: int | None = None,
    ancestors: bool = True,
    encoding: str | None = None,
) -> tuple[list[Hashable], csr_array]:
    """Read true or decided labels. What is dropped, merged or remapped gives a `HieriskWarning`.

    Args:
        path: A table of ids with a label or a list of labels, a wide table of 0 and 1, JSON Lines,
            GAF, GPAD, gene2go, HPOA, a data set, or anything that `hierisk decode` writes.
        h: The hierarchy, whose nodes the file's labels name.
        ids: The ids whose rows are wanted, in this order, such as those from `read_scores`. The
            file's other ids are left out, with a warning.
        missing_ids: Whether one of `ids` that the file lacks is an error, or has no label.
        unknown: Whether a label that `h` lacks is an error, or is dropped.
        id_column: The column of ids: a name, or a number from 1. "none" numbers the rows.
        label_column: That of the labels, or several with commas between them.
        mark_column: That of the 0 or 1 which says whether a row's label is true, or "none".
        label_separator: What parts the labels in one cell.
        delimiter: What parts the cells, such as "|".
        header: Whether the first row names the columns.
        evidence: The evidence codes of the annotations to keep, such as ["EXP", "IDA"]; all but
            ND by default. Rows qualified NOT are always left out.
        size: Which prediction to take from a file that has one of each size.
        ancestors: Whether a row that is not valid as it stands gains its labels' ancestors.
        encoding: That of a text file, such as "shift_jis".

    Returns:
        ids: The id of each row, as text, in order of first appearance.
        y: A `csr_array` of bools, of shape (rows, nodes), in the order of `h.nodes`.

    Examples:
        >>> import pathlib, tempfile, hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat")])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "truth.csv")
        ...     _ = path.write_text("id,label\\np,cat\\nq,animal\\n")
        ...     ids, y = hr.read_labels(path, h, ids=["q", "p"])
        >>> y.toarray().tolist()
        [[True, False], [True, True]]
    """
    h, wanted = checked_hierarchy(h), _wanted(ids, missing_ids)
    codes = evidence.replace(",", " ").split() if isinstance(evidence, str) else list(evidence)
    columns = TableOptions(
        id_column=id_column,
        label_column=label_column,
        mark_column=mark_column,
        label_separator=label_separator,
        delimiter=delimiter,
        header=header,
    )
    with open_source(path, note=warn, encoding=encoding) as source:
        found = read_label_sets(
            source, h, unknown=unknown, size=size, evidence=codes, columns=columns, note=warn
        )
    if unknown == "drop" and found.dropped and not found.labels.nnz:
        raise HieriskError(f"{source.name}: no label is a node of the hierarchy")
    labels = found.labels
    if ancestors:
        from hierisk.spaces.propagate import complete  # loads numba

        labels = complete(labels, h.graph)
    return _lined_up(found.ids, labels, wanted, missing_ids, source.name)


def rows_with_truth(
    batches: Iterable[ScoreBatch], true_ids: pl.Series, truth: Matrix, fills: bool
) -> tuple[pl.Series, Matrix, Matrix]:
    """The ids that have scores and truth, with both. `fills` adds the other true ids, unscored."""
    ids, parts = pl.Series(dtype=pl.String), []
    for batch in batches:
        ids.append(batch.ids.cast(pl.String))
        parts.append(batch.values[np.flatnonzero(rows_of(batch.ids, true_ids) != UNKNOWN)])
    rows = rows_of(ids, true_ids)
    strangers, rows = ids.filter(rows == UNKNOWN), rows[rows != UNKNOWN]
    if not len(rows):
        raise HieriskError(
            f"the scores and the truth have no id in common: the one has {listing(ids)}, and the "
            f"other {listing(true_ids)}"
        )
    if len(strangers):
        warn(f"left out {counted(len(strangers), 'id')} with no truth: {listing(strangers)}")
    if len(absent := np.setdiff1d(np.arange(len(true_ids)), rows)):
        fate: list[Part] = ["left out; see ", Option("unpredicted")]
        warn(
            f"there are no scores for {counted(len(absent), 'true id')} (",
            *(["counted as scores of 0"] if fills else fate),
            f"): {listing(true_ids.gather(absent))}",
        )
        if fills:
            parts.append(_blank_like(parts[0], len(absent)))
            rows = np.append(rows, absent)
    return true_ids.gather(rows), stack(parts), truth[rows]


def _blank_like(matrix: Matrix, rows: int) -> Matrix:
    make = csr_array if is_sparse(matrix) else np.zeros
    return make((rows, matrix.shape[1]), dtype=matrix.dtype)


def _wanted(ids: Iterable[Hashable] | None, missing_ids: MissingIds) -> list[Hashable] | None:
    check_choice("missing_ids", missing_ids, MissingIds)
    if ids is None:
        return None
    if isinstance(ids, str | bytes | set | frozenset) or not isinstance(ids, Iterable):
        raise HieriskError(_IDS, f" must list ids in order, and cannot be a {type(ids).__name__}")
    return [plain(id) for id in ids]


def _lined_up(
    ids: pl.Series, matrix: Matrix, wanted: list[Hashable] | None, missing: MissingIds, file: str
) -> tuple[list[Hashable], Matrix]:
    if wanted is None:
        return ids.to_list(), matrix
    rows = rows_of(pl.Series([str(id) for id in wanted], dtype=pl.String), ids)
    absent = rows == UNKNOWN
    if lacking := [wanted[at] for at in np.flatnonzero(absent)]:
        lack = f"{file} lacks {counted(len(lacking), 'id')} of those asked for: {listing(lacking)}"
        if absent.all():
            raise HieriskError(f"{lack}. It has none of them, but {listing(ids.to_list())}")
        if missing == "error":
            raise HieriskError(f"{lack}. Use ", _EMPTY, " to give each an empty row")
        warn(f"{lack}; gave each an empty row")
        matrix = stack([matrix, _blank_like(matrix, 1)])
    if spare := ids.filter(~np.isin(np.arange(len(ids)), rows)).to_list():
        warn(f"{file}: left out {counted(len(spare), 'id')} not asked for: {listing(spare)}")
    return wanted, matrix[np.where(absent, len(ids), rows)]
