"""Options that commands share, each declared once."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

_HIERARCHY = "Hierarchy"
_LOSS = "Loss"
_SCORES = "Reading scores"
_OUTPUT = "Output"

ScoreFile = Annotated[
    str,
    Argument(
        metavar="SCORES",
        help="Wide or long scores in CSV, TSV, xlsx or Parquet, gzip too; - for standard input.",
    ),
]
Jobs = Annotated[
    int | None,
    Option("--jobs", "-j", min=1, metavar="N", help="Threads to decode with. Default: every core."),
]

HierarchyFile = Annotated[
    str | None,
    Option(
        "--hierarchy",
        metavar="FILE",
        help="An edge list or a path list. Without it, labels are independent.",
        rich_help_panel=_HIERARCHY,
    ),
]
HierarchyFormat = Annotated[
    Literal["auto", "edges", "paths"],
    Option(help="The file's form, where its content leaves doubt.", rich_help_panel=_HIERARCHY),
]
PathSeparator = Annotated[
    str | None,
    Option(metavar="TEXT", help="What parts the levels of a path.", rich_help_panel=_HIERARCHY),
]

LossName = Annotated[
    Literal["hamming"],
    Option("--loss", help="The loss whose expected value is minimised.", rich_help_panel=_LOSS),
]
Miss = Annotated[
    float, Option(metavar="A", help="Weight of leaving out a true label.", rich_help_panel=_LOSS)
]
FalseAlarm = Annotated[
    float, Option(metavar="B", help="Weight of predicting a false label.", rich_help_panel=_LOSS)
]
Costs = Annotated[
    str | None,
    Option(
        metavar="uniform|split|FILE",
        help="Each node's cost: 1 (the default), a share of its parents' cost, "
        "or from a table of label and cost.",
        rich_help_panel=_LOSS,
    ),
]
Normalize = Annotated[
    bool, Option("--normalize", help="Divide the loss by the total cost.", rich_help_panel=_LOSS)
]

Layout = Annotated[
    Literal["auto", "wide", "long"],
    Option(help="wide: a column a label. long: id, label, score.", rich_help_panel=_SCORES),
]
Unknown = Annotated[
    Literal["error", "drop"],
    Option(help="What to do with a label that the hierarchy lacks.", rich_help_panel=_SCORES),
]
Missing = Annotated[
    Literal["error", "zero", "descendants"],
    Option(help="How to fill a node that a wide table lacks.", rich_help_panel=_SCORES),
]
Scale = Annotated[
    Literal["probability", "logit", "percent"],
    Option(help="What the scores are.", rich_help_panel=_SCORES),
]
IdColumn = Annotated[
    str | None,
    Option(metavar="NAME", help="The column that identifies a row.", rich_help_panel=_SCORES),
]

OutputFile = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="OUT",
        readable=False,
        help="Write here. The ending picks the format: .csv, .tsv, .jsonl (each with .gz too) "
        "or .parquet.",
        rich_help_panel=_OUTPUT,
    ),
]
OutputFormat = Annotated[
    Literal["auto", "table", "csv", "tsv", "jsonl", "parquet", "long"],
    Option(
        "--format",
        metavar="FORMAT",
        show_default=False,
        help="table, csv, tsv, jsonl, parquet, or long for one id and label a row. "
        "Default: a table on a terminal, CSV in a pipe.",
        rich_help_panel=_OUTPUT,
    ),
]
