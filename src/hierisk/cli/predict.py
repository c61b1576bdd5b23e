"""hierisk predict"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hierisk as hr
from hierisk.cli import options, terminal
from hierisk.cli.cluster import ClusterOptions
from hierisk.cli.constraints import ConstraintOptions
from hierisk.cli.dataset import FORMATS, Drop, IdColumn
from hierisk.cli.decode import check_ranked
from hierisk.cli.destination import OutputOptions, output_path
from hierisk.cli.groups import given, refuse, with_groups
from hierisk.cli.inputs import Input, check_standard_input
from hierisk.cli.loss import LossOptions
from hierisk.cli.solver import SolverOptions
from hierisk.cli.summary import Summary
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

    loss: options.LossName = None  # type: ignore[assignment]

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
    ranked: options.Ranked = False,
    by_size: options.BySize = False,
) -> None:
    """Predict with a fitted model, under its own loss and constraints or any others."""
    from hierisk.cli.decoder import Decoder
    from hierisk.cli.folder import as_one_file
    from hierisk.cli.new_rows import NewRows, probability_target
    from hierisk.io.decisions import write_decisions
    from hierisk.io.source import open_source

    if ranked:
        check_ranked(pricing, rules, solver, by_size)
    files = [model_file, data_file, pricing.costs, *rules.files]
    check_standard_input(files)
    write = destination.writer(inputs=files)
    target = probabilities and probability_target(_second_file(probabilities, destination, files))

    settings = cluster.settings(solver)
    model = hr.load_model(model_file).set_params(n_jobs=settings.get("n_jobs"))
    hierarchy = model.hierarchy_
    loss = pricing.build(hierarchy) if given(pricing) else model._loss()
    constraints = tuple(rules.build(hierarchy)) or model._constraints()
    if ranked and constraints:
        terminal.note("--ranked orders all labels, so the stored constraints do not apply")
    with as_one_file(data_file) as data, open_source(data, note=terminal.note) as source:
        rows = NewRows.read(source, model, id_column, drop or ())
        decoder = Decoder(
            Input(hierarchy, rows, partial(model._posterior, loss=loss)),
            loss,
            constraints,
            settings=settings,
            repair_first=None,
            summary=Summary(hierarchy, threshold=None),
        )
        with cluster.open() as mapper:
            write(decoder.results(mapper, ranked=ranked, by_size=by_size))
        if target:
            write_decisions(rows.probabilities(model), target)
    terminal.report(str(decoder.summary))


def _second_file(path: Path, destination: OutputOptions, inputs: list[str | None]) -> Path:
    first = destination.output
    if output_path(path, inputs) is None or (first and first.resolve() == path.resolve()):
        raise HieriskError("--probabilities needs a file of its own")
    return path
