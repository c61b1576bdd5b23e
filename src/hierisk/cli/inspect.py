"""hierisk inspect"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from hierisk._core.display import printable
from hierisk.cli import terminal
from hierisk.cli.inputs import HierarchyOptions, ReadingOptions
from hierisk.cli.options import check_standard_input, given, refuse, with_groups
from hierisk.errors import HieriskError
from hierisk.io.output import open_output
from hierisk.io.source import Source, open_source

if TYPE_CHECKING:
    from hierisk.io.inspection import Report

File = Annotated[
    str, Argument(metavar="FILE", help="A hierarchy or a score file; - for standard input.")
]
Kind = Annotated[
    Literal["auto", "hierarchy", "scores"],
    Option("--as", help="What the file holds, where its content leaves doubt."),
]
Format = Annotated[Literal["text", "json"], Option("--format", help="The form of the report.")]

_FATAL = "errors that stopped the reading"
_TABLES = ("edges", "levels", "table")


@with_groups
def inspect(
    file: File,
    structure: HierarchyOptions,
    reading: ReadingOptions,
    kind: Kind = "auto",
    output_format: Format = "text",
) -> None:
    """Say what a hierarchy or score file is read as, how large it is, and what is wrong with it."""
    from hierisk.io.inspection import Report, describe_source, holds_scores

    check_standard_input([file, structure.hierarchy_file])
    for_scores = given(reading) | ({"hierarchy": True} if structure.hierarchy_file else {})
    if kind == "hierarchy":
        refuse(for_scores, "applies only to a score file")
    report = Report(word=terminal.worded)
    with open_source(file, note=report.notes.append) as source:
        if kind == "auto":
            scores = for_scores or (not given(structure) and holds_scores(source))
            kind = "scores" if scores else "hierarchy"
        report.facts.update(file=source.name, kind=kind, **describe_source(source))
        try:
            if kind == "scores":
                _inspect_scores(source, structure, reading, report)
            else:
                _inspect_hierarchy(source, structure, report)
        except HieriskError as error:
            report.complain(_FATAL, 1, terminal.worded(error))
    with open_output(None) as stream:
        stream.write((_as_json if output_format == "json" else _as_text)(report).encode())
    if _FATAL in report.problems:
        raise Exit(1)


def _inspect_scores(
    source: Source, structure: HierarchyOptions, reading: ReadingOptions, report: "Report"
) -> None:
    from hierisk.io.inspection import describe_hierarchy, inspect_scores
    from hierisk.io.scores import ScoreOptions

    hierarchy = structure.read(report.notes.append)
    inspect_scores(source, hierarchy, ScoreOptions(**asdict(reading)), report)
    if hierarchy is not None:
        report.facts.update(hierarchy=structure.hierarchy_file, **describe_hierarchy(hierarchy))


def _inspect_hierarchy(source: Source, structure: HierarchyOptions, report: "Report") -> None:
    from hierisk.io.hierarchy.shape import recognise
    from hierisk.io.inspection import describe_hierarchy, separator_of

    format: str = structure.hierarchy_format
    if format == "auto":
        format = recognise(source, structure.path_separator)
    report.facts.update(
        format=format, separator=separator_of(source) if format in _TABLES else None
    )
    report.facts.update(describe_hierarchy(structure.read_from(source, report.notes.append)))


def _as_json(report: "Report") -> str:
    problems = [asdict(problem) for problem in report.problems.values()]
    return json.dumps(report.facts | {"notes": report.notes, "problems": problems}, indent=2) + "\n"


def _as_text(report: "Report") -> str:
    facts = {
        name.replace("_", " "): f"{value:,}" if isinstance(value, int) else value
        for name, value in report.facts.items()
        if value is not None
    }
    width = max(map(len, facts))
    lines = [f"{name:<{width}}  {value}" for name, value in facts.items()]
    if report.notes:
        lines += ["", "Notes", *(f"  {note}" for note in report.notes)]
    lines += ["", "Problems" if report.problems else "No problems found."]
    for problem in report.problems.values():
        lines += [f"  {problem.kind}: {problem.count:,}", f"    {problem.first}"]
    return "".join(f"{printable(line)}\n" for line in lines)
