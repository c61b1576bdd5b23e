"""hierisk evaluate"""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument

import hierisk as hr
from hierisk.cli import document, figures, options, terminal
from hierisk.cli.evaluate_tags import TagOptions
from hierisk.cli.guarantee import GroupFile
from hierisk.cli.inputs import HierarchyOptions, Input, PosteriorOptions, ReadingOptions
from hierisk.cli.options import given, given_among, panel, prefixed, refuse, with_groups
from hierisk.cli.problem import ConstraintOptions, LossOptions, SolverOptions
from hierisk.cli.stored import DecoderFile, Setting, load_decoder, open_models
from hierisk.errors import HieriskError
from hierisk.io.columns import TableOptions
from hierisk.io.output import all_or_none
from hierisk.io.source import open_source

if TYPE_CHECKING:
    from hierisk.cli.stream import Summary
    from hierisk.evaluation.stream import Predictions
    from hierisk.metrics.tally import Plan
    from hierisk.pipeline import Truth

PredictionFiles = Annotated[
    list[str],
    Argument(
        metavar="PREDICTIONS...",
        help="Scores, or labels such as decode and predict write, or tags; - for standard input. "
        "With --decoder, the scores of each of its models.",
    ),
]
ReportFile = Annotated[
    Path | None,
    options.file_option("Also write one HTML page: measures, plots, and the worst nodes and rows."),
]

_input, _measure = panel("Truth and predictions"), panel("Measures")


@dataclass(frozen=True)
class TruthOptions:
    truth: Annotated[
        str | None,
        _input("FILE", "True labels: a table, a data set, GAF or the like; or CoNLL tags."),
    ] = None
    evidence: Annotated[
        str | None, _input("CODES", "The annotations' evidence codes to keep, with commas.")
    ] = None
    unpredicted: Annotated[
        Literal["auto", "skip", "empty"],
        _input(
            None,
            "A true id with no prediction. auto: empty, unless the table is wide or a softmax.",
        ),
    ] = "auto"
    coarse: Annotated[
        bool | None,
        _input(
            None,
            "Whether nothing is known below a row's most specific true labels. "
            "Default: only below one that stands above the model's classes.",
            "--coarse/--no-coarse",
        ),
    ] = None
    truth_id_column: options.IdColumn = None
    truth_label_column: options.LabelColumn = None
    truth_mark_column: options.MarkColumn = None
    truth_label_separator: options.LabelSeparator = None
    truth_delimiter: Annotated[str | None, options.delimiter(options.label_panel)] = None
    truth_header: Annotated[bool | None, options.header(options.label_panel, "truth-header")] = None

    def sharing_classes(self, reading: ReadingOptions) -> ReadingOptions:
        """--classes names the columns of a truth array too, so the scores need not be one."""
        if (classes := reading.class_names) is None or not str(self.truth).endswith(
            (".npy", ".npz")
        ):
            return reading
        return replace(reading, classes=classes._replace(are_shared=True))  # type: ignore[arg-type]

    def read(self, h: "hr.Hierarchy", reading: ReadingOptions) -> tuple["Truth", "hr.PartialTruth"]:
        from hierisk.io.truth import read_label_sets
        from hierisk.pipeline import Truth

        assert self.truth is not None
        true = read_label_sets(
            self.truth,
            h,
            unknown=reading.unknown,
            evidence=self.evidence or (),
            columns=TableOptions(**prefixed(self, "truth_"), prefix="truth_"),
            classes=reading.class_names,
            gaps=True,
        )
        return Truth(true.ids, self.unpredicted), hr.PartialTruth(true.marks, coarse=self.coarse)


@dataclass(frozen=True)
class PredictionOptions:
    against: Annotated[
        str | None, _input("FILE", "Other predictions, for a paired comparison.")
    ] = None
    holds: Annotated[
        Literal["auto", "scores", "labels"], _input(None, "What the predictions are, if in doubt.")
    ] = "auto"
    threshold: Annotated[
        float | None, _input("T", "Predict the scores above T instead of decoding.")
    ] = None
    size: Annotated[
        int | None, _input("N", "Which prediction of decode --by-size to take.", min=0)
    ] = None


