"""hierisk cafa"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from hierisk import errors, metrics
from hierisk.cli import terminal
from hierisk.cli.options import option, with_groups
from hierisk.errors import HieriskError, HieriskWarning


@with_groups
def cafa(
    obo_file: Annotated[str, Argument(help="The ontology, in OBO format.")],
    pred_dir: Annotated[
        str, Argument(help="A file of `target term score` lines, or a folder of them.")
    ],
    gt_file: Annotated[str, Argument(help="The truth, as `target term` lines or GAF.")],
    out_dir: Annotated[Path, Option("-out_dir", help="The folder for the tables.")] = Path(
        "results"
    ),
    ia: Annotated[
        str | None,
        option(
            "FILE", "Information accretion, as `term value` lines; adds weighted measures.", "-ia"
        ),
    ] = None,
    known: Annotated[
        str | None,
        option("FILE", "`target term` lines to leave out, along with their ancestors.", "-known"),
    ] = None,
    toi: Annotated[
        str | None,
        Option("-toi", metavar="FILE", help="The terms of interest, one a line; no others count."),
    ] = None,
    evidence: Annotated[
        str | None,
        Option("-evidence", metavar="CODES", help="GAF: keep only these evidence codes: EXP,IDA."),
    ] = None,
    no_orphans: Annotated[
        bool, Option("-no_orphans", help="Leave out terms without parents, such as roots.")
    ] = False,
    norm: Annotated[
        Literal["cafa", "pred", "gt"],
        Option(
            "-norm",
            help="Average over the targets with a prediction (pred) or with truth (gt). "
            "cafa is pred for precision and gt for the rest.",
        ),
    ] = "cafa",
    prop: Annotated[
        Literal["max", "fill"],
        Option("-prop", help="Lift every term to its children's best score, or only the unscored."),
    ] = "max",
    th_step: Annotated[float, Option("-th_step", help="The gap between thresholds.")] = 0.01,
    max_terms: Annotated[
        int | None,
        Option(
            "-max_terms",
            min=0,
            metavar="N",
            help="Read the first N + 1 terms of a target in each namespace, as cafaeval does.",
        ),
    ] = None,
    threads: Annotated[
        int, Option("-threads", min=0, metavar="N", help="The most threads; 0 for one a core.")
    ] = 4,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error", "critical"],
        Option("-log_level", help="warning hides the summary; error and critical, the notes too."),
    ] = "info",
) -> None:
    """Score predictions of ontology terms as CAFA does, with cafaeval's arguments and files."""
    with _as_cafaeval(quiet=log_level in ("error", "critical")):
        result = metrics.cafa(
            obo_file,
            pred_dir,
            gt_file,
            ia=ia,
            known=known,
            toi=toi,
            evidence=evidence or (),
            no_orphans=no_orphans,
            norm=norm,
            prop=prop,
            th_step=th_step,
            max_terms=max_terms,
            n_jobs=threads or None,
            encoding=getattr(obo_file, "encoding", None),
        )
    result.write(out_dir)
    if log_level in ("debug", "info"):
        for curve in result.curves:
            figures = ", ".join(f"{title} {value:.3f}" for title, value in curve.summary.items())
            terminal.report(f"{curve.filename}, {curve.namespace}: {figures}")
        terminal.report(f"wrote the tables to {out_dir}")


@contextmanager
def _as_cafaeval(*, quiet: bool) -> Iterator[None]:
    """Its flags have one dash, and its log level can hide the notes."""
    with warnings.catch_warnings():
        if quiet:
            warnings.simplefilter("ignore", HieriskWarning)
        try:
            yield
        except HieriskError as error:
            raise error.replacing(errors.Option, lambda each: f"-{each.name}") from None
