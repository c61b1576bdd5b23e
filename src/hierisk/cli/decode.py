"""hierisk decode"""

from dataclasses import replace

from hierisk.cli import terminal
from hierisk.cli.cluster import ClusterOptions
from hierisk.cli.guarantee import GroupFile, groups_in
from hierisk.cli.inputs import (
    HierarchyOptions,
    PosteriorOptions,
    ReadingOptions,
    without_collection,
)
from hierisk.cli.options import check_standard_input, given, with_groups
from hierisk.cli.output import SubmissionOptions
from hierisk.cli.pins import PinOptions
from hierisk.cli.problem import ConstraintOptions, LossOptions, SolverOptions
from hierisk.cli.stored import DecoderFile, ScoreFiles, Setting, files_of


@with_groups
def decode(
    score_files: ScoreFiles,
    structure: HierarchyOptions,
    pricing: LossOptions,
    belief: PosteriorOptions,
    rules: ConstraintOptions,
    pins: PinOptions,
    solver: SolverOptions,
    reading: ReadingOptions,
    destination: SubmissionOptions,
    cluster: ClusterOptions,
    decoder_file: DecoderFile = None,
    group_file: GroupFile = None,
) -> None:
    """Give each row of scores the valid labels with the least expected loss."""
    with without_collection():
        from hierisk.io.scores import as_one_batch

    destination.check(pricing if decoder_file is None else None, rules, solver, pins)
    files = [*files_of(score_files), decoder_file, structure.hierarchy_file, pricing.costs]
    files += [belief.labelings, *rules.files]
    files += [*pins.files, group_file]
    check_standard_input(files)
    write = destination.writer(inputs=files)
    setting = Setting(structure, pricing, rules, cluster.share(solver), belief, reading)
    setting = replace(setting.with_file(decoder_file), for_cafa=destination.form == "cafa")

    are_marginals = belief.posterior == "marginals" and decoder_file is None
    has_threshold = are_marginals and not (destination.by_size or given(rules) or given(pins))

    with setting.open(score_files) as source:
        # Only now, so that numba loads while a large file is being parsed.
        from hierisk.cli.stream import Stream
        from hierisk.decoding import requirements_of

        h = source.hierarchy
        decoder = setting.decoder(h)
        destination.check_decoder(decoder, h, pins)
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
            destination.detail,
            destination.max_terms,
        )
        read = source.scores.batches()
        batches = pins.attach(
            as_one_batch(read) if requirements_of(decoder).needs_all_rows else read,
            h,
            reading.unknown,
        )
        if groups := groups_in(group_file, decoder):
            batches = map(groups.attach, batches)
        summary = stream.run(batches, cluster, write)
    terminal.report(str(summary))
    if decoder.guarantee is not None:
        terminal.report(str(decoder.guarantee_))
