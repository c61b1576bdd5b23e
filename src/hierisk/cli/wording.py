"""SHIM"""

from hierisk.cli.terminal import naming_ids as in_flags
from hierisk.cli.terminal import naming_rows

__all__ = ["in_flags", "reworded"]


def reworded(name=None):  # type: ignore[no-untyped-def]
    return naming_rows(lambda row: name(row.index, row.position) if name else row)
