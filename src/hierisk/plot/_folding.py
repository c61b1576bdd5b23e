"""Which nodes of a large explanation are drawn, and where the others are counted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from graphlib import TopologicalSorter

from hierisk.explaining.results import Explanation, NodeReason

Folded = dict[Hashable, list[NodeReason]]


def is_overruled(reason: NodeReason) -> bool:
    """Whether the hierarchy or a constraint decided the node, rather than its own score."""
    return reason.reason not in ("on its own merit", "not worth its cost")


def fold(explanation: Explanation, most: int | None) -> tuple[list[NodeReason], Folded]:
    """The nodes to draw, and the others by the lowest drawn ancestor, where they have one."""
    lineages = _lineages(explanation)
    drawn: set[Hashable] = set()
    most = most or len(explanation)
    ranked = sorted(explanation, key=lambda r: (not r.on, -r.score, len(lineages[r.node])))
    for candidates, room in ((filter(is_overruled, ranked), most // 2), (iter(ranked), most)):
        for reason in candidates:
            if len(wider := drawn | lineages[reason.node]) <= room:
                drawn = wider
    shown = [reason for reason in explanation if reason.node in drawn]
    folded: Folded = defaultdict(list)
    for reason in explanation:
        above = [other.node for other in shown if other.node in lineages[reason.node]]
        if above and reason.node not in drawn:
            folded[max(above, key=lambda node: len(lineages[node]))].append(reason)
    return shown, folded


def _lineages(explanation: Explanation) -> dict[Hashable, set[Hashable]]:
    """Each node together with its ancestors."""
    parents = {reason.node: explanation.hierarchy.parents(reason.node) for reason in explanation}
    lineages: dict[Hashable, set[Hashable]] = {}
    for node in TopologicalSorter(parents).static_order():
        lineages[node] = {node}.union(*(lineages[parent] for parent in parents[node]))
    return lineages
