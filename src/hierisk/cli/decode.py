"""hierisk decode"""

from dataclasses import replace
from typing import Annotated

from hierisk.cli import terminal
from hierisk.cli.cluster import ClusterOptions
from hierisk.cli.guarantee import GroupFile
from hierisk.cli.inputs import HierarchyOptions, PosteriorOptions, ReadingOptions
from hierisk.cli.options import given, option, with_groups
from hierisk.cli.output import OutputOptions
from hierisk.cli.pins import PinOptions
from hierisk.cli.problem import ConstraintOptions, LossOptions, SolverOptions
from hierisk.cli.stored import DecoderFile, ScoreFiles, Setting, tally_of
from hierisk.errors import HieriskError

_Adapt = Annotated[
    bool, option(None, "First adapt the --decoder to the class mix of these rows.", "--adapt")
]


@with_groups
def decode(
    score_files: ScoreFiles,
    hierarchy_options: HierarchyOptions,
    loss_options: LossOptions,
    posterior_options: PosteriorOptions,
    rules: ConstraintOptions,
    pins: PinOptions,
    solver: SolverOptions,
    reading: ReadingOptions,
    destination: OutputOptions,
    cluster: ClusterOptions,
    decoder_file: DecoderFile = None,
    group_file: GroupFile = None,
    adapt: _Adapt = False,
) -> None:
    """Give each row of scores the valid labels with the least expected loss."""
    if adapt and decoder_file is None:
        raise HieriskError("--adapt needs a --decoder, from hierisk calibrate")
    destination.check(loss_options if decoder_file is None else None, rules, solver, pins)
    write = destination.writer()
    setting = Setting(
        hierarchy_options, loss_options, rules, cluster.share(solver), posterior_options, reading
    )
    setting = replace(setting.with_file(decoder_file), for_cafa=destination.form == "cafa")

    are_marginals = setting.posterior_options.posterior == "marginals" and decoder_file is None
    has_threshold = are_marginals and not (destination.by_size or given(rules) or given(pins))

    with setting.open(score_files) as source:
        # Only now, so that numba loads while a large file is being parsed.
        from hierisk.cli.stream import Stream

        h = source.hierarchy
        decoder = setting.decoder(h)
        destination.check_decoder(decoder, h, pins)
        repair_first = posterior_options.repair if decoder.loss.takes_raw_scores else None
        if are_marginals and destination.form == "cafa" and not decoder.loss.takes_raw_scores:
            # A submission lists the repaired scores, so one repair serves it and the loss.
            repair_first = decoder.repair
        threshold = loss_options.threshold if has_threshold else None
        stream = Stream(decoder, h, source.as_posterior, destination, repair_first, threshold)
        per_row = pins.read(h, reading.unknown, group_file)
        with cluster.open() as mapper:
            if adapt:
                adapted = decoder.adapt(tally_of(decoder, "adapt", source, mapper))
                stream = replace(stream, decoder=adapted)
            summary = stream.run(source.scores.batches(), per_row, mapper, write)
    terminal.report(str(summary))
    if decoder.guarantee is not None:
        terminal.report(str(decoder.guarantee_))
