"""hierisk evaluate"""

from hierisk.cli import document, figures
from hierisk.cli.constraints import ConstraintOptions
from hierisk.cli.destination import output_path
from hierisk.cli.evaluate import flags
from hierisk.cli.evaluate.flags import MeasureOptions, PredictionOptions, TruthOptions
from hierisk.cli.groups import with_groups
from hierisk.cli.inputs import (
    HierarchyOptions,
    PosteriorOptions,
    ReadingOptions,
    check_standard_input,
)
from hierisk.cli.loss import LossOptions
from hierisk.cli.solver import SolverOptions
from hierisk.errors import HieriskError


@with_groups
def evaluate(
    prediction_file: flags.PredictionFile,
    truth: TruthOptions,
    structure: HierarchyOptions,
    form: PredictionOptions,
    measuring: MeasureOptions,
    pricing: LossOptions,
    belief: PosteriorOptions,
    rules: ConstraintOptions,
    solver: SolverOptions,
    reading: ReadingOptions,
    output: document.Output = None,
    output_format: document.Format = "auto",
    page: flags.ReportFile = None,
) -> None:
    """Measure scores or decided labels against the truth."""
    from hierisk.cli.evaluate.predictions import Reader
    from hierisk.cli.evaluate.render import write_report
    from hierisk.cli.evaluate.run import run

    names = [prediction_file, *([] if form.against is None else [form.against])]
    files = [*names, truth.truth, structure.hierarchy_file, measuring.weights]
    files += [pricing.costs, belief.labelings, *rules.files]
    check_standard_input(files)
    path = output_path(output, files)
    if page is not None:
        figures.check_destination(page, "--report", path, files)
    if (hierarchy := structure.read()) is None:
        raise HieriskError("evaluate needs --hierarchy; for flat labels, give a list of them")
    reader = Reader(hierarchy, form, pricing, belief, rules, solver, reading)
    report = run(names, reader, truth, measuring)
    write_report(report, path, output_format)
    if page is not None:
        from hierisk.cli.evaluate.page import write_page

        write_page(report, reader, page)
