"""hierisk sequence --explain"""

from pathlib import Path

import polars as pl

from hierisk.cli import document
from hierisk.cli.explain import heading, unknown_id, write_listing
from hierisk.explaining import SequenceExplanation
from hierisk.io.sequences import Sequences


def row_of(sequences: Sequences, wanted: str) -> int:
    ids = sequences.ids.cast(pl.String)
    if (row := ids.index_of(wanted)) is None:
        raise unknown_id("--explain", wanted, ids)
    return row


def write_explanation(
    found: SequenceExplanation, sequences: Sequences, row: int, path: Path | None, format: str
) -> None:
    """Positions count from 1, as they do in the command's rules and messages."""
    places: dict[str, list[object]] = {"position": list(range(1, len(found) + 1))}
    if sequences.tokens is not None:
        places["token"] = sequences.tokens.slice(int(sequences.starts[row]), len(found)).to_list()
    if document.wants_json(path, format):
        records = [
            reason._asdict() | {name: column[at] for name, column in places.items()}
            for at, reason in enumerate(found)
        ]
        document.write_json(heading(sequences.ids[row], found) | {"positions": records}, path)
    else:
        table = found._listing()
        rows = [
            [*map(str, place), *cells[1:]]
            for cells, *place in zip(table.rows, *places.values(), strict=True)
        ]
        write_listing(table._replace(columns=[*places, *table.columns[1:]], rows=rows), path)
