"""The nodes that a list of paths spells."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from hierisk.errors import HieriskError


def parents_by_path(paths: Iterable[str | Sequence[Hashable]], sep: str) -> dict[str, str]:
    """Every path and ancestor in column order, each with its parent, or "" for a root."""
    if not sep or isinstance(paths, str):
        raise HieriskError("from_paths needs a list of paths and a separator that is not empty")
    names = [_path_name(path, sep, number) for number, path in enumerate(paths)]
    listed = set(names)
    parent_of: dict[str, str] = {}
    for name in names:
        branch = [(name, name.rpartition(sep)[0])]
        while (above := branch[-1][1]) and above not in listed and above not in parent_of:
            branch.append((above, above.rpartition(sep)[0]))
        parent_of.update(reversed(branch))
    return parent_of


def _path_name(path: Any, sep: str, number: int) -> str:
    if isinstance(path, str) or not isinstance(path, Iterable):
        steps = str(path).split(sep)
    else:
        steps = [str(step) for step in path]
        if any(sep in step for step in steps):
            raise HieriskError(f"path {number}, {path!r}, holds {sep!r}; choose another sep")
    if path is None or not steps or not all(steps):
        raise HieriskError(f"path {number}, {path!r}, has an empty step")
    return sep.join(steps)
