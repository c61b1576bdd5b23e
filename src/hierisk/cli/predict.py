"""hierisk predict"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hierisk as hr
from hierisk.cli import terminal
from hierisk.cli.cluster import ClusterOptions
from hierisk.cli.fit import FORMATS, Drop, IdColumn
from hierisk.cli.options import check_standard_input, given, output_path, refuse, with_groups
from hierisk.cli.output import OutputOptions
from hierisk.cli.problem import ConstraintOptions, LossName, LossOptions, SolverOptions
from hierisk.errors import HieriskError

ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file that hierisk fit wrote.")]
DataFile = Annotated[str, Argument(metavar="DATA", help=f"The features. {FORMATS}")]
Probabilities = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        readable=False,
        help="Also write each label's probability, as a .csv, .tsv or .parquet file that "
        "hierisk decode reads.",
        rich_help_panel="Output",
    ),
]


@dataclass(frozen=True)
class OtherLossOptions(LossOptions):
    """A loss in place of the stored one."""

    loss: LossName = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if given(self, "loss"):
            super().__post_init__()
        else:
            refuse(given(self), "needs --loss, which replaces the loss stored in the model")


@with_groups
def predict(
    model_file: ModelFile,
    data_file: DataFile,
    pricing: OtherLossOptions,
    rules: ConstraintOptions,
    solver: SolverOptions,
    destination: OutputOptions,
    cluster: ClusterOptions,
    id_column: IdColumn = None,
    drop: Drop = None,
    probabilities: Probabilities = None,
) -> None:
    """Predict with a fitted model, under its own loss and constraints or any others."""
    from hierisk.cli.new_rows import NewRows, probability_target
    from hierisk.cli.stream import Stream
    from hierisk.io.decisions import write_decisions
    from hierisk.io.folder import as_one_file
    from hierisk.io.source import open_source

    destination.check(pricing, rules, solver)
    files = [model_file, data_file, pricing.costs, *rules.files]
    check_standard_input(files)
    write = destination.writer(inputs=files)
    target = probabilities and probability_target(_second_file(probabilities, destination, files))

    settings = given(cluster.share(solver))
    model = hr.load_model(model_file).set_params(n_jobs=settings.get("n_jobs"))
    hierarchy = model.hierarchy_
    loss = pricing.build(hierarchy) if given(pricing) else model._loss()
    constraints = tuple(rules.build(hierarchy)) or model._constraints()
    if destination.ranked and constraints:
        terminal.note("--ranked orders all labels, so the stored constraints do not apply")
    with as_one_file(data_file) as data, open_source(data, note=terminal.note) as source:
        rows = NewRows.read(source, model, id_column, drop or ())
        decoder = hr.Decoder(hierarchy, loss, constraints, **settings)
        stream = Stream(decoder, hierarchy, partial(model._posterior, loss=loss), destination.form)
        summary = stream.run(rows.batches(), cluster, write)
        if target:
            write_decisions(rows.probabilities(model), target)
    terminal.report(str(summary))


def _second_file(path: Path, destination: OutputOptions, inputs: list[str | None]) -> Path:
    first = destination.output
    if output_path(path, inputs) is None or (first and first.resolve() == path.resolve()):
        raise HieriskError("--probabilities needs a file of its own")
    return path
