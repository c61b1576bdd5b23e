"""hierisk evaluate"""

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
    output: flags.Output = None,
    output_format: flags.Format = "auto",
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
    if (hierarchy := structure.read()) is None:
        raise HieriskError("evaluate needs --hierarchy; for flat labels, give a list of them")
    reader = Reader(hierarchy, form, pricing, belief, rules, solver, reading)
    write_report(run(names, reader, truth, measuring), path, output_format)
