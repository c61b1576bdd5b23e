"""Whole files of scores or labels, as ids and a matrix in the order of a hierarchy's nodes."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from hierisk._core.arrays import Matrix
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Option, check_choice, counted, listing, note
from hierisk.io.arrays import Classes, read_classes
from hierisk.io.columns import TableOptions
from hierisk.io.matching import Unknown
from hierisk.io.scores import ScoreOptions, open_scores
from hierisk.io.scores.blocks import Layout, Missing, Scale
from hierisk.io.scores.layout import is_long
from hierisk.io.source import InputFile, open_source
from hierisk.io.truth import read_label_sets
from hierisk.pipeline import ABSENT, Ids, RowNumbers, as_one_batch, join_by_id, take_rows
from hierisk.spaces.columns import Names
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy
from hierisk.spaces.labels import plain

if TYPE_CHECKING:
    from hierisk.inputs.partial import PartialTruth

MissingIds = Literal["auto", "error", "empty"]

_IDS = Option("ids", python="ids")
_EMPTY = Option("missing_ids", "empty", python="missing_ids='empty'")


class ListedIds(list[Hashable]):
    """The ids of a long score file, which has no line for a row with no scores."""


def read_scores(
    path: PathLike,
    h: Hierarchy,
    *,
    ids: Iterable[Hashable] | None = None,
    missing_ids: MissingIds = "auto",
    layout: Layout = "auto",
    id_column: str | int | None = None,
    label_column: str | int | None = None,
    score_column: str | int | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    scale: Scale = "probability",
    unknown: Unknown = "error",
    missing: Missing = "auto",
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
            file's other ids are left out, with a warning. Where either side has no ids, rows are
            paired by position.
        missing_ids: Whether one of `ids` that the file lacks is an error, or gets a row of 0. By
            default it gets one in a long file, which has no line for a row with no scores.
        layout: "wide" has a column for each label, and "long" a row for each id and label.
        id_column: The column of ids, where it is not found by itself: a name, a key of JSON, or a
            number from 1. "none" numbers the rows of a wide table.
        label_column: The column of labels in a long table, or several with commas between them.
        score_column: The column of their scores, or as many as there are of labels.
        delimiter: The character between the cells, such as "|".
        header: Whether the first row of a long table names its columns.
        scale: "logit" puts each score through the logistic function; with `softmax`, each row goes
            through a softmax. "percent" divides by 100, and "raw" takes any number as it
            stands, for `Decoder.fit`.
        unknown: Whether a label that `h` lacks is an error, or is dropped.
        missing: Whether a node that a wide table lacks is an error, scores 0, or gets the highest
            score among its descendants. By default an inner node does, and a leaf is an error.
        softmax: The scores are those of exclusive classes, so a node with no column is no class
            and gets 0. Decode them as `hr.Softmax(scores, h.nodes)`.
        classes: The names of an array's columns: a list, a mapping such as `label2id`, a file with
            one name a line, or a model's config.json.
        array: The name of the scores, in a file of several arrays.
        encoding: The encoding of a text file, such as "shift_jis".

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
    names = _classes(classes, encoding)
    implied = scale == "logit" and not softmax and names is not None and names.are_exclusive
    options = ScoreOptions(
        layout=layout,
        unknown=unknown,
        missing="zero" if implied or (softmax and missing in ("auto", "error")) else missing,
        scale=scale,
        table=TableOptions(
            id_column=id_column,
            label_column=label_column,
            score_column=score_column,
            delimiter=delimiter,
            header=header,
        ),
        are_classes=softmax or implied,
        classes=names,
        array=array,
    )
    with (
        open_source(InputFile(path, encoding), arrays=True) as source,
        open_scores(source, h, options) as scores,
    ):
        whole = as_one_batch(scores.batches())
    values, columns = whole.values, scores.columns
    # A softmax of logits has a line for every class, so no row of it is left out.
    omits_empty = (
        columns is not None and is_long(columns) and not (options.are_classes and scale == "logit")
    )
    if implied and missing != "zero":
        from hierisk.posterior.kinds import Softmax  # loads numba

        note(f"{source.name}: the model has one class a row, so its logits went through a softmax")
        values = Softmax(values, h.nodes).marginals(h)
    fills = omits_empty if missing_ids == "auto" else missing_ids == "empty"
    found, values = _lined_up(Ids(source.name, whole.ids, whole.is_numbered), values, wanted, fills)
    is_listed = omits_empty and wanted is None and not whole.is_numbered
    return ListedIds(found) if is_listed else found, values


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
    classes: PathLike | Names | None = None,
    encoding: str | None = None,
) -> tuple[list[Hashable], csr_array | PartialTruth]:
    """Read true or decided labels. What is dropped, merged or remapped gives a `HieriskWarning`.

    Args:
        path: A table of ids with a label or a list of labels, a wide table of 0 and 1, JSON Lines,
            GAF, GPAD, gene2go, HPOA, a data set, or anything that `hierisk decode` writes.
        h: The hierarchy, whose nodes the file's labels name.
        ids: The ids whose rows are wanted, in this order, such as those from `read_scores`. The
            file's other ids are left out, with a warning. Where either side has no ids, rows are
            paired by position.
        missing_ids: Whether one of `ids` that the file lacks is an error, or has no label.
        unknown: Whether a label that `h` lacks is an error, or is dropped.
        id_column: The column of ids: a name, or a number from 1. "none" numbers the rows.
        label_column: The column of labels, or several with commas between them.
        mark_column: The column of 0 and 1 that says whether a row's label is true, or "none".
        label_separator: The separator between the labels in one cell.
        delimiter: The character between the cells, such as "|".
        header: Whether the first row names the columns.
        evidence: The evidence codes of the annotations to keep, such as ["EXP", "IDA"]; all but
            ND by default. Rows qualified NOT are always left out.
        size: Which prediction to take from a file that has one of each size.
        ancestors: Whether a row that is not valid as it stands gains its labels' ancestors.
        classes: The names of the columns of an array of 0 and 1, as for `read_scores`.
        encoding: The encoding of a text file, such as "shift_jis".

    Returns:
        ids: The id of each row, as text, in order of first appearance.
        y: A `csr_array` of bools, of shape (rows, nodes), in the order of `h.nodes`. A file with
            `?` or empty cells gives a `PartialTruth`, whose `y` has NaN for those unknown labels.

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
    columns = TableOptions(
        id_column=id_column,
        label_column=label_column,
        mark_column=mark_column,
        label_separator=label_separator,
        delimiter=delimiter,
        header=header,
    )
    found = read_label_sets(
        InputFile(path, encoding),
        h,
        unknown=unknown,
        size=size,
        evidence=evidence if isinstance(evidence, str) else list(evidence),
        columns=columns,
        classes=_classes(classes, encoding),
        gaps=True,
    )
    if unknown == "drop" and found.dropped and not found.labels.nnz:
        raise HieriskError(f"{found.ids.name}: no label is a node of the hierarchy")
    if ancestors:
        from hierisk.spaces.propagate import complete  # loads numba

        found = replace(found, labels=complete(found.labels, h.graph))
    if isinstance(wanted, ListedIds) and len(unmet := join_by_id(found.ids, _asked(wanted))[1]):
        raise HieriskError(
            f"{found.ids.name} has {counted(len(unmet), 'id')} with no line in the long score "
            f"file, which would be left out: {listing(found.ids.values.gather(unmet))}. To count "
            "them as rows with no scores, read the labels first and give their ids to read_scores. "
            "If the model was never run on them, pass list(ids)"
        )
    named, marks = _lined_up(found.ids, found.marks, wanted, missing_ids == "empty")
    if found.gaps is None:
        return named, marks
    from hierisk.inputs.partial import PartialTruth  # loads numba

    return named, PartialTruth(marks)


