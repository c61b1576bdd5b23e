"""Options that commands share, each declared once."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

_HIERARCHY = "Hierarchy"
_LOSS = "Loss"
_POSTERIOR = "Posterior"
_CONSTRAINTS = "Constraints"
_SOLVER = "Solver"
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
        help="OBO, JSON, a table of edges or levels, a path list, ARFF or .taxonomy.",
        rich_help_panel=_HIERARCHY,
    ),
]
HierarchyFormat = Annotated[
    Literal["auto", "edges", "paths", "levels", "obo", "json", "arff", "taxonomy"],
    Option(help="The file's form, where its content leaves doubt.", rich_help_panel=_HIERARCHY),
]
PathSeparator = Annotated[
    str | None,
    Option(metavar="TEXT", help="What parts the levels of a path.", rich_help_panel=_HIERARCHY),
]
Relations = Annotated[
    str,
    Option(
        metavar="A,B",
        help="The relations of an ontology that are edges.",
        rich_help_panel=_HIERARCHY,
    ),
]
Namespace = Annotated[
    str | None,
    Option(metavar="NAME", help="Keep one namespace of an ontology.", rich_help_panel=_HIERARCHY),
]
Rule = Annotated[
    Literal["and", "or"],
    Option(help="Whether a node needs all its parents, or one.", rich_help_panel=_HIERARCHY),
]

LossName = Annotated[
    Literal[
        "hamming",
        "hloss",
        "h-loss",
        "matching",
        "ranking",
        "zero-one",
        "top-k",
        "tree-distance",
        "fbeta",
        "f1",
    ],
    Option(
        "--loss",
        metavar="NAME",
        help="The loss whose expected value is minimised: hamming, hloss, matching, ranking, "
        "zero-one, top-k, tree-distance, fbeta or f1.",
        rich_help_panel=_LOSS,
    ),
]
Miss = Annotated[
    float | None,
    Option(
        metavar="A", help="Weight of leaving out a true label. Default: 1.", rich_help_panel=_LOSS
    ),
]
FalseAlarm = Annotated[
    float | None,
    Option(
        metavar="B", help="Weight of predicting a false label. Default: 1.", rich_help_panel=_LOSS
    ),
]
Costs = Annotated[
    str | None,
    Option(
        metavar="uniform|split|FILE",
        help="Each node's cost: 1, a share of its parents' cost, or from a table of label and "
        "cost. Default: uniform for hamming and tree-distance, otherwise split.",
        rich_help_panel=_LOSS,
    ),
]
Normalize = Annotated[
    bool, Option("--normalize", help="hamming: divide by the total cost.", rich_help_panel=_LOSS)
]
K = Annotated[
    int | None,
    Option(
        "--k", min=1, metavar="K", help="top-k: how many labels to predict.", rich_help_panel=_LOSS
    ),
]
Sqrt = Annotated[
    bool, Option("--sqrt", help="tree-distance: take its square root.", rich_help_panel=_LOSS)
]
Beta = Annotated[
    float | None,
    Option(metavar="B", help="fbeta: above 1 favours recall. Default: 1.", rich_help_panel=_LOSS),
]
FMethod = Annotated[
    Literal["auto", "exact", "approximate"] | None,
    Option(help="fbeta and f1: how the expected F is taken.", rich_help_panel=_LOSS),
]

PosteriorKind = Annotated[
    Literal["marginals", "conditionals", "softmax", "outcomes"],
    Option(
        "--posterior",
        metavar="KIND",
        help="What the scores mean: marginals, conditionals (given the parents), softmax "
        "(one true class) or outcomes (weights of the --labelings).",
        rich_help_panel=_POSTERIOR,
    ),
]
Labelings = Annotated[
    str | None,
    Option(
        metavar="FILE", help="outcomes: a table of outcome and label.", rich_help_panel=_POSTERIOR
    ),
]
Samples = Annotated[
    int | None,
    Option(
        min=1,
        metavar="N",
        help="conditionals: draws a row, where a large DAG needs them. Default: 4000.",
        rich_help_panel=_POSTERIOR,
    ),
]
Seed = Annotated[
    int | None,
    Option(
        min=0, metavar="N", help="The seed of those draws. Default: 0.", rich_help_panel=_POSTERIOR
    ),
]
Repair = Annotated[
    Literal["isotonic", "max", "min"] | None,
    Option(
        help="marginals: how to mend a child that scores above its parent. "
        "Default: isotonic, for the losses that need it.",
        rich_help_panel=_POSTERIOR,
    ),
]

MinSize = Annotated[
    int | None, Option(min=0, metavar="N", help="At least N labels.", rich_help_panel=_CONSTRAINTS)
]
MaxSize = Annotated[
    int | None, Option(min=0, metavar="N", help="At most N labels.", rich_help_panel=_CONSTRAINTS)
]
SinglePath = Annotated[
    bool,
    Option("--single-path", help="At most one path from a root.", rich_help_panel=_CONSTRAINTS),
]
EndAtLeaves = Annotated[
    bool,
    Option(
        "--end-at-leaves",
        help="Every branch, and at least one, reaches a leaf.",
        rich_help_panel=_CONSTRAINTS,
    ),
]
Require = Annotated[
    list[str] | None,
    Option(
        metavar="LABELS",
        help="Always predict these: 'a|b'. Repeatable.",
        rich_help_panel=_CONSTRAINTS,
    ),
]
Forbid = Annotated[
    list[str] | None,
    Option(metavar="LABELS", help="Never predict these. Repeatable.", rich_help_panel=_CONSTRAINTS),
]
Exclusive = Annotated[
    list[str] | None,
    Option(
        metavar="LABELS", help="At most one of these. Repeatable.", rich_help_panel=_CONSTRAINTS
    ),
]
Linear = Annotated[
    list[str] | None,
    Option(
        metavar="RULE|FILE",
        help="A rule such as '2*a + b - c <= 2', or a file with one a line. Repeatable.",
        rich_help_panel=_CONSTRAINTS,
    ),
]

Method = Annotated[
    Literal["auto", "cssa"],
    Option(
        help="auto: the cheapest exact solver. cssa: the greedy heuristic.", rich_help_panel=_SOLVER
    ),
]
TimeLimit = Annotated[
    float | None,
    Option(
        metavar="SECONDS", help="For each integer program. Default: 60.", rich_help_panel=_SOLVER
    ),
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


def output_option(help: str, *, panel: str | None = _OUTPUT) -> Any:
    return Option("--output", "-o", metavar="OUT", readable=False, help=help, rich_help_panel=panel)


OutputFile = Annotated[
    Path | None,
    output_option(
        "Write here. The ending picks the format: .csv, .tsv, .jsonl (each with .gz too) "
        "or .parquet."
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
Ranked = Annotated[
    bool,
    Option(
        "--ranked",
        help="With --loss ranking: each row's labels in order, with their scores.",
        rich_help_panel=_OUTPUT,
    ),
]
BySize = Annotated[
    bool,
    Option(
        "--by-size",
        help="The best labels and their risk at each size up to --max-size.",
        rich_help_panel=_OUTPUT,
    ),
]
