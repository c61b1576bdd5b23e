"""hierisk decode"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hierisk.cli import options, terminal

if TYPE_CHECKING:
    import polars as pl


def decode(
    score_file: options.ScoreFile,
    hierarchy_file: options.HierarchyFile = None,
    hierarchy_format: options.HierarchyFormat = "auto",
    path_separator: options.PathSeparator = None,
    loss_name: options.LossName = "hamming",
    miss: options.Miss = 1.0,
    false_alarm: options.FalseAlarm = 1.0,
    costs: options.Costs = None,
    normalize: options.Normalize = False,
    layout: options.Layout = "auto",
    unknown: options.Unknown = "error",
    missing: options.Missing = "error",
    scale: options.Scale = "probability",
    id_column: options.IdColumn = None,
    output: options.OutputFile = None,
    output_format: options.OutputFormat = "auto",
    jobs: options.Jobs = None,
) -> None:
    """Give each row of scores the valid labels with the least expected loss."""
    import hierisk as hr
    from hierisk.cli.destination import choose_writer
    from hierisk.cli.loss import LossOptions
    from hierisk.cli.summary import Summary
    from hierisk.io.decisions import decision_frame
    from hierisk.io.scores import ScoreOptions, read_scores

    write = choose_writer(output, output_format, inputs=[score_file, hierarchy_file, costs])
    pricing = LossOptions(loss_name, miss, false_alarm, costs, normalize)
    reading = ScoreOptions(
        layout=layout, unknown=unknown, missing=missing, scale=scale, id_column=id_column
    )
    if score_file == hierarchy_file == "-":
        raise hr.HieriskError("standard input can hold the scores or the hierarchy, but not both")
    given = None
    if hierarchy_file is not None:
        given = hr.read_hierarchy(
            hierarchy_file, format=hierarchy_format, sep=path_separator, note=terminal.note
        )

    with read_scores(score_file, given, options=reading, note=terminal.note) as scores:
        hierarchy = hr.Hierarchy.from_edges([], nodes=scores.nodes) if given is None else given
        loss = pricing.build(hierarchy)
        summary = Summary(hierarchy, pricing.threshold)

        def decided() -> Iterator["pl.DataFrame"]:
            for batch in scores.batches():
                decision = hr.decode(batch.values, hierarchy, loss=loss, n_jobs=jobs)
                summary.add(batch.values, decision)
                yield decision_frame(batch.ids, decision)

        write(decided())
    terminal.report(str(summary))