@dataclass(frozen=True)
class MeasureOptions:
    at: Annotated[
        list[int] | None,
        _measure("K", "A k for precision at k; repeatable. Default: 1, 3 and 5.", min=1),
    ] = None
    weights: Annotated[
        str | None,
        _measure("FILE", "Label and weight, such as information accretion, for Fmax and Smin."),
    ] = None
    step: Annotated[
        float, _measure(None, "Between the thresholds of Fmax and Smin.", min=0.001, max=0.5)
    ] = 0.01
    zero_division: Annotated[
        int, _measure(None, "The value of 0/0 in precision, recall and F.", min=0, max=1)
    ] = 0
    all_losses: Annotated[bool, _measure(None, "Add those that are slow here.", "--all-losses")] = (
        False
    )
    resamples: Annotated[
        int, _measure("N", "Bootstrap resamples; 0 for no intervals.", min=0, max=20_000)
    ] = 1000
    confidence: Annotated[float, _measure(None, "The level of the intervals.")] = 0.95
    bootstrap_seed: Annotated[int, _measure("N", "The seed of the resamples.", min=0)] = 0

    def planner(self, h: "hr.Hierarchy", loss: "hr.losses.Loss") -> Callable[[Any], "Plan"]:
        from hierisk.io.costs import read_costs
        from hierisk.metrics.tally import Plan

        settings: dict[str, Any] = vars(self) | {"at": self.at or None}
        settings["seed"] = settings.pop("bootstrap_seed")
        if self.weights is not None:
            settings["weights"] = read_costs(self.weights, h, unknown="drop", default=0)
        return partial(Plan.of, loss=loss, **settings)


@with_groups
def evaluate(
    prediction_files: PredictionFiles,
    truth: TruthOptions,
    hierarchy_options: HierarchyOptions,
    form: PredictionOptions,
    measuring: MeasureOptions,
    loss_options: LossOptions,
    posterior_options: PosteriorOptions,
    rules: ConstraintOptions,
    solver: SolverOptions,
    reading: ReadingOptions,
    tags: TagOptions,
    output: document.Output = None,
    output_format: document.Format = "auto",
    report: ReportFile = None,
    decoder_file: DecoderFile = None,
    group_file: GroupFile = None,
) -> None:
    """Measure scores, decided labels or tags against the truth."""
    from hierisk.cli.stream import Summary
    from hierisk.decoding import requirements_of
    from hierisk.decoding.access import is_for_sequences
    from hierisk.evaluation.result import evaluate_batches
    from hierisk.evaluation.stream import Evaluator
    from hierisk.io.truth import read_groups

    others = [] if form.against is None else [form.against]
    if report is not None:
        figures.check_destination(report, "--report")
    stored = None if decoder_file is None else load_decoder(decoder_file, {}, for_sequences=None)
    setting = Setting(hierarchy_options, loss_options, rules, solver, posterior_options, reading)
    unused = {name: file for name, file in (("report", report), ("groups", group_file)) if file}
    unused |= given_among((truth, form, measuring, *setting.groups), but=("truth", "zero_division"))
    if stored is not None and is_for_sequences(stored):
        scale = unused.pop("scale", None)
        refuse(unused | given(hierarchy_options), "does not apply to a decoder of sequences")
        if truth.truth is None or len(prediction_files) > 1:
            raise HieriskError("a decoder of sequences needs one file of scores, and --truth")
        text, measured = tags.of_decoder(
            stored, prediction_files[0], truth.truth, scale, measuring.zero_division
        )
        return document.write(measured, output, output_format, text)
    setting = setting.with_file(decoder_file, stored)
    models = setting.files(prediction_files)
    if (h := setting.hierarchy()) is None:
        spans = tags.report(prediction_files[0], truth.truth, measuring.zero_division)
        refuse(unused, "needs --hierarchy, and does not apply to tags")
        return document.write(spans, output, output_format)
    refuse(given(tags), "applies only to tags, which take no --hierarchy")
    if truth.truth is None:
        raise HieriskError("evaluate needs --truth, a file of the true labels")
    setting = replace(setting, reading=truth.sharing_classes(setting.reading))
    (true, y), decoder = truth.read(h, setting.reading), setting.decoder(h)
    plan_for = measuring.planner(h, decoder.loss)
    loss_name = loss_options.loss if setting.stored is None else type(decoder.loss).__name__
    sides: list[dict[Hashable, str]] = [models]
    sides += [{None: name} for name in others]
    summaries = [Summary(h) for _ in sides]
    with ExitStack() as stack:
        files = [_open(*each, form, setting, stack) for each in zip(sides, summaries, strict=True)]
        if requirements_of(decoder).is_fitted and others and files[1].as_posterior:
            raise HieriskError(
                f"--decoder knows nothing of the scores in {others[0]}; decode them first, and "
                "give --against their labels"
            )
        decoding = given(rules) | given(solver, "method", "time_limit", "gap")
        decoding |= {"decoder": decoder_file} if decoder_file else {}
        decoding |= {"groups": group_file} if group_file else {}
        scoring = (
            given(posterior_options)
            | decoding
            | given(reading, "layout", "missing", "scale", "score_column")
        )
        if form.holds == "auto" and not (scoring or given(form, "threshold")):
            files = [file.unless_marks(h) if file.as_posterior else file for file in files]
        _refuse_unused(files, form, scoring, decoding, measuring)
        if group_file is not None:
            files[0] = replace(files[0], groups=read_groups(group_file))
        how = decoder, loss_name, form.threshold, posterior_options.repair
        evaluator = Evaluator.of(y, true, files, plan_for, *how)
        result = evaluate_batches(evaluator, files, terminal.worded)
    for file, summary in zip(files, summaries, strict=True):
        if evaluator.plan.truth.is_partial.any():  # the loss is then of other rows and labels
            del summary.totals["risk"]
        if summary.rows:
            terminal.report(f"{file.name}: {summary}")
    with all_or_none():
        if report is not None:
            result.to_html(report)
        document.write(result, output, output_format)


