"""hierisk inspect"""

import json
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from hierisk._core.display import printable
from hierisk.cli import terminal
from hierisk.cli.inputs import HierarchyOptions, ReadingOptions
from hierisk.cli.options import given, refuse, with_groups
from hierisk.io.output import open_output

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


@with_groups
def inspect(
    file: File,
    hierarchy_options: HierarchyOptions,
    reading: ReadingOptions,
    kind: Kind = "auto",
    output_format: Format = "text",
) -> None:
    """Say what a hierarchy or score file is read as, how large it is, and what is wrong with it."""
    from hierisk.io.inspection import inspect_file

    for_scores = given(reading) | ({"hierarchy": True} if hierarchy_options.hierarchy_file else {})
    if kind == "hierarchy":
        refuse(for_scores, "applies only to a score file")
    elif kind == "scores" or for_scores:
        hierarchy_options.check()
        kind = "scores"
    elif given(hierarchy_options):
        kind = "hierarchy"
    notes: list[str] = []
    with terminal.warnings_as_notes(notes.append):
        keywords, scores = hierarchy_options.keywords, reading.build()
        report = inspect_file(file, kind, hierarchy_options.hierarchy_file, keywords, scores)
    with open_output(None) as stream:
        stream.write((_as_json if output_format == "json" else _as_text)(report, notes).encode())
    if report.stopped:
        raise Exit(1)


def _as_json(report: "Report", notes: list[str]) -> str:
    problems = [
        {"kind": problem.kind, "count": problem.count, "first": terminal.worded(*problem.first)}
        for problem in report.problems.values()
    ]
    return json.dumps(report.facts | {"notes": notes, "problems": problems}, indent=2) + "\n"


def _shown(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else value


def _as_text(report: "Report", notes: list[str]) -> str:
    facts = {
        name.replace("_", " "): _shown(value)
        for name, value in report.facts.items()
        if value is not None
    }
    width = max(map(len, facts))
    lines = [f"{name:<{width}}  {value}" for name, value in facts.items()]
    if notes:
        lines += ["", "Notes", *(f"  {note}" for note in notes)]
    lines += ["", "Problems" if report.problems else "No problems found."]
    for problem in report.problems.values():
        lines += [f"  {problem.kind}: {problem.count:,}", f"    {terminal.worded(*problem.first)}"]
    return "".join(f"{printable(line)}\n" for line in "\n".join(lines).split("\n"))
