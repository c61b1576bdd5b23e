"""Newick trees. Branch lengths and comments are left out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from hierisk._core import limits
from hierisk.errors import counted
from hierisk.io.documents import check_nesting
from hierisk.io.hierarchy.request import Lineage, Request, from_lineages
from hierisk.spaces.hierarchy import Hierarchy

_QUOTED_OR_COMMENT = re.compile(r"'[^']*'|\[[^\[\]]*\]")
_OPENING = re.compile(r"\s*(?:\[[^\[\]]*\]\s*)*\(")
# The library passes over a label before a bracket, and over a comma outside all brackets.
_MISPLACED_BRACKET = re.compile(r"[^(,;\s]\s*\(")
_SUPPORT = re.compile(r"(?:100|[1-9]?\d)(?:\.\d+)?(?:/[\d.]+)*")


def is_newick(lines: Sequence[str]) -> bool:
    """A first label such as "(other)" closes its bracket, and has more lines after it."""
    if not _OPENING.match("".join(lines[:2])):
        return False
    unclosed = lines[0].count("(") != lines[0].count(")")
    return unclosed or len(lines) == 1 or lines[-1].rstrip().endswith(";")


def read_newick(request: Request) -> Hierarchy:
    trees = _parse(request)
    nodes, above = _in_order(trees)
    labels = _labels(nodes, above, request)
    labelled: list[int] = []  # from each node upward, the nearest that has a label
    pairs = []
    for at, parent in enumerate(above):
        nearest = labelled[parent] if parent >= 0 else -1
        labelled.append(at if labels[at] else nearest)
        if labels[at]:
            pairs.append((nearest, at))
    kept = [labels[at] for _, at in pairs]
    if len(set(kept)) == len(kept):
        return request.build(((labels[up], labels[at]) for up, at in pairs if up >= 0), kept)
    if len(trees) > 1:
        raise request.error(f" holds {len(trees):,} trees that share labels; keep one of them")
    lineages: dict[int, Lineage] = {}
    for up, at in pairs:
        lineages[at] = (*lineages.get(up, ()), labels[at])
    return from_lineages(lineages.values(), request)


def _parse(request: Request) -> list[Any]:
    import newick

    text = request.source.text().strip()
    bare = _QUOTED_OR_COMMENT.sub("", text)
    check_nesting(bare, "(", ")", request.source.name)
    limits.NODES.check(bare.count(",") + bare.count("("), request.source.name)
    if bare.count("(") != bare.count(")") or _MISPLACED_BRACKET.search(bare):
        raise request.error(": its brackets do not make a Newick tree; it is damaged or truncated")
    if any("," in tree.partition("(")[0] + tree.rpartition(")")[2] for tree in bare.split(";")):
        raise request.error(": a comma lies outside the brackets of the Newick tree")
    try:
        trees = [tree for tree in newick.loads(text) if tree.descendants or tree.name]
        for node in _in_order(trees)[0]:
            _ = node.length  # a length that is no number has swallowed a label
    except ValueError as error:
        raise request.error(
            f" is not valid Newick ({error}); a label with spaces or punctuation needs 'quotes'"
        ) from None
    except RecursionError:
        raise request.error(": the Newick tree nests deeper than Python can read") from None
    if not bare.rstrip().endswith(";"):
        raise request.error(
            ": the Newick tree does not end in ';'; add one, unless it is truncated"
        )
    return trees


def _in_order(trees: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """The nodes from the top down, and the position of each one's parent, or -1."""
    nodes: list[Any] = []
    above = []
    stack = [(tree, -1) for tree in reversed(trees)]
    while stack:
        node, parent = stack.pop()
        stack += [(child, len(nodes)) for child in reversed(node.descendants)]
        nodes.append(node)
        above.append(parent)
    return nodes, above


def _labels(nodes: Sequence[Any], above: Sequence[int], request: Request) -> list[str]:
    """The label of each node, or "" for one that is left out."""
    labels = [node.unquoted_name.strip() if node.name else "" for node in nodes]
    if not all(label or node.descendants for node, label in zip(nodes, labels, strict=True)):
        raise request.error(": a leaf of the Newick tree has no label")
    if _has_supports(nodes):
        request.note(
            "took the numbers on inner nodes as support values; quote them if they are ids"
        )
        labels = ["" if _is_support(n) else label for n, label in zip(nodes, labels, strict=True)]
    first, last, made = list(labels), [""] * len(nodes), []
    for at in reversed(range(len(nodes))):
        last[at] = last[at] or first[at]
        if (parent := above[at]) >= 0:
            first[parent], last[parent] = first[at], last[parent] or last[at]
            if not labels[at] and len(nodes[at].descendants) > 1:
                labels[at] = f"{first[at]}+{last[at]}"
                made.append(labels[at])
    if made:
        request.note(
            f"named {counted(len(made), 'inner node')} with no label by the first and last "
            f"leaf below, such as {made[-1]!r}"
        )
    return labels


def _is_support(node: Any) -> bool:
    return bool(node.descendants and _SUPPORT.fullmatch(node.name or ""))


def _has_supports(nodes: Sequence[Any]) -> bool:
    """Programs that infer a tree write a percentage or a probability where a label would be."""
    root, *others = nodes
    inner = [node for node in others if node.descendants and node.name]
    leaves = [node.name for node in nodes if not node.descendants]
    inferred = any(node.length for node in nodes) and not _is_support(root)
    return (
        bool(inner)
        and all(map(_is_support, inner))
        and not all(map(_SUPPORT.fullmatch, leaves))
        and (inferred or len({node.name for node in inner}) < len(inner))
    )
