"""hierisk fit"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import hierisk as hr
from hierisk.cli import terminal
from hierisk.cli.constraints import ConstraintOptions
from hierisk.cli.dataset import FORMATS, DatasetOptions
from hierisk.cli.destination import output_path
from hierisk.cli.groups import with_groups
from hierisk.cli.inputs import HierarchyOptions, check_standard_input
from hierisk.cli.loss import LossOptions
from hierisk.cli.wording import reworded
from hierisk.errors import HieriskError, counted, listing

if TYPE_CHECKING:
    from hierisk.estimators.features import FeatureEncoder

DataFiles = Annotated[
    list[str],
    Argument(metavar="DATA...", help=f"Features and labels; several are stacked. {FORMATS}"),
]
ModelFile = Annotated[
    Path, Option("--output", "-o", metavar="MODEL", readable=False, help="The model file to write.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="The seed of the training.")]
Jobs = Annotated[
    int | None,
    Option("--jobs", "-j", min=1, metavar="N", help="Threads to train with. Default: every core."),
]


@with_groups
def fit(
    data_files: DataFiles,
    output: ModelFile,
    dataset: DatasetOptions,
    structure: HierarchyOptions,
    pricing: LossOptions,
    rules: ConstraintOptions,
    seed: Seed = 0,
    n_jobs: Jobs = None,
) -> None:
    """Train the built-in model. The loss and constraints become the defaults of predict."""
    files = [*data_files, structure.hierarchy_file, pricing.costs, *rules.files]
    check_standard_input(files)
    _check_destination(output_path(output, files))
    examples = dataset.read(data_files, structure)
    hierarchy = examples.hierarchy
    model = hr.HierarchicalClassifier(
        hierarchy,
        loss=pricing.build(hierarchy),
        constraints=tuple(rules.build(hierarchy)),
        text_features=dataset.text,
        categorical_features=dataset.categorical,
        random_state=seed,
        n_jobs=n_jobs,
    )
    with _progress_bar() as progress, reworded():
        model.fit(examples.features, examples.labels, progress=progress)
    hr.save_model(model, output)
    rows = counted(examples.labels.shape[0], "row")
    terminal.report(f"Fitted {rows} over {counted(len(hierarchy), 'label')}; wrote {output}.")
    terminal.report(f"Features: {_describe(model.encoder_)}")


def _check_destination(path: Path | None) -> None:
    """Training takes too long to find out afterwards."""
    from hierisk.estimators.model_file.archive import check_name

    if path is None:
        raise HieriskError("a model is written to a file, not to standard output; name one with -o")
    check_name(path)
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else "its folder does not exist"
        raise HieriskError(f"cannot write {path}: {cause}")


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = "Fitting", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _describe(encoder: "FeatureEncoder") -> str:
    kinds = [counted(len(encoder.numbers.columns), "numeric column")]
    for kind, parts in (("categories", encoder.categories), ("text", encoder.words)):
        if parts and encoder.names:
            kinds.append(f"{kind} in {listing([encoder.names[part.column] for part in parts])}")
    return "; ".join(kinds)
