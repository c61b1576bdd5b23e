"""hierisk fit"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import hierisk as hr
from hierisk.cli import terminal
from hierisk.cli.inputs import DataFileOptions, HierarchyOptions
from hierisk.cli.options import given, option, panel, refuse, with_groups
from hierisk.cli.problem import ConstraintOptions, LossOptions
from hierisk.errors import HieriskError, counted, listing

if TYPE_CHECKING:
    from hierisk.estimators.features import FeatureEncoder
    from hierisk.io.datasets import Examples

FORMATS = "CSV, TSV, xlsx, Parquet, JSON Lines, ARFF or libsvm, gzip too; - for standard input."

_data = panel("Reading data")

IdColumn = Annotated[
    str | None, _data("NAME", "The column of ids, or none. Default: the one named id or the like.")
]
Drop = Annotated[list[str] | None, _data("NAME", "A column to leave out. Repeatable.")]
DataFiles = Annotated[
    list[str],
    Argument(metavar="DATA...", help=f"Features and labels; several are stacked. {FORMATS}"),
]
ModelFile = Annotated[
    Path, Option("--output", "-o", metavar="MODEL", readable=False, help="The model file to write.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="The seed of the training.")]
Jobs = Annotated[
    int | None, option("N", "Threads to train with. Default: every core.", "--jobs", "-j", min=1)
]
Fast = Annotated[
    bool,
    option(None, "Train several times quicker, for a smaller, slightly weaker model.", "--fast"),
]
Coarse = Annotated[
    bool,
    _data(
        None,
        "Nothing is known below a row's most specific labels. Default: its paths stop there.",
        "--coarse",
    ),
]

_SECONDS_BETWEEN_LOG_LINES = 5


@dataclass(frozen=True)
class DatasetOptions:
    label_column: Annotated[
        str | None,
        _data(
            "NAME", "The column of true labels. Default: the one named label, class or the like."
        ),
    ] = None
    label_separator: Annotated[
        str | None, _data("TEXT", "The separator between labels in a cell.")
    ] = None
    id_column: IdColumn = None
    text: Annotated[list[str] | None, _data("NAME", "A column of free text. Repeatable.")] = None
    categorical: Annotated[
        list[str] | None, _data("NAME", "A column of categories. Repeatable.")
    ] = None
    drop: Drop = None
    max_depth: Annotated[int | None, _data("N", "Keep only the top N levels of labels.", min=1)] = (
        None
    )

    def __post_init__(self) -> None:
        named = [self.label_column, self.id_column, *self._words, *dict.fromkeys(self.drop or ())]
        if twice := {name for name in named if name is not None and named.count(name) > 1}:
            raise HieriskError(f"column {listing(sorted(twice))} is given two roles; keep one")

    def read(
        self, files: list[str], hierarchy_options: HierarchyOptions, file_options: DataFileOptions
    ) -> "Examples":
        from hierisk.io.datasets import read_examples
        from hierisk.io.datasets.labels import LabelReader

        if hierarchy_options.hierarchy_file is None:
            refuse(given(hierarchy_options, "hierarchy_format"), "needs --hierarchy")
        labels = LabelReader(hierarchy_options.read(), hierarchy_options.path_separator)
        options = file_options.build(**given(self, "label_column", "id_column", "label_separator"))
        examples = read_examples(files, labels, options, self.drop or (), self._words)
        return examples if self.max_depth is None else examples.cut(self.max_depth)

    @property
    def _words(self) -> list[str]:
        return [*dict.fromkeys(self.text or ()), *dict.fromkeys(self.categorical or ())]


@with_groups
def fit(
    data_files: DataFiles,
    output: ModelFile,
    dataset: DatasetOptions,
    file_options: DataFileOptions,
    hierarchy_options: HierarchyOptions,
    loss_options: LossOptions,
    rules: ConstraintOptions,
    coarse: Coarse = False,
    fast: Fast = False,
    seed: Seed = 0,
    n_jobs: Jobs = None,
) -> None:
    """Train the built-in model. The loss and constraints become the defaults of predict."""
    from hierisk.inputs.partial import bind_truth

    check_model_destination(output)
    examples = dataset.read(data_files, hierarchy_options, file_options)
    hierarchy = examples.hierarchy
    truth: Any = bind_truth(examples.labels, hierarchy, examples.gaps, coarse=coarse)
    if truth.summary:
        terminal.note(f"{truth.summary}; {truth.assumption}")
    model = hr.HierarchicalClassifier(
        hierarchy,
        loss=loss_options.build(hierarchy),
        constraints=tuple(rules.build(hierarchy)),
        fast=fast,
        text_features=dataset.text,
        categorical_features=dataset.categorical,
        random_state=seed,
        n_jobs=n_jobs,
    )
    with terminal.progress() as show:
        model.fit(examples.features, truth, examples.weights, progress=_progress(show))
    model.encoder_ = replace(model.encoder_, first_index=examples.first_index)
    hr.save_model(model, output)
    rows = counted(examples.labels.shape[0], "row")
    terminal.report(f"Fitted {rows} over {counted(len(hierarchy), 'label')}; wrote {output}.")
    terminal.report(f"Features: {_describe(model.encoder_)}")


def check_model_destination(path: Path | None) -> None:
    """Training takes too long to find out afterwards."""
    from hierisk.store.archive import check_name

    if path is None:
        raise HieriskError("a model is written to a file, not to standard output; name one with -o")
    check_name(path)
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else "its folder does not exist"
        raise HieriskError(f"cannot write {path}: {cause}")


def _progress(show: Callable[[str, float], None]) -> Callable[[int, int], None]:
    """A bar; in a log, where it cannot be redrawn, a line now and then and none for a short fit."""
    if sys.stderr.isatty():
        return lambda done, total: show("Fitting", done / total)
    start = told = monotonic()

    def tell(done: int, total: int) -> None:
        nonlocal told
        if (now := monotonic()) - told >= _SECONDS_BETWEEN_LOG_LINES and done < total:
            told = now
            terminal.report(f"Fitting: {done} of {total} steps done after {now - start:.0f} s")

    return tell


def _describe(encoder: "FeatureEncoder") -> str:
    kinds = [counted(len(encoder.numbers.columns), "numeric column")]
    for kind, parts in (("categories", encoder.categories), ("text", encoder.words)):
        if parts and encoder.names:
            kinds.append(f"{kind} in {listing([encoder.names[part.column] for part in parts])}")
    return "; ".join(kinds)
