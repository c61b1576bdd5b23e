"""A data set in any format as one table."""

from __future__ import annotations

from collections import Counter

from hierisk.errors import HieriskError, Line, listing
from hierisk.io.columns import Columns, is_fraction, is_heading
from hierisk.io.datasets.arff import read_arff_rows
from hierisk.io.datasets.libsvm import is_libsvm, read_libsvm
from hierisk.io.datasets.table import DataFile, DataOptions
from hierisk.io.fasttext import is_fasttext, labelled_texts
from hierisk.io.hierarchy.arff import is_arff
from hierisk.io.source import Source
from hierisk.io.tables import Block, Cells, Table, open_table


def open_declared(source: Source, first_index: int | None = None) -> DataFile | None:
    """ARFF, fastText's lines or libsvm, which say where their labels are. None for any other."""
    if is_arff(source):
        return read_arff_rows(source, first_index)
    if is_fasttext(source):
        block = Block(labelled_texts(source), lambda row: Line(source.name, row + 1))
        return DataFile(Table.of(source.name, block), "labels")
    return read_libsvm(source, first_index) if is_libsvm(source) else None


def open_data(source: Source, options: DataOptions, features: Cells = ()) -> DataFile:
    """`features` are names that the header is known to have."""
    if (declared := open_declared(source, options.first_index)) is not None:
        return declared
    wanted = set(features)

    def known(row: Cells) -> int:
        if any(is_fraction(cell) and cell not in wanted for cell in row):
            return 0
        roles = "id", "index", "label", "text"
        return sum(cell.strip() in wanted or is_heading(cell, *roles) for cell in row)

    table = open_table(source, options, known)
    if not table.has_header and options.header is None:
        raise Columns(table, options).refusal(
            "no name in the first row is known", *options.header_advice, roles=("label", "id")
        )
    if repeated := [name for name, count in Counter(table.names).items() if count > 1]:
        cause = f"the first row must name each column once, but repeats {listing(repeated)}"
        raise HieriskError(f"{source.name}: {cause}")
    return DataFile(table)