def _open(
    files: dict[Hashable, str],
    summary: "Summary",
    form: PredictionOptions,
    setting: Setting,
    work: ExitStack,
) -> "Predictions":
    from hierisk.evaluation.stream import Predictions, with_ancestors
    from hierisk.io.truth import holds_labels, read_label_sets
    from hierisk.pipeline import Batch

    def count(decision: hr.Decision) -> None:
        summary.add_scores(decision.labels)
        summary.add_decision(decision)

    def of_scores(name: str, opening: AbstractContextManager[Input]) -> Predictions:
        found = work.enter_context(opening)
        batches, as_posterior = found.scores.batches, found.as_posterior
        return Predictions(name, batches, as_posterior, count, omits_empty=found.omits_empty)

    h, posterior_options, reading = summary.hierarchy, setting.posterior_options, setting.reading
    if len(files) > 1:
        names = " and ".join(files.values())
        return of_scores(names, open_models(files, h, posterior_options, reading))
    source = work.enter_context(open_source(*files.values(), arrays=True))
    in_doubt = form.holds == reading.layout == "auto" and posterior_options.labelings is None
    if not (form.holds == "labels" or (in_doubt and holds_labels(source, h, reading.table))):
        return of_scores(source.name, posterior_options.open(source, h, reading))
    sets = read_label_sets(
        source,
        h,
        unknown=reading.unknown,
        size=form.size,
        columns=reading.table,
        classes=reading.class_names,
    )
    held = sets.labels if sets.scores is None else sets.scores
    if sets.scores is None and not sets.is_wide:
        held = with_ancestors(held, h, source.name)
    batch = Batch(sets.ids.values, held, is_numbered=sets.ids.is_numbered)
    as_posterior = None if sets.scores is None else lambda values: values
    return Predictions(
        source.name, lambda: [batch], as_posterior, count, omits_empty=not sets.is_wide
    )


def _refuse_unused(
    files: list["Predictions"],
    form: PredictionOptions,
    scoring: dict[str, Any],
    decoding: dict[str, Any],
    measuring: MeasureOptions,
) -> None:
    has_scores = [file.as_posterior is not None for file in files]
    if all(has_scores):
        refuse(given(form, "size"), "applies only to the output of --by-size")
    if not any(has_scores):
        reason = f"applies only to scores, and {files[0].name} holds labels; see --holds"
        refuse(given(form, "threshold") | scoring, reason)
        refuse(given(measuring, "at", "weights", "step"), "applies only to scores")
    if form.threshold is not None:
        refuse(decoding, "applies to decoding, which --threshold replaces")
