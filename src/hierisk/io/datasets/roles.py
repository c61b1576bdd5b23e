"""Which columns hold the labels, the ids and the features."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from hierisk.errors import HieriskError, listing
from hierisk.io.datasets.features import all_names, check_columns
from hierisk.io.datasets.sheet import Sheet

_LABEL_NAMES = ("labels", "label", "class", "classes", "target", "category", "categories")
# pandas saves its index under no name.
_ID_NAMES = ("id", "")
_INDEX_NAMES = ("", "unnamed: 0", "__index_level_0__")


def label_candidates(sheet: Sheet) -> list[str]:
    return [sheet.label_column] if sheet.label_column else _named(sheet, _LABEL_NAMES)


def find_label_column(sheet: Sheet, chosen: str | None) -> str:
    if chosen is not None:
        return chosen
    found = label_candidates(sheet)
    if len(found) != 1:
        raise HieriskError(
            f"{sheet.name}: name the column of labels with --label-column (label_column in "
            f"Python); the choice is among {listing(found or all_names(sheet), 10)}"
        )
    return found[0]


def find_id_column(sheet: Sheet, chosen: str | None, features: Collection[str]) -> str | None:
    if chosen is not None:
        check_columns(sheet, [chosen], "for the ids")
        return chosen
    return next((name for name in _named(sheet, _ID_NAMES) if name not in features), None)


def index_columns(sheet: Sheet, others: Collection[str | None]) -> list[str]:
    """What a data frame's row numbers were saved as. A model must not learn from row order."""
    return [name for name in _named(sheet, _INDEX_NAMES) if name not in others]


def find_features(sheets: Sequence[Sheet], others: Collection[str | None]) -> list[str]:
    """All but the `others`, which must be the same columns in every file."""
    names = dict.fromkeys(name for each in sheets for name in all_names(each) if name not in others)
    if not names:
        raise HieriskError(f"{sheets[0].name} has no column left for the features")
    for sheet in sheets:
        check_columns(sheet, names, "as another file has (--drop leaves a column out)")
    return list(names)


def _named(sheet: Sheet, usual: Sequence[str]) -> list[str]:
    # In ARFF, a feature may be the count of the word "id".
    candidates = [c.name for c in sheet.columns if not c.dtype.is_float()]
    return [name for known in usual for name in candidates if name.casefold() == known]
