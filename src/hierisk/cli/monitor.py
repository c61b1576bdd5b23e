"""hierisk monitor"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import hierisk as hr
from hierisk._core.display import listing_of
from hierisk.cli import document, figures
from hierisk.cli.cluster import ClusterOptions
from hierisk.cli.inputs import HierarchyOptions, PosteriorOptions, ReadingOptions
from hierisk.cli.options import Jobs, file_option, in_output, option, with_groups
from hierisk.cli.problem import ConstraintOptions, LossOptions, SolverOptions
from hierisk.cli.stored import ScoreFiles, Setting, tally_of

DRIFTED = 3
"""The exit status on drift. An error has 1, and a wrong option 2."""

_Decoder = Annotated[str, option("FILE", "What hierisk calibrate wrote.", "--decoder")]
_Rate = Annotated[
    float, option("RATE", "How often drift may be detected where there is none.", min=0, max=1)
]
_All = Annotated[
    bool, in_output(None, "List every label's share, and not just those that moved most.", "--all")
]
_Plot = Annotated[
    Path | None, file_option("Also draw the old and the new mix, as .png, .svg or .pdf.")
]


@with_groups
def monitor(
    score_files: ScoreFiles,
    decoder_file: _Decoder,
    posterior_options: PosteriorOptions,
    reading: ReadingOptions,
    cluster: ClusterOptions,
    false_alarm_rate: _Rate = 0.05,
    every_label: _All = False,
    output: document.Output = None,
    output_format: document.Format = "auto",
    plot: _Plot = None,
    n_jobs: Jobs = None,
) -> None:
    """Test new rows for drift, and estimate their class mix. The exit status is 3 on drift."""
    solver = cluster.share(SolverOptions(n_jobs=n_jobs))
    figures.check_plot(plot)
    setting = Setting(
        HierarchyOptions(), LossOptions(), ConstraintOptions(), solver, posterior_options, reading
    ).with_file(decoder_file)
    with setting.open(score_files) as source, cluster.open() as mapper:
        decoder = setting.decoder(source.hierarchy)
        tally = tally_of(decoder, "drift", source, mapper)
    found = decoder.drift(tally, false_alarm_rate=false_alarm_rate)
    if plot is not None:
        figures.write(hr.plot.DriftDisplay(found), plot)
    shown = replace(found, moved=found.shares) if every_label else found
    document.write(found, output, output_format, listing_of(shown))
    if found.detected:
        raise typer.Exit(DRIFTED)
