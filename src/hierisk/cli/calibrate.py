"""hierisk calibrate"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import hierisk as hr
from hierisk._core.display import listing_of
from hierisk.cli import document, figures, terminal
from hierisk.cli.evaluate import TruthOptions
from hierisk.cli.evaluate_tags import TruthColumn, read_truth
from hierisk.cli.fit import check_model_destination
from hierisk.cli.guarantee import GuaranteeOptions
from hierisk.cli.inputs import HierarchyOptions, PosteriorOptions, ReadingOptions
from hierisk.cli.options import (
    given,
    given_among,
    option,
    output_option,
    panel,
    refuse,
    with_groups,
)
from hierisk.cli.pins import PinOptions
from hierisk.cli.problem import ConstraintOptions, LossName, LossOptions, SolverOptions
from hierisk.cli.sequence_options import (
    PositionWeights,
    RuleOptions,
    SequenceLossOptions,
    SymbolCosts,
    SymbolNames,
    TokenScoreOptions,
    TransitionScores,
)
from hierisk.cli.stored import REMEMBERED, ScoreFiles, Setting, files_for, named_files, open_models
from hierisk.errors import HieriskError, counted

_FOR_SEQUENCES = (
    *("truth", "scale", "linear", "time_limit", "n_jobs"),
    *("loss", "miss", "false_alarm", "normalize", "beta"),
    *("guarantee", "confidence", "average", "labels", "as_given", "plot"),
)

DecoderOutput = Annotated[Path, output_option("The decoder file to write, for --decoder.")]
_Target = Annotated[
    list[str] | None,
    option(
        "FILE",
        "Scores of unlabelled rows, whose class mix the decoder and its guarantee are to be for. "
        "Give it once for each model.",
    ),
]


@dataclass(frozen=True)
class AnyLossOptions(LossOptions):
    loss: Annotated[
        Literal[(*get_args(get_args(LossName)[0]), "span")],  # type: ignore[valid-type]
        panel("Loss")("NAME", f"{get_args(LossName)[1].help} For tags also span."),
    ] = "hamming"

    @property
    def _entry(self) -> tuple[str, tuple[str, ...]]:
        return ("Span", ("miss", "false_alarm")) if self.loss == "span" else super()._entry


@dataclass(frozen=True)
class TaggerOptions(RuleOptions):
    """With any of these, the scores are those of sequences."""

    symbols: SymbolNames = None
    transition_scores: TransitionScores = None
    position_weights: PositionWeights = None
    symbol_costs: SymbolCosts = None
    truth_column: TruthColumn = None


@with_groups
def calibrate(
    score_files: ScoreFiles,
    truth: TruthOptions,
    output: DecoderOutput,
    hierarchy_options: HierarchyOptions,
    loss_options: AnyLossOptions,
    guarantee_options: GuaranteeOptions,
    posterior_options: PosteriorOptions,
    rules: ConstraintOptions,
    pins: PinOptions,
    solver: SolverOptions,
    reading: ReadingOptions,
    tagger: TaggerOptions,
    target: _Target = None,
) -> None:
    """Learn from held-out rows what the scores mean, and how best to decode them."""
    if truth.truth is None:
        raise HieriskError("calibrate needs --truth, the true labels of the rows that were scored")
    refuse(
        given(posterior_options, "repair"),
        "does not apply here: calibrated probabilities are coherent",
    )
    check_model_destination(output)
    if guarantee_options.build() is None:
        refuse(given(pins), "applies here only with --guarantee")
    figures.check_plot(guarantee_options.plot)
    setting = Setting(hierarchy_options, loss_options, rules, solver, posterior_options, reading)
    if given(tagger):
        groups = hierarchy_options, truth, *setting.groups, pins, guarantee_options
        refuse(given_among(groups, but=_FOR_SEQUENCES), "does not apply to sequences")
        if target:
            raise HieriskError("--target does not apply to sequences")
        if len(score_files) > 1:
            raise HieriskError("a decoder of sequences takes the scores of one model")
        settings = {"guarantee": guarantee_options.build(), **given(solver)}
        decoder, extent = _fit_tagger(
            score_files[0], truth.truth, tagger, rules.linear, loss_options, reading.scale, settings
        )
    elif loss_options.loss == "span" or "span" in str(guarantee_options.guarantee):
        raise HieriskError("spans need tags; name their scheme with --scheme, such as bio")
    else:
        decoder, extent = _fit_labels(
            score_files, truth, setting.with_file(None), guarantee_options, pins, target
        )
    hr.save_model(decoder, output)
    document.show(listing_of(decoder.report_ if decoder.guarantee is None else decoder.guarantee_))
    if guarantee_options.plot is not None:
        figures.write(hr.plot.GuaranteeDisplay(decoder.guarantee_), guarantee_options.plot)
    if target and decoder.guarantee is None:
        terminal.report(f"The decoder was {decoder.adaptation_}.")
    terminal.report(f"Fitted on {extent}; wrote {output}.")


def _fit_labels(
    score_files: list[str],
    truth: TruthOptions,
    setting: Setting,
    promise: GuaranteeOptions,
    pins: PinOptions,
    target: list[str] | None,
) -> tuple["hr.Decoder", str]:
    from hierisk.decoding import for_files
    from hierisk.pipeline import as_one_batch, rows_with_truth, run_batch

    posterior_options, reading = setting.posterior_options, setting.reading
    # Fitting is what gives any number a meaning.
    any_number = posterior_options.posterior == "marginals" and not given(reading, "scale")
    how = replace(reading, scale="raw") if any_number else reading  # type: ignore[arg-type]

    how = truth.sharing_classes(how)
    models = named_files(score_files)
    with open_models(models, setting.hierarchy_options.read, posterior_options, how) as source:
        h = source.hierarchy
        decoder = setting.decoder(h)
        costs = (
            getattr(decoder.loss, "costs", "uniform") if setting.loss_options.costs else "uniform"
        )
        decoder = decoder.replace(guarantee=promise.build(costs))
        true, y = truth.read(h, reading)
        per_row = pins.read(h, reading.unknown, promise.groups)
        name = " and ".join(models.values())
        fills = true.fills(source.omits_empty)
        batch = rows_with_truth(source.scores.batches(), true, name, fills, per_row)
    labels = y[batch.truth_rows]
    new = None
    if target:
        files = files_for(tuple(models), target, "--target")
        with open_models(files, h, posterior_options, how) as other:
            new = other.as_posterior(as_one_batch(other.scores.batches()).values)
    run_batch(
        lambda rows: decoder.fit(
            source.as_posterior(rows.values), labels, target=new, **rows.by_row
        ),
        batch,
    )
    remembered = {"missing": reading.missing} if source.lacks_columns else {}
    remembered |= given(posterior_options, *REMEMBERED) | given(reading, *REMEMBERED)
    extent = f"{counted(len(batch), 'row')} over {counted(len(h), 'label')}"
    return for_files(decoder, remembered), extent


def _fit_tagger(
    file: str,
    truth_file: str,
    tagger: TaggerOptions,
    linear: list[str] | None,
    loss_options: LossOptions,
    scale: Any,
    settings: dict[str, Any],
) -> tuple["hr.Decoder", str]:
    import numpy as np

    from hierisk.decoding import for_files

    loss = SequenceLossOptions(
        **given(loss_options), **given(tagger, "position_weights", "symbol_costs")
    )
    with TokenScoreOptions(tagger.symbols, scale, tagger.transition_scores).open(file) as read:
        (sequences, posterior), symbols = read, read[0].symbols
        truth = np.split(
            read_truth(truth_file, tagger.truth_column, sequences), sequences.starts[1:-1]
        )
        decoder = hr.Decoder(list(tagger.build(sequences, linear)), loss.build(symbols), **settings)
        decoder.fit(posterior, truth, symbols=symbols, logits=scale == "logit")
    extent = f"{counted(len(truth), 'sequence')} over {counted(len(symbols), 'symbol')}"
    return for_files(decoder, {"scale": scale}), extent
