"""hierisk decode"""

from hierisk.cli import options, terminal
from hierisk.cli.cluster import ClusterOptions
from hierisk.cli.constraints import ConstraintOptions
from hierisk.cli.destination import SubmissionOptions
from hierisk.cli.groups import given, refuse, with_groups
from hierisk.cli.inputs import (
    HierarchyOptions,
    PosteriorOptions,
    ReadingOptions,
    check_standard_input,
)
from hierisk.cli.loss import LossOptions
from hierisk.cli.solver import SolverOptions
from hierisk.cli.summary import Summary
from hierisk.errors import HieriskError


@with_groups
def decode(
    score_file: options.ScoreFile,
    structure: HierarchyOptions,
    pricing: LossOptions,
    belief: PosteriorOptions,
    rules: ConstraintOptions,
    solver: SolverOptions,
    reading: ReadingOptions,
    destination: SubmissionOptions,
    cluster: ClusterOptions,
    ranked: options.Ranked = False,
    by_size: options.BySize = False,
) -> None:
    """Give each row of scores the valid labels with the least expected loss."""
    from hierisk.cli.decoder import Decoder
    from hierisk.cli.folder import as_one_file
    from hierisk.cli.submission import SubmissionDecoder

    submitting = destination.output_format == "cafa"
    if submitting and (ranked or by_size):
        raise HieriskError("--format cafa holds one decision a row; drop --ranked and --by-size")
    if ranked:
        check_ranked(pricing, rules, solver, by_size)
    files = [score_file, structure.hierarchy_file, pricing.costs, belief.labelings, *rules.files]
    check_standard_input(files)
    write = destination.writer(inputs=files)
    has_threshold = belief.posterior == "marginals" and not (by_size or given(rules))

    with (
        as_one_file(score_file) as scores,
        belief.open(scores, structure.read, reading) as source,
    ):
        decoder = (SubmissionDecoder if submitting else Decoder)(
            source,
            pricing.build(source.hierarchy),
            tuple(rules.build(source.hierarchy)),
            settings=cluster.settings(solver) | given(belief, "repair"),
            repair_first=None if pricing.repairs_scores else belief.repair,
            summary=Summary(source.hierarchy, pricing.threshold if has_threshold else None),
        )
        with cluster.open() as mapper:
            write(decoder.results(mapper, ranked=ranked, by_size=by_size))
    terminal.report(str(decoder.summary))


def check_ranked(
    pricing: LossOptions, rules: ConstraintOptions, solver: SolverOptions, by_size: bool
) -> None:
    if pricing.loss != "ranking":
        raise HieriskError("--ranked needs --loss ranking")
    if by_size:
        raise HieriskError("--ranked and --by-size are two forms of output; choose one")
    refuse(
        given(rules) | given(solver, "method", "time_limit"),
        "does not apply to --ranked, which orders all labels",
    )
