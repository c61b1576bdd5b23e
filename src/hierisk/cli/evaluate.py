"""hierisk evaluate"""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import hierisk as hr
from hierisk.cli import document, figures, terminal
from hierisk.cli.evaluate_tags import TagOptions
from hierisk.cli.guarantee import GroupFile, groups_in
from hierisk.cli.inputs import HierarchyOptions, PosteriorOptions, ReadingOptions
from hierisk.cli.options import check_standard_input, given, output_path, refuse, with_groups
from hierisk.cli.problem import ConstraintOptions, LossOptions, SolverOptions
from hierisk.cli.stored import DecoderFile, Setting, files_of, open_models
from hierisk.errors import HieriskError
from hierisk.io.columns import TableOptions
from hierisk.io.output import all_or_none
from hierisk.io.source import open_source

if TYPE_CHECKING:
    from hierisk.cli.stream import Summary
    from hierisk.evaluation.stream import Predictions
    from hierisk.io.truth import LabelSets
    from hierisk.metrics.tally import Plan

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


def _column(help: str, *flags: str, metavar: str | None = "NAME") -> Any:
    return Option(*flags, help=help, metavar=metavar, rich_help_panel="Columns of the truth file")


def _measure(help: str, **settings: Any) -> Any:
    return Option(help=help, rich_help_panel="Measures", **settings)


@dataclass(frozen=True)
class TruthOptions:
    truth: Annotated[
        str | None,
        _input("True labels: a table, a data set, GAF or the like; or CoNLL tags.", metavar="FILE"),
    ] = None
    evidence: Annotated[
        str | None, _input("The annotations' evidence codes to keep, with commas.", metavar="CODES")
    ] = None
    unpredicted: Annotated[
        Literal["skip", "empty"], _input("What to do with a true id that has no prediction.")
    ] = "skip"
    truth_id_column: Annotated[
        str | None, _column("That of the ids: a name, a number, or none.")
    ] = None
    truth_label_column: Annotated[str | None, _column("That of the labels, or several: A,B.")] = (
        None
    )
    truth_mark_column: Annotated[
        str | None, _column("That of the 0 or 1 which says if a label is true, or none.")
    ] = None
    truth_label_separator: Annotated[
        str | None, _column("What parts the labels in one cell.", metavar="TEXT")
    ] = None
    truth_delimiter: Annotated[str | None, _column("What parts the cells.", metavar="CHAR")] = None
    truth_header: Annotated[
        bool | None,
        _column(
            "Whether the first row names the columns.",
            "--truth-header/--no-truth-header",
            metavar=None,
        ),
    ] = None

    @property
    def _columns(self) -> TableOptions:
        told = {
            k.removeprefix("truth_"): v for k, v in vars(self).items() if k.startswith("truth_")
        }
        return TableOptions(**told, prefix="truth_")

    def read(self, h: "hr.Hierarchy", unknown: Any) -> "LabelSets":
        from hierisk.io.truth import LabelSets, read_label_sets
        from hierisk.spaces.namespaces import annotated_rows

        codes = (self.evidence or "").replace(",", " ").split()
        true = read_label_sets(
            str(self.truth),
            h,
            unknown=unknown,
            evidence=codes,
            columns=self._columns,
            note=terminal.note,
        )
        rows = annotated_rows(true.labels, h)
        return true if rows is None else LabelSets(true.ids.gather(rows), true.labels[rows])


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

    def plan(self, truth: Any, h: "hr.Hierarchy", loss: "hr.losses.Loss") -> "Plan":
        from hierisk.io.costs import read_costs
        from hierisk.metrics.tally import Plan

        settings: dict[str, Any] = vars(self) | {"at": self.at or None}
        settings["seed"] = settings.pop("bootstrap_seed")
        if self.weights is not None:
            read = read_costs(self.weights, h, terminal.note, unknown="drop", default=0)
            settings["weights"] = read
        return Plan.of(truth, h, loss, **settings)


