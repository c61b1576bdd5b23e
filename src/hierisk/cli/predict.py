"""hierisk predict"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import hierisk as hr
from hierisk.cli import terminal
from hierisk.cli.cluster import ClusterOptions
from hierisk.cli.fit import FORMATS, Drop, IdColumn
from hierisk.cli.inputs import DataFileOptions
from hierisk.cli.options import file_option, given, output_path, refuse, with_groups
from hierisk.cli.output import OutputOptions
from hierisk.cli.pins import PinOptions, UnknownPins
from hierisk.cli.problem import ConstraintOptions, LossName, LossOptions, SolverOptions
from hierisk.errors import HieriskError
from hierisk.io.output import all_or_none
from hierisk.io.source import open_source

if TYPE_CHECKING:
    import polars as pl

    from hierisk.io.decisions import Target
    from hierisk.pipeline import Batch

ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file that hierisk fit wrote.")]
DataFile = Annotated[str, Argument(metavar="DATA", help=f"The features. {FORMATS}")]
Probabilities = Annotated[
    Path | None,
    file_option(
        "Also write each label's probability, as a .csv, .tsv or .parquet file that "
        "hierisk decode reads."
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
    loss_options: OtherLossOptions,
    rules: ConstraintOptions,
    pins: PinOptions,
    solver: SolverOptions,
    destination: OutputOptions,
    cluster: ClusterOptions,
    file_options: DataFileOptions,
    id_column: IdColumn = None,
    drop: Drop = None,
    probabilities: Probabilities = None,
    unknown: UnknownPins = "error",
) -> None:
    """Predict with a fitted model, under its own loss and constraints or any others."""
    from hierisk.cli.stream import Stream
    from hierisk.decoding import requirements_of
    from hierisk.estimators.base import decoder_of, posterior_of
    from hierisk.io.decisions import write_decisions
    from hierisk.pipeline import run_batches

    destination.check(loss_options, rules, solver, pins)
    write = destination.writer()
    target = probabilities and _second_target(probabilities)

    solver = cluster.share(solver)
    model = hr.load_model(model_file)
    if isinstance(model, hr.Decoder):
        raise HieriskError(f"{model_file} holds a decoder; give it to hierisk decode as --decoder")
    model.set_params(n_jobs=solver.n_jobs)
    h = model.hierarchy_
    loss = loss_options.build(h) if given(loss_options) else None
    decoder = decoder_of(model, loss, tuple(rules.build(h)) or None, **given(solver))
    if requirements_of(decoder).needs_all_rows:
        raise HieriskError(
            f"{decoder.loss!r} needs all rows at once, and predict takes them in batches; write "
            "--probabilities under another --loss, and decode that file"
        )
    if destination.ranked and decoder.constraints:
        terminal.note("--ranked orders all labels, so the stored constraints do not apply")
    destination.check_decoder(decoder, h, pins)
    as_posterior = partial(posterior_of, model, loss=decoder.loss)
    stream = Stream(decoder, h, as_posterior, destination)
    with (
        _open_rows(data_file, model, id_column, drop or [], file_options) as batches,
        all_or_none(),
    ):
        if target:  # first, since what has gone to standard output cannot be taken back
            write_decisions(run_batches(partial(_probabilities, model), batches()), target)
        per_row = pins.read(h, unknown)
        with cluster.open() as mapper:
            summary = stream.run(batches(), per_row, mapper, write)
    terminal.report(str(summary))


@contextmanager
def _open_rows(
    file: str,
    model: "hr.HierarchicalClassifier",
    id_column: str | None,
    drop: list[str],
    file_options: DataFileOptions,
) -> Iterator[Callable[[], Iterator["Batch"]]]:
    """A function that goes through the rows, each time that it is called."""
    from hierisk.estimators.base import batch_rows
    from hierisk.io.datasets.new_rows import FittedColumns, NewRows
    from hierisk.io.records import as_one_file

    encoder = model.encoder_
    fitted = FittedColumns(
        encoder.width, encoder.names, encoder.numbers.columns, encoder.first_index
    )
    with as_one_file(file) as data, open_source(data) as source:
        rows = NewRows(source, fitted, file_options.build(id_column=id_column), drop)

        def batches() -> Iterator["Batch"]:
            with terminal.progress() as show:
                yield from rows.batches(batch_rows(model), partial(show, "Predicting"))

        yield batches


def _probabilities(model: "hr.HierarchicalClassifier", batch: "Batch") -> "pl.DataFrame":
    """A wide table of scores."""
    import polars as pl

    from hierisk.estimators.base import marginals_of

    names = [str(node) for node in model.hierarchy_.nodes]
    frame = pl.from_numpy(marginals_of(model, batch.values), names, orient="row")
    # A blank first header is read as the ids too.
    return frame.insert_column(0, batch.ids.alias("" if "id" in names else "id"))


def _second_target(path: Path) -> "Target":
    from hierisk.io.decisions import Target

    if output_path(path) is None:
        raise HieriskError("--probabilities needs a file of its own")
    if (target := Target.choose(path)).format == "jsonl":
        raise HieriskError("--probabilities writes a .csv, .tsv or .parquet file")
    return target
