"""hierisk calibrate"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import hierisk as hr
from hierisk._core.display import listing_of
from hierisk.cli import figures, terminal
from hierisk.cli.evaluate import TruthOptions
from hierisk.cli.explain import write_listing
from hierisk.cli.fit import check_model_destination
from hierisk.cli.guarantee import GuaranteeOptions
from hierisk.cli.inputs import HierarchyOptions, PosteriorOptions, ReadingOptions, as_the_model_says
from hierisk.cli.options import (
    given,
    output_option,
    output_path,
    refuse,
    with_groups,
)
from hierisk.cli.pins import PinOptions
from hierisk.cli.problem import ConstraintOptions, LossOptions, SolverOptions, build_decoder
from hierisk.cli.stored import REMEMBERED, ScoreFiles, files_of, named_files, open_models
from hierisk.errors import HieriskError, counted

DecoderOutput = Annotated[Path, output_option("The decoder file to write, for --decoder.")]


@with_groups
def calibrate(
    score_files: ScoreFiles,
    truth: TruthOptions,
    output: DecoderOutput,
    hierarchy_options: HierarchyOptions,
    loss_options: LossOptions,
    guarantee_options: GuaranteeOptions,
    posterior_options: PosteriorOptions,
    rules: ConstraintOptions,
    pins: PinOptions,
    solver: SolverOptions,
    reading: ReadingOptions,
) -> None:
    """Learn from held-out rows what the scores mean, and how best to decode them."""
    from hierisk.decoding import for_files
    from hierisk.pipeline import rows_with_truth, run_batch

    if truth.truth is None:
        raise HieriskError("calibrate needs --truth, the true labels of the rows that were scored")
    refuse(
        given(posterior_options, "repair"),
        "does not apply here: calibrated probabilities are coherent",
    )
    check_model_destination(output_path(output))
    if guarantee_options.build() is None:
        refuse(given(pins), "applies here only with --guarantee")
    if guarantee_options.plot is not None:
        figures.check_destination(guarantee_options.plot, "--plot")
        picture_format = figures.picture_format(guarantee_options.plot, "--plot")
    posterior_options, reading = as_the_model_says(posterior_options, reading)
    # Fitting is what gives any number a meaning.
    any_number = posterior_options.posterior == "marginals" and not given(reading, "scale")
    how = replace(reading, scale="raw") if any_number else reading  # type: ignore[arg-type]

    how = truth.sharing_classes(how)
    with open_models(
        named_files(score_files), hierarchy_options.read, posterior_options, how
    ) as source:
        h = source.hierarchy
        decoder = build_decoder(h, loss_options, rules, solver)
        costs = getattr(decoder.loss, "costs", "uniform") if loss_options.costs else "uniform"
        decoder = decoder.replace(guarantee=guarantee_options.build(costs))
        true, y = truth.read(h, reading)
        per_row = pins.read(h, reading.unknown, guarantee_options.groups)
        name = " and ".join(files_of(score_files))
        fills = true.fills(source.omits_empty)
        batch = rows_with_truth(source.scores.batches(), true, name, fills, per_row)
    labels = y[batch.truth_rows]
    run_batch(
        lambda rows: decoder.fit(source.as_posterior(rows.values), labels, **rows.by_row), batch
    )
    remembered = {"missing": reading.missing} if source.lacks_columns else {}
    remembered |= given(posterior_options, *REMEMBERED) | given(reading, *REMEMBERED)
    decoder = for_files(decoder, remembered)
    hr.save_model(decoder, output)
    write_listing(
        listing_of(decoder.report_ if guarantee_options.guarantee is None else decoder.guarantee_),
        None,
    )
    if guarantee_options.plot is not None:
        figures.write(
            hr.plot.GuaranteeDisplay(decoder.guarantee_), guarantee_options.plot, picture_format
        )
    extent = f"{counted(len(batch), 'row')} over {counted(len(h), 'label')}"
    terminal.report(f"Fitted on {extent}; wrote {output}.")