def _classes(given: PathLike | Names | None, encoding: str | None) -> Classes | None:
    if isinstance(given, str | os.PathLike):
        given = InputFile(given, encoding)
    return None if given is None else read_classes(given)


def _wanted(ids: Iterable[Hashable] | None, missing_ids: MissingIds) -> list[Hashable] | None:
    check_choice("missing_ids", missing_ids, MissingIds)
    if ids is None:
        return None
    if isinstance(ids, str | bytes | set | frozenset) or not isinstance(ids, Iterable):
        raise HieriskError(_IDS, f" must list ids in order, and cannot be a {type(ids).__name__}")
    return ids if isinstance(ids, RowNumbers | ListedIds) else [plain(id) for id in ids]


def _asked(ids: list[Hashable]) -> Ids:
    return Ids.of("the ids asked for", ids)


def _lined_up(
    ids: Ids, matrix: Matrix, wanted: list[Hashable] | None, fills: bool
) -> tuple[list[Hashable], Matrix]:
    if wanted is None:
        return (RowNumbers if ids.is_numbered else list)(ids.values.to_list()), matrix
    rows, unmet = join_by_id(ids, _asked(wanted))
    if lacking := [wanted[at] for at in np.flatnonzero(rows == ABSENT)]:
        amount = counted(len(lacking), "id")
        lack = f"{ids.name} lacks {amount} of those asked for: {listing(lacking)}"
        if not fills:
            raise HieriskError(f"{lack}. Use ", _EMPTY, " to give each an empty row")
        note(f"{lack}; gave each an empty row")
    if spare := ids.values.gather(unmet).to_list():
        note(f"{ids.name}: left out {counted(len(spare), 'id')} not asked for: {listing(spare)}")
    return wanted, take_rows(matrix, rows)
