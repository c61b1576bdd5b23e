"""From command-line options to constraints."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import hierisk as hr
from hierisk.cli import options, terminal
from hierisk.errors import HieriskError

if TYPE_CHECKING:
    from hierisk.spaces.constraints import Constraint


@dataclass(frozen=True)
class ConstraintOptions:
    min_size: options.MinSize = None
    max_size: options.MaxSize = None
    single_path: options.SinglePath = False
    end_at_leaves: options.EndAtLeaves = False
    require: options.Require = None
    forbid: options.Forbid = None
    exclusive: options.Exclusive = None
    linear: options.Linear = None

    def __post_init__(self) -> None:
        if self.max_size is not None and (self.min_size or 0) > self.max_size:
            raise HieriskError(f"--min-size {self.min_size} is above --max-size {self.max_size}")

    @property
    def files(self) -> list[str]:
        from hierisk.io.linear import is_file_name

        return list(filter(is_file_name, self.linear or ()))

    def build(self, hierarchy: "hr.Hierarchy") -> Iterator["Constraint"]:
        from hierisk.io.linear import parse_linear, read_linear

        rules = hr.constraints
        if (self.min_size, self.max_size) != (None, None):
            yield rules.Size(self.min_size, self.max_size)
        if self.single_path:
            yield rules.SinglePath()
        if self.end_at_leaves:
            yield rules.EndAtLeaves()
        for text in self.require or ():
            yield rules.Require(_nodes(text, "--require", hierarchy))
        for text in self.forbid or ():
            yield rules.Forbid(_nodes(text, "--forbid", hierarchy))
        for text in self.exclusive or ():
            yield rules.Exclusive(_nodes(text, "--exclusive", hierarchy, least=2))
        for text in self.linear or ():
            if text in self.files:
                yield from read_linear(text, hierarchy, terminal.note)
            else:
                yield parse_linear(text, hierarchy, "--linear")


def _nodes(text: str, option: str, hierarchy: "hr.Hierarchy", least: int = 1) -> list[Hashable]:
    """One label as it stands, or several joined as in CSV output."""
    import polars as pl

    from hierisk.io.decisions import split_labels

    labels = [text] if text in hierarchy else pl.select(split_labels(pl.lit(text))).item()
    columns = {
        hierarchy.resolver.locate(label, f"{option} names the unknown label") for label in labels
    }
    if len(columns) < least:
        raise HieriskError(f"{option} needs {least} or more labels, as in 'a|b', not {text!r}")
    return [hierarchy.nodes[column] for column in sorted(columns)]
