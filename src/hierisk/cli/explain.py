"""hierisk explain"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import hierisk as hr
from hierisk._core.display import listing_of
from hierisk.cli import document, figures, options
from hierisk.cli.guarantee import GroupFile
from hierisk.cli.inputs import HierarchyOptions, PosteriorOptions, ReadingOptions
from hierisk.cli.options import file_option, given, panel, with_groups
from hierisk.cli.pins import PinOptions
from hierisk.cli.problem import ConstraintOptions, LossOptions, SolverOptions
from hierisk.cli.stored import DecoderFile, ScoreFiles, Setting
from hierisk.errors import HieriskError, counted, listing, suggestion

if TYPE_CHECKING:
    import polars as pl

    from hierisk.decoding import Explanation, SequenceExplanation
    from hierisk.pipeline import Batch

_subject = panel("What to explain")

_Plot = Annotated[Path | None, file_option("Also draw the decision, as .png, .svg or .pdf.")]


@dataclass(frozen=True)
class SubjectOptions:
    id: Annotated[str | None, _subject("ID", "The row with this id.", "--id")] = None
    row: Annotated[int | None, _subject("N", "The Nth row, counted from 1.", min=1)] = None
    node: Annotated[list[str] | None, _subject("LABEL", "Show this label too. Repeatable.")] = None
    all: Annotated[bool, _subject(None, "Show every label.", "--all")] = False

    def __post_init__(self) -> None:
        for first, second in (("id", "row"), ("node", "all")):
            if len(given(self, first, second)) == 2:
                raise HieriskError(f"give --{first} or --{second}, not both")

    def nodes(self, h: "hr.Hierarchy") -> list[Hashable]:
        if self.all:
            return list(h.nodes)
        complaint = "--node names the unknown label"
        return [h.nodes[h.resolver.locate(label, complaint)] for label in self.node or ()]

    def find(self, batches: Iterable["Batch"]) -> tuple["Batch", int]:
        """The batch that holds the row, and its place there. The whole file is checked."""
        import polars as pl

        ids, found = pl.Series(dtype=pl.String), None
        for batch in batches:
            names = batch.ids.cast(pl.String)
            at = (self.row or 1) - 1 - len(ids) if self.id is None else names.index_of(self.id)
            if at is not None and 0 <= at < len(names):
                found = batch, at
            ids.append(names)
        if not given(self, "id", "row") and len(ids) > 1:
            raise HieriskError(
                f"the scores have {len(ids):,} rows; pick one with --id or --row. "
                f"The ids are {listing(ids)}"
            )
        if found is not None:
            return found
        if self.id is not None:
            raise unknown_id("--id", self.id, ids)
        raise HieriskError(f"--row is {self.row}, but the scores have {counted(len(ids), 'row')}")


@with_groups
def explain(
    score_files: ScoreFiles,
    subject: SubjectOptions,
    hierarchy_options: HierarchyOptions,
    loss_options: LossOptions,
    posterior_options: PosteriorOptions,
    rules: ConstraintOptions,
    pins: PinOptions,
    reading: ReadingOptions,
    time_limit: options.TimeLimit = None,
    output: document.Output = None,
    output_format: document.Format = "auto",
    plot: _Plot = None,
    decoder_file: DecoderFile = None,
    group_file: GroupFile = None,
) -> None:
    """Show why one row got its labels, and what reversing each decision would cost."""
    from hierisk.decoding import requirements_of
    from hierisk.pipeline import as_one_batch, run_batch, with_row_options

    solver = SolverOptions(time_limit=time_limit)
    figures.check_plot(plot)

    setting = Setting(
        hierarchy_options, loss_options, rules, solver, posterior_options, reading
    ).with_file(decoder_file)
    with setting.open(score_files) as source:
        h = source.hierarchy
        decoder, nodes = setting.decoder(h), subject.nodes(h)
        per_row = pins.read(h, reading.unknown, group_file)
        batches = with_row_options(source.scores.batches(), per_row)
        batch, row = subject.find(
            [as_one_batch(batches)] if requirements_of(decoder).needs_all_rows else batches
        )

    def explained(rows: "Batch") -> "Explanation":
        values = rows.values
        if posterior_options.repair and decoder.loss.takes_raw_scores:
            values = hr.make_coherent(values, h, posterior_options.repair)
        return decoder.explain(source.as_posterior(values), row=row, nodes=nodes, **rows.by_row)

    found = run_batch(explained, batch)
    if plot is not None:
        figures.write(hr.plot.DecisionDisplay(found), plot)
    records = [
        each._asdict() | {"parents": list(h.parents(each.node)), "name": h.names.get(each.node)}
        for each in found
    ]
    whole = heading(batch.ids[row], found) | {"nodes": records}
    document.write(whole, output, output_format, listing_of(found))


def unknown_id(flag: str, wanted: str, ids: "pl.Series") -> HieriskError:
    hint = suggestion(wanted, ids) or f"; the ids are {listing(ids)}"
    return HieriskError(f"{flag} names the unknown id {wanted!r}{hint}")


def heading(id: Hashable, found: "Explanation | SequenceExplanation") -> dict[str, Any]:
    return {"id": id, "risk": found.risk, "optimal": found.optimal, "method": found.method}
