"""Explanations, and how they print."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple

from hierisk._core.display import Displayed, Listing, tree_lines
from hierisk.errors import HieriskError
from hierisk.spaces.hierarchy import Hierarchy

Reason = Literal[
    "on its own merit",
    "pulled in by a descendant",
    "added by a constraint",
    "not worth its cost",
    "blocked by an ancestor",
    "cut by a constraint",
]


class NodeReason(NamedTuple):
    node: Hashable
    score: float
    on: bool
    reason: Reason
    regret: float
    """The rise in risk if this node is reversed and the rest decided again; inf if it cannot be."""


class PositionReason(NamedTuple):
    position: int
    symbol: Hashable
    score: float
    reason: Literal["on its own merit", "changed by the rule"]
    regret: float
    """The rise in risk if this symbol is barred and the rest decided again; inf if it cannot be."""
    instead: Hashable | None
    """The symbol that would then stand here."""


@dataclass(frozen=True, eq=False, repr=False)
class _Explained(Displayed):
    reasons: tuple[Any, ...]
    risk: float
    optimal: bool
    """Whether the decision and every regret are proven."""
    method: str

    def __repr__(self) -> str:
        return str(self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.reasons)

    def __len__(self) -> int:
        return len(self.reasons)

    def to_frame(self) -> Any:
        """The reasons as a Polars frame."""
        import polars as pl

        return pl.DataFrame(
            [reason._asdict() for reason in self.reasons], strict=False, infer_schema_length=None
        )

    def _caption(self) -> str:
        proof = "proven optimal" if self.optimal else "not proven optimal"
        return f"Risk {self.risk:.6g}, {proof}; {self.method}"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(_Explained):
    """One `NodeReason` for each relevant node. Index it by node, or print it as a tree."""

    reasons: tuple[NodeReason, ...]
    hierarchy: Hierarchy

    def __getitem__(self, node: Hashable) -> NodeReason:
        name = self.hierarchy.nodes[self.hierarchy.index(node)]
        for reason in self.reasons:
            if reason.node == name:
                return reason
        raise HieriskError(f"node {name!r} was not explained; ask for it with nodes=[{name!r}]")

    def _listing(self) -> Listing:
        by_node = {reason.node: reason for reason in sorted(self.reasons, key=lambda r: -r.score)}
        rows, chosen = [], []
        for node, line in tree_lines(self.hierarchy, by_node):
            _, score, on, reason, regret = by_node[node]
            rows.append((line, f"{score:.3f}", "on" if on else "off", reason, f"{regret:.3g}"))
            chosen.append(on)
        columns = ("node", "score", "decision", "reason", "regret")
        return Listing(columns, rows, self._caption(), chosen, {"score", "regret"})


@dataclass(frozen=True, eq=False, repr=False)
class SequenceExplanation(_Explained):
    """One `PositionReason` for each position."""

    reasons: tuple[PositionReason, ...]

    def __getitem__(self, position: int) -> PositionReason:
        return self.reasons[position]

    def _listing(self) -> Listing:
        rows = [
            (
                str(at),
                str(symbol),
                f"{score:.3f}",
                reason,
                f"{regret:.3g}",
                "" if other is None else str(other),
            )
            for at, symbol, score, reason, regret, other in self.reasons
        ]
        changed = [reason.reason == "changed by the rule" for reason in self.reasons]
        columns = ("position", "symbol", "score", "reason", "regret", "instead")
        return Listing(columns, rows, self._caption(), changed, {"position", "score", "regret"})


def checked_row(row: Any, rows: int) -> int:
    if not isinstance(row, Integral) or not -rows <= int(row) < rows:
        raise HieriskError(f"row must be the position of one of the {rows:,} rows, not {row!r}")
    return int(row) % rows
