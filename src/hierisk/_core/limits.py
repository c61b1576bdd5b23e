"""Size limits. Each is read from its environment variable whenever it is checked."""

from __future__ import annotations

import os
from dataclasses import dataclass

from hierisk.errors import HieriskError


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        if text is None:
            return self.default
        if not text.isdecimal() or int(text) == 0:
            raise HieriskError(f"{self.variable} must be a positive whole number, not {text!r}")
        return int(text)

    def exceeded(self, place: str) -> HieriskError:
        return HieriskError(
            f"{place} is past the limit of {self.value:,} {self.unit}; "
            f"set the environment variable {self.variable} to raise it"
        )

    def check(self, amount: int, place: str) -> None:
        if amount > self.value:
            raise self.exceeded(place)


NODES = Limit("HIERISK_MAX_NODES", 20_000_000, "nodes")
EDGES = Limit("HIERISK_MAX_EDGES", 50_000_000, "edges")
LINE_BYTES = Limit("HIERISK_MAX_LINE_BYTES", 64 * 2**20, "bytes in a line")
FILE_BYTES = Limit("HIERISK_MAX_FILE_BYTES", 2 * 2**30, "bytes in a file that is read whole")
FEATURES = Limit("HIERISK_MAX_FEATURES", 20_000_000, "features")
NESTING = Limit("HIERISK_MAX_NESTING", 500, "levels of nesting")
MILP_SECONDS = Limit("HIERISK_MAX_MILP_SECONDS", 60, "seconds for one MILP")
TABLE_CELLS = Limit("HIERISK_MAX_TABLE_CELLS", 2**28, "cells in a solver's table")
AUTOMATON_STATES = Limit("HIERISK_MAX_AUTOMATON_STATES", 100_000, "automaton states")
AUTOMATON_ARCS = Limit("HIERISK_MAX_AUTOMATON_ARCS", 5_000_000, "automaton transitions")
GRAMMAR_LENGTH = Limit("HIERISK_MAX_GRAMMAR_LENGTH", 1_000, "symbols in a row under a grammar")
