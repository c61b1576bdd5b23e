"""hierisk cafa"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from hierisk.cli import terminal
from hierisk.io.source import no_notes

if TYPE_CHECKING:
    from hierisk.cafa.tables import Curve


def cafa(
    obo_file: Annotated[Path, Argument(help="The ontology, in OBO format.")],
    pred_dir: Annotated[
        Path, Argument(help="A file of `target term score` lines, or a folder of them.")
    ],
    gt_file: Annotated[Path, Argument(help="The truth, as `target term` lines.")],
    out_dir: Annotated[Path, Option("-out_dir", help="The folder for the tables.")] = Path(
        "results"
    ),
    ia: Annotated[
        Path | None,
        Option("-ia", help="Information accretion, as `term value` lines; adds weighted measures."),
    ] = None,
    known: Annotated[
        Path | None,
        Option("-known", help="`target term` lines to leave out, along with their ancestors."),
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
    from hierisk.cafa.evaluation import Settings, evaluate
    from hierisk.cafa.tables import write_tables

    settings = Settings(
        information=ia,
        known=known,
        no_orphans=no_orphans,
        norm=norm,
        fill=prop == "fill",
        step=th_step,
        max_terms=max_terms,
        threads=threads,
    )
    note = no_notes if log_level in ("error", "critical") else terminal.note
    curves = evaluate(obo_file, pred_dir, gt_file, settings, note)
    write_tables(curves, out_dir, weighted=ia is not None, step=th_step)
    if log_level in ("debug", "info"):
        terminal.report("\n".join([*map(_summary, curves), f"wrote the tables to {out_dir}"]))


def _summary(curve: Curve) -> str:
    titles = {"f": "Fmax", "s": "Smin", "f_w": "weighted Fmax", "s_w": "weighted Smin"}
    figures = [
        f"{title} {curve.columns[name][curve.best(name)]:.3f}"
        for name, title in titles.items()
        if name in curve.columns
    ]
    return f"{curve.filename}, {curve.namespace}: {', '.join(figures)}"
