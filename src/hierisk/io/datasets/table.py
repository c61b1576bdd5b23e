"""The table of a data set, with what its format declares, and the role of each column."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from scipy.sparse import csr_array

from hierisk.errors import HieriskError, Option, check_choice
from hierisk.io.columns import Columns, TableOptions, find_columns, heading_tier
from hierisk.io.numbers import Decimal
from hierisk.io.tables import Block, Table
from hierisk.spaces.hierarchy import Hierarchy

_SURE_ID, _FILE_NAME = 0, 2  # tiers of the header names for ids

MISSING = "?"
"""Alone, it says that a row's labels are unknown, and before a declared label that this one is."""


@dataclass(frozen=True, kw_only=True)
class DataOptions(TableOptions):
    decimal: Decimal | None = None
    first_index: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.decimal is not None:
            check_choice("decimal", self.decimal, Decimal)
        if self.first_index not in (None, 0, 1):
            raise HieriskError(Option("first_index"), f" must be 0 or 1, not {self.first_index!r}")


@dataclass(frozen=True)
class DataFile:
    table: Table
    label: str | None = None
    """The column of labels, if the format declares it."""
    hierarchy: Hierarchy | None = None
    labels: Sequence[str] = ()
    """Those that the file declares without a hierarchy, whether or not a row has them."""
    numeric: Collection[int] = ()
    """Columns that are declared to be measurements. One may count the word "id"."""
    sparse_names: Sequence[str] = ()
    indices: range | None = None
    """Where the sparse features are known by index, and those that the file lacks are 0."""
    weights: Mapping[int, float] = field(default_factory=dict)
    """The weight of each row that declares one. It fills as the table is read."""

    @cached_property
    def names(self) -> list[str]:
        return [*self.sparse_names, *self.table.names]

    def over(self, indices: range) -> DataFile:
        """An indexed file with just these features."""
        assert self.indices is not None
        shift = self.indices.start - indices.start

        def load(_: object) -> Iterator[Block]:
            for block in self.table.blocks():
                cells = csr_array(block.sparse).tocoo()
                kept = (cells.col + shift >= 0) & (cells.col + shift < len(indices))
                entries = cells.data[kept], (cells.row[kept], cells.col[kept] + shift)
                yield replace(block, sparse=csr_array(entries, shape=(len(block), len(indices))))

        table, names = replace(self.table, load=load), list(map(str, indices))
        return replace(self, table=table, sparse_names=names, indices=indices)

    def columns(
        self, options: TableOptions, roles: Sequence[str], features: Collection[str] = ()
    ) -> Columns:
        """No role is found by the header name of one of the `features`."""
        table = self.table
        if options.label_column is None and self.label is not None:
            options = replace(options, label_column=self.label)
        skip = {*self.numeric, *(at for at, name in enumerate(table.names) if name in features)}
        columns = find_columns(table, roles, options, skip)
        if options.id_column is None and (id := columns["id"]) is not None:
            tier, cells = heading_tier(table.names[id], "id"), table.sample(id)
            if tier == _FILE_NAME and not (columns.spare or self.sparse_names):
                del columns.found["id"]  # such as the name of a picture, and the only feature
            elif tier != _SURE_ID and len(set(cells)) < len(cells):
                raise columns.refusal(
                    f"column {table.names[id]!r} is named like ids, but its values repeat. Name "
                    "the ids with ",
                    options.option_for("id"),
                    ", or keep it as a feature with ",
                    options.option_for("id", "none"),
                )
        columns.by_index()
        return columns
