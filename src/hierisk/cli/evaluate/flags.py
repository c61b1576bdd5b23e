"""The options that only evaluate has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from hierisk.errors import HieriskError

PredictionFile = Annotated[
    str,
    Argument(
        metavar="PREDICTIONS",
        help="Scores, or labels such as decode and predict write; - for standard input.",
    ),
]
ReportFile = Annotated[
    Path | None,
    Option(
        "--report",
        metavar="FILE",
        readable=False,
        help="Also write one HTML page: measures, plots, and the worst nodes and rows.",
        rich_help_panel="Output",
    ),
]


def _input(help: str, **settings: Any) -> Any:
    return Option(help=help, rich_help_panel="Truth and predictions", **settings)


def _measure(help: str, **settings: Any) -> Any:
    return Option(help=help, rich_help_panel="Measures", **settings)


@dataclass(frozen=True)
class TruthOptions:
    truth: Annotated[str, _input("True labels: long, listed, wide or GAF.", metavar="FILE")]
    evidence: Annotated[
        str | None, _input("The GAF evidence codes to keep, with commas.", metavar="CODES")
    ] = None
    unpredicted: Annotated[
        Literal["skip", "empty"], _input("What to do with a true id that has no prediction.")
    ] = "skip"


@dataclass(frozen=True)
class PredictionOptions:
    against: Annotated[
        str | None, _input("Other predictions, for a paired comparison.", metavar="OTHER")
    ] = None
    holds: Annotated[
        Literal["auto", "scores", "labels"], _input("What the predictions are, if in doubt.")
    ] = "auto"
    threshold: Annotated[
        float | None, _input("Predict the scores above T instead of decoding.", metavar="T")
    ] = None
    size: Annotated[
        int | None, _input("Which prediction of decode --by-size to take.", metavar="N", min=0)
    ] = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise HieriskError(f"--threshold must be from 0 to 1, not {self.threshold:g}")


@dataclass(frozen=True)
class MeasureOptions:
    at: Annotated[
        list[int] | None,
        _measure("A k for precision at k; repeatable. Default: 1, 3 and 5.", metavar="K", min=1),
    ] = None
    weights: Annotated[
        str | None,
        _measure(
            "Label and weight, such as information accretion, for Fmax and Smin.", metavar="FILE"
        ),
    ] = None
    step: Annotated[
        float, _measure("Between the thresholds of Fmax and Smin.", min=0.001, max=0.5)
    ] = 0.01
    zero_division: Annotated[
        int, _measure("The value of 0/0 in precision, recall and F.", min=0, max=1)
    ] = 0
    all_losses: Annotated[
        bool,
        Option("--all-losses", help="Add those that are slow here.", rich_help_panel="Measures"),
    ] = False
    resamples: Annotated[
        int, _measure("Bootstrap resamples; 0 for no intervals.", metavar="N", min=0, max=20_000)
    ] = 1000
    confidence: Annotated[float, _measure("The level of the intervals.")] = 0.95
    bootstrap_seed: Annotated[int, _measure("The seed of the resamples.", metavar="N", min=0)] = 0

    def __post_init__(self) -> None:
        if not 0 < self.confidence < 1:
            raise HieriskError(f"--confidence must be between 0 and 1, not {self.confidence:g}")
