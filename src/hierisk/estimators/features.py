"""Numbers, categories and text as one finite matrix. The fitted encoder is plain data."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler, normalize
from sklearn.utils import get_tags

from hierisk._core.arrays import Array, Matrix, compressed, dense, is_sparse, quotient
from hierisk.errors import HieriskError, Option, Row, listing
from hierisk.inputs.table import FeatureTable
from hierisk.spaces.columns import first_place

Selection = Hashable | Iterable[Hashable] | None
"""Columns by name or by position."""

_MOST_CATEGORIES = 256
_MOST_TERMS = 100_000
_LEAST_ROWS_TO_DROP_LONE_TERMS = 500
_ROWS_TO_TELL_PROSE = 1000
_TERMS = {"token_pattern": r"\w+", "ngram_range": (1, 2)}


@dataclass(frozen=True)
class Numbers:
    """Missing values become the mean. A column that had some in training also gets a flag."""

    columns: Array
    means: Array
    flagged: Array

    @classmethod
    def fit(cls, table: FeatureTable, columns: Array) -> Numbers:
        values = table.numbers(columns)
        if is_sparse(values):
            gaps = np.bincount(values.indices[np.isnan(values.data)], minlength=len(columns))
            sums = np.bincount(values.indices, np.nan_to_num(values.data), len(columns))
        else:
            gaps, sums = np.isnan(values).sum(axis=0), np.nansum(values, axis=0, dtype=np.float64)
        return cls(columns, quotient(sums, values.shape[0] - gaps, 0), np.flatnonzero(gaps))

    def transform(self, table: FeatureTable) -> Matrix:
        values = table.numbers(self.columns)
        held = values.data if is_sparse(values) else values
        if (place := first_place(values, np.isinf(held))) is not None:
            raise HieriskError(
                f"X is {values[place]} in ",
                Row(int(place[0])),
                f", column {table.name(self.columns[place[1]])!r}; write NaN for a missing value",
            )
        flags = np.isnan(dense(values[:, self.flagged])).astype(values.dtype)
        if (missing := np.isnan(held)).any():
            means = self.means.astype(values.dtype)
            if is_sparse(values):
                values = values.copy()
                values.data[missing] = means[values.indices[missing]]
            else:
                values = np.where(missing, means, values)
        return _beside([values, flags], is_sparse(values))


@dataclass(frozen=True)
class Categories:
    """One column for each of the commonest values. Any other value is all zeros."""

    column: int
    values: tuple[str, ...]

    @classmethod
    def fit(cls, table: FeatureTable, column: int) -> Categories:
        values, counts = np.unique(table.strings(column), return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        return cls(column, tuple(values[np.sort(commonest)].tolist()))

    def transform(self, table: FeatureTable) -> Matrix:
        cells, known = table.strings(self.column), np.array(self.values, dtype=object)
        nearest = np.minimum(np.searchsorted(known, cells), len(known) - 1)
        rows = np.flatnonzero(known[nearest] == cells)
        ones = np.ones(len(rows), np.float32)
        return sparse.csr_array((ones, (rows, nearest[rows])), (len(cells), len(known)))


@dataclass(frozen=True)
class Words:
    """Sublinear tf-idf of words and word pairs, each row of unit length."""

    column: int
    terms: tuple[str, ...]
    idf: Array

    @classmethod
    def fit(cls, table: FeatureTable, column: int) -> Words:
        texts = table.strings(column)
        least = 2 if len(texts) >= _LEAST_ROWS_TO_DROP_LONE_TERMS else 1
        try:
            fitted = TfidfVectorizer(min_df=least, max_features=_MOST_TERMS, **_TERMS).fit(texts)
        except ValueError:
            raise HieriskError(
                f"the text column {table.name(column)!r} has no words to learn from; "
                "drop it, or name it in ",
                Option("categorical_features"),
            ) from None
        return cls(column, tuple(fitted.get_feature_names_out()), fitted.idf_.astype(np.float32))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_counter"}

    @cached_property
    def _counter(self) -> CountVectorizer:
        """Indexing the terms takes far longer than counting them in a few rows."""
        return CountVectorizer(vocabulary=self.terms, dtype=np.float32, **_TERMS).fit([""])

    def transform(self, table: FeatureTable) -> Matrix:
        counts = sparse.csr_array(self._counter.transform(table.strings(self.column)))
        counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
        return sparse.csr_array(normalize(counts))


@dataclass(frozen=True)
class FeatureEncoder:
    names: tuple[str, ...] | None
    """The training frame's columns; None for an array."""
    width: int
    numbers: Numbers
    categories: tuple[Categories, ...]
    words: tuple[Words, ...]
    first_index: int | None = None
    """The index of the first feature, if they came from a file that knows them by index."""

    @classmethod
    def fit(
        cls, X: Any, *, text: Selection = None, categorical: Selection = None
    ) -> FeatureEncoder:
        """Non-numeric columns become categories. If `text` is None, prose becomes text."""
        table = FeatureTable.of(X)
        listed = table.locate(categorical, "categorical_features")
        texts = table.locate(text, "text_features")
        if both := [table.name(column) for column in listed & texts]:
            raise HieriskError(
                f"{listing(both)} is in both ",
                Option("text_features"),
                " and ",
                Option("categorical_features"),
            )
        other = table.not_numeric()
        if text is None:
            texts = {column for column in other - listed if _is_prose(table.strings(column))}
        coded = (other | listed) - texts
        numeric = np.setdiff1d(np.arange(table.width), sorted(coded | texts))
        return cls(
            table.names,
            table.width,
            Numbers.fit(table, numeric),
            tuple(Categories.fit(table, column) for column in sorted(coded)),
            tuple(Words.fit(table, column) for column in sorted(texts)),
        )

    @property
    def only_imputes(self) -> bool:
        """Whether the result has the columns of X and no others."""
        return not (self.categories or self.words or len(self.numbers.flagged))

    def transform(self, X: Any) -> Matrix:
        """A finite float array; a `csr_array` if X is sparse or has text."""
        table = FeatureTable.of(X, self.names)
        if table.width != self.width:
            raise HieriskError(f"X has {table.width:,} columns, but it had {self.width:,} in fit")
        parts: list[Numbers | Categories | Words] = [self.numbers, *self.categories, *self.words]
        return _beside([part.transform(table) for part in parts], is_sparse(X) or bool(self.words))


