"""hierisk calibrate"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import hierisk as hr
from hierisk._core.display import listing_of
from hierisk.cli import figures, terminal
from hierisk.cli.evaluate import TruthOptions
from hierisk.cli.explain import write_listing
from hierisk.cli.fit import check_model_destination
from hierisk.cli.guarantee import GuaranteeOptions, groups_in
from hierisk.cli.inputs import HierarchyOptions, PosteriorOptions, ReadingOptions
from hierisk.cli.options import (
    check_standard_input,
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
    structure: HierarchyOptions,
    pricing: LossOptions,
    promise: GuaranteeOptions,
    belief: PosteriorOptions,
    rules: ConstraintOptions,
    pins: PinOptions,
    solver: SolverOptions,
    reading: ReadingOptions,
) -> None:
    """Learn from held-out rows what the scores mean, and how best to decode them."""
    from hierisk.decoding import for_files
    from hierisk.io.by_id import rows_with_truth
    from hierisk.io.scores import ScoreBatch

    if truth.truth is None:
        raise HieriskError("calibrate needs --truth, the true labels of the rows that were scored")
    refuse(given(belief, "repair"), "does not apply here: calibrated probabilities are coherent")
    files = [*files_of(score_files), truth.truth, structure.hierarchy_file, pricing.costs]
    files += [belief.labelings, *rules.files, *pins.files, promise.groups]
    check_standard_input(files)
    check_model_destination(output_path(output, files))
    if promise.build() is None:
        refuse(given(pins), "applies here only with --guarantee")
    if promise.plot is not None:
        figures.check_destination(promise.plot, "--plot", output, files)
        picture_format = figures.picture_format(promise.plot, "--plot")
    # Fitting is what gives any number a meaning.
    any_number = belief.posterior == "marginals" and not given(reading, "scale")
    how = replace(reading, scale="raw") if any_number else reading  # type: ignore[arg-type]

    with open_models(named_files(score_files), structure.read, belief, how) as source:
        h = source.hierarchy
        decoder = build_decoder(h, pricing, rules, solver)
        costs = getattr(decoder.loss, "costs", "uniform") if pricing.costs else "uniform"
        decoder = decoder.replace(guarantee=promise.build(costs))
        true, fills = truth.read(h, reading.unknown), truth.unpredicted == "empty"
        ids, values, labels = rows_with_truth(source.scores.batches(), true.ids, true.labels, fills)
    [batch] = pins.attach([ScoreBatch(ids, values)], h, reading.unknown)
    by_row: dict[str, Any] = dict(getattr(batch, "pins", {}))
    if groups := groups_in(promise.groups, decoder):
        by_row["groups"] = groups(ids)
    with terminal.naming_ids(ids):
        decoder.fit(source.as_posterior(values), labels, **by_row)
    decoder = for_files(decoder, given(belief, *REMEMBERED) | given(reading, *REMEMBERED))
    hr.save_model(decoder, output)
    write_listing(
        listing_of(decoder.report_ if promise.guarantee is None else decoder.guarantee_), None
    )
    if promise.plot is not None:
        figures.write(hr.plot.GuaranteeDisplay(decoder.guarantee_), promise.plot, picture_format)
    extent = f"{counted(len(ids), 'row')} over {counted(len(h), 'label')}"
    terminal.report(f"Fitted on {extent}; wrote {output}.")
