"""hierisk decode"""

from hierisk.cli import terminal
from hierisk.cli.cluster import ClusterOptions
from hierisk.cli.inputs import HierarchyOptions, PosteriorOptions, ReadingOptions
from hierisk.cli.options import ScoreFile, check_standard_input, given, with_groups
from hierisk.cli.output import SubmissionOptions
from hierisk.cli.problem import ConstraintOptions, LossOptions, SolverOptions, build_decoder


@with_groups
def decode(
    score_file: ScoreFile,
    structure: HierarchyOptions,
    pricing: LossOptions,
    belief: PosteriorOptions,
    rules: ConstraintOptions,
    solver: SolverOptions,
    reading: ReadingOptions,
    destination: SubmissionOptions,
    cluster: ClusterOptions,
) -> None:
    """Give each row of scores the valid labels with the least expected loss."""
    from hierisk.cli.stream import Stream
    from hierisk.io.folder import as_one_file

    destination.check(pricing, rules, solver)
    files = [score_file, structure.hierarchy_file, pricing.costs, belief.labelings, *rules.files]
    check_standard_input(files)
    write = destination.writer(inputs=files)

    are_marginals = belief.posterior == "marginals"
    has_threshold = are_marginals and not (destination.by_size or given(rules))

    with as_one_file(score_file) as scores, belief.open(scores, structure.read, reading) as source:
        h = source.hierarchy
        decoder = build_decoder(h, pricing, rules, cluster.share(solver), belief.repair)
        repair_first = belief.repair if decoder.loss.takes_raw_scores else None
        if are_marginals and destination.form == "cafa" and not decoder.loss.takes_raw_scores:
            # A submission lists the repaired scores, so one repair serves it and the loss.
            repair_first = decoder.repair
        stream = Stream(
            decoder,
            h,
            source.as_posterior,
            destination.form,
            repair_first,
            pricing.threshold if has_threshold else None,
        )
        summary = stream.run(source.scores.batches(), cluster, write)
    terminal.report(str(summary))