def _is_prose(cells: Array) -> bool:
    """Whether the values are mostly different and of several words."""
    sample = [cell for cell in cells[:: len(cells) // _ROWS_TO_TELL_PROSE + 1] if cell]
    distinct = set(sample)
    words = sum(len(cell.split()) for cell in distinct)
    return len(distinct) > len(sample) / 2 and words >= 2 * len(distinct)


def _beside(blocks: list[Matrix], as_sparse: bool) -> Matrix:
    blocks = [block for block in blocks if block.shape[1]] or blocks[:1]
    if not as_sparse:
        blocks = [dense(block, block.dtype) for block in blocks]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)
    joined = sparse.hstack([compressed(block) for block in blocks], format="csr")
    if joined.nnz < 2**31:
        # scikit-learn's trees and linear solvers take only 32-bit indices.
        joined.indices, joined.indptr = sparse.safely_cast_index_arrays(joined, np.int32)
    return joined


@dataclass(frozen=True, eq=False)
class ScaledEncoder:
    """Fitted once on all rows, and shared by the local models."""

    encoder: FeatureEncoder
    scaler: Any

    @classmethod
    def fit(
        cls, X: Any, weights: Array, *, text: Selection, categorical: Selection
    ) -> ScaledEncoder:
        encoder = FeatureEncoder.fit(X, text=text, categorical=categorical)
        features = encoder.transform(X)
        if is_sparse(features):
            return cls(encoder, MaxAbsScaler().fit(features))
        return cls(encoder, StandardScaler().fit(features, sample_weight=weights))

    def transform(self, X: Any) -> Matrix:
        features = self.encoder.transform(X)
        if is_sparse(features) and isinstance(self.scaler, StandardScaler):
            features = features.toarray()
        with config_context(transform_output="default"):
            return self.scaler.transform(features)


def takes_as_it_is(estimator: Any, X: Any) -> bool:
    """Whether X is numbers that the estimator accepts, or the estimator prepares X itself."""
    parts = [estimator, *estimator.get_params().values()]
    if any(isinstance(part, Pipeline) for part in parts):
        return True
    if hasattr(X, "columns"):
        frame = nw.from_native(X, eager_only=True)
        if not all(kind.is_numeric() or kind == nw.Boolean for kind in frame.schema.values()):
            return False
        X = frame.select(nw.all().cast(nw.Float64)).to_numpy()
    try:
        values = X.data if is_sparse(X) else np.asarray(X)
        has_nan = np.isnan(values if values.dtype.kind in "biuf" else values.astype(float)).any()
    except (TypeError, ValueError):
        return False
    return not has_nan or get_tags(estimator).input_tags.allow_nan