@with_groups
def evaluate(
    prediction_files: PredictionFiles,
    truth: TruthOptions,
    structure: HierarchyOptions,
    form: PredictionOptions,
    measuring: MeasureOptions,
    pricing: LossOptions,
    belief: PosteriorOptions,
    rules: ConstraintOptions,
    solver: SolverOptions,
    reading: ReadingOptions,
    tags: TagOptions,
    output: document.Output = None,
    output_format: document.Format = "auto",
    page: ReportFile = None,
    decoder_file: DecoderFile = None,
    group_file: GroupFile = None,
) -> None:
    """Measure scores, decided labels or tags against the truth."""
    from hierisk.cli.stream import Summary
    from hierisk.decoding import requirements_of
    from hierisk.evaluation.namespaces import aspects_for
    from hierisk.evaluation.result import evaluate_batches
    from hierisk.evaluation.stream import Evaluator
    from hierisk.spaces.namespaces import warn_of_implied_truth

    others = [] if form.against is None else [form.against]
    inputs = [
        *files_of(prediction_files),
        *others,
        decoder_file,
        group_file,
        truth.truth,
        structure.hierarchy_file,
        measuring.weights,
    ]
    inputs += [pricing.costs, belief.labelings, *rules.files]
    check_standard_input(inputs)
    path = output_path(output, inputs)
    if page is not None:
        figures.check_destination(page, "--report", path, inputs)
    setting = Setting(structure, pricing, rules, solver, belief, reading).with_file(decoder_file)
    models = setting.files(prediction_files)
    if (h := setting.hierarchy()) is None:
        report = tags.report(prediction_files[0], truth.truth, measuring.zero_division)
        unused = {name: file for name, file in (("report", page), ("groups", group_file)) if file}
        for group in (truth, form, measuring, pricing, belief, rules, solver, reading):
            unused |= {k: v for k, v in given(group).items() if k not in ("truth", "zero_division")}
        refuse(unused, "needs --hierarchy, and does not apply to tags")
        return _write(report, path, output_format)
    refuse(given(tags), "applies only to tags, which take no --hierarchy")
    if truth.truth is None:
        raise HieriskError("evaluate needs --truth, a file of the true labels")
    true, decoder = truth.read(h, setting.reading.unknown), setting.decoder(h)
    plan, fills = measuring.plan(true.labels, h, decoder.loss), truth.unpredicted == "empty"
    loss_name = pricing.loss if setting.stored is None else type(decoder.loss).__name__
    evaluator = Evaluator(
        plan,
        true.ids,
        decoder,
        loss_name,
        form.threshold,
        belief.repair,
        fills,
        aspects_for(plan, true.labels),
    )
    warn_of_implied_truth(true.labels, h)
    sides: list[dict[Hashable, str]] = [models]
    sides += [{None: name} for name in others]
    summaries = [Summary(h) for _ in sides]
    with ExitStack() as stack:
        files = [
            stack.enter_context(_open(side, summary, form, setting))
            for side, summary in zip(sides, summaries, strict=True)
        ]
        if requirements_of(decoder).is_fitted and others and files[1].as_posterior:
            raise HieriskError(
                f"--decoder knows nothing of the scores in {others[0]}; decode them first, and "
                "give --against their labels"
            )
        decoding = given(rules) | given(solver, "method", "time_limit", "gap")
        decoding |= {"decoder": decoder_file} if decoder_file else {}
        scoring = (
            given(belief) | decoding | given(reading, "layout", "missing", "scale", "score_column")
        )
        _refuse_unused(files, form, scoring, decoding, measuring)
        files[0] = replace(files[0], groups=groups_in(group_file, decoder))
        result = evaluate_batches(evaluator, files, terminal.worded)
    for file, summary in zip(files, summaries, strict=True):
        if summary.rows:
            terminal.report(f"{file.name}: {summary}")
    with all_or_none():
        if page is not None:
            result.to_html(page)
        _write(result, path, output_format)


def _write(result: "hr.Evaluation | hr.metrics.SpanReport", path: Path | None, format: str) -> None:
    if document.wants_json(path, format):
        document.write_json(result.to_dict(), path)
    else:
        document.write_text(str(result), path)


@contextmanager
def _open(
    files: dict[Hashable, str],
    summary: "Summary",
    form: PredictionOptions,
    setting: Setting,
) -> Iterator["Predictions"]:
    from hierisk.evaluation.stream import Predictions
    from hierisk.io.scores import ScoreBatch
    from hierisk.io.truth import holds_labels, read_label_sets

    def count(decision: hr.Decision) -> None:
        summary.add_scores(decision.labels)
        summary.add_decision(decision)

    h, belief, reading = summary.hierarchy, setting.belief, setting.reading
    if len(files) > 1:
        with open_models(files, h, belief, reading) as scored:
            names = " and ".join(files.values())
            yield Predictions(names, scored.scores.batches, scored.as_posterior, count)
        return
    [name] = files.values()
    in_doubt = form.holds == "auto" and reading.layout == "auto" and belief.labelings is None
    with open_source(name, arrays=form.holds != "labels", note=terminal.note) as source:
        in_doubt &= not source.holds_arrays and reading.score_column is None
        columns = TableOptions(**given(reading, "id_column", "label_column", "delimiter", "header"))
        if form.holds == "labels" or (in_doubt and holds_labels(source, h, columns)):
            sets = read_label_sets(
                source,
                h,
                unknown=reading.unknown,
                size=form.size,
                columns=columns,
                note=terminal.note,
            )
            batch = ScoreBatch(sets.ids, sets.labels if sets.scores is None else sets.scores)
            as_posterior = None if sets.scores is None else lambda values: values
            yield Predictions(source.name, lambda: [batch], as_posterior, count)
        else:
            with belief.open(source, h, reading) as scored:
                yield Predictions(source.name, scored.scores.batches, scored.as_posterior, count)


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
