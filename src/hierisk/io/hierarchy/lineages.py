"""A tree given as the names from a root down to each node, as level columns and nesting give it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from hierisk._core import limits
from hierisk.errors import HieriskError, counted, listing
from hierisk.io.hierarchy.request import Request
from hierisk.spaces.hierarchy import Hierarchy

Lineage = tuple[str, ...]

_JOINERS = ("/", " > ", " | ", " :: ")


def from_lineages(
    lineages: Iterable[Lineage], request: Request, ids: Mapping[str, Lineage] | None = None
) -> Hierarchy:
    """Nodes take their own names, or their paths if a name repeats; the other is an alias."""
    every = _with_ancestors(lineages, request)
    uses = Counter(lineage[-1] for lineage in every)
    repeated = [name for name, count in uses.items() if count > 1]
    sep = request.sep or _joiner(uses)
    paths = {lineage: sep.join(lineage) for lineage in every}
    if len(set(paths.values())) < len(paths):
        raise HieriskError(
            f"{request.source.name}: names hold {sep!r}, so two nodes have the same path; "
            "name another separator with --path-separator"
        )
    own = {lineage: lineage[-1] for lineage in every}
    if repeated:
        request.note(
            f"named each node by its path, since {counted(len(repeated), 'name')} "
            f"can be found in several places: {listing(repeated, 3)}"
        )
    by_path = bool(repeated or request.sep)
    node, other = (paths, own) if by_path else (own, paths)
    aliases = {other[each]: node[each] for each in every if uses[each[-1]] == 1}
    aliases |= {alias: node[lineage] for alias, lineage in (ids or {}).items()}
    names = {paths[each]: each[-1] for each in every if by_path}
    pairs = ((node[each[:-1]], node[each]) for each in every if len(each) > 1)
    return request.build(pairs, node.values(), aliases=aliases, names=names)


def _joiner(names: Iterable[str]) -> str:
    text = "\n".join(names)
    return next((sep for sep in _JOINERS if sep not in text), _JOINERS[0])


def _with_ancestors(lineages: Iterable[Lineage], request: Request) -> list[Lineage]:
    every: dict[Lineage, None] = {}
    most = limits.NODES.value
    for lineage in lineages:
        missing = []
        while lineage and lineage not in every:
            missing.append(lineage)
            lineage = lineage[:-1]
        every.update(dict.fromkeys(reversed(missing)))
        if len(every) > most:
            raise limits.NODES.exceeded(request.source.name)
    return list(every)
