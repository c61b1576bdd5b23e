"""hierisk accretion and hierisk baseline: what known annotations say about each node."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hierisk.cli import options, terminal
from hierisk.cli.inputs import HierarchyOptions
from hierisk.cli.options import given_among, with_groups
from hierisk.errors import HieriskError, counted
from hierisk.io.columns import TableOptions
from hierisk.io.source import open_source

if TYPE_CHECKING:
    from hierisk._core.arrays import Matrix
    from hierisk.spaces.hierarchy import Hierarchy

AnnotationFile = Annotated[
    str,
    Argument(
        metavar="ANNOTATIONS", help="GAF, GPAD, gene2go, HPOA, or a table of ids and true labels."
    ),
]
Evidence = Annotated[
    str | None, Option(metavar="CODES", help="Keep only these evidence codes: EXP,IDA,IMP.")
]
Pseudocount = Annotated[
    float, Option(min=0, metavar="N", help="Add N ids that have every node; 1 is usual.")
]
Targets = Annotated[
    str, Option(metavar="FILE", help="The ids to score: FASTA, or the first column of a table.")
]
WholeNames = Annotated[
    bool, Option("--whole-names", help="FASTA: keep sp|P12345|NAME, in place of its accession.")
]
MinScore = Annotated[
    float, Option(min=0, max=1, metavar="P", help="Leave out the labels that are rarer than this.")
]
CostFile = Annotated[Path | None, options.output_option("Write here, as TSV; .gz too.", panel=None)]
ScoreFile = Annotated[
    Path | None, options.output_option("A .tsv, .csv or .parquet file.", panel=None)
]


@dataclass(frozen=True)
class AnnotationOptions:
    file: AnnotationFile
    evidence: Evidence = None
    unknown: options.Unknown = "error"
    id_column: options.IdColumn = None
    label_column: options.LabelColumn = None
    mark_column: options.MarkColumn = None
    label_separator: options.LabelSeparator = None
    delimiter: Annotated[str | None, options.delimiter(options.label_panel)] = None
    header: Annotated[bool | None, options.header(options.label_panel)] = None

    def read(self, hierarchy_options: HierarchyOptions) -> tuple["Matrix", "Hierarchy"]:
        from hierisk.io.gaf import is_gaf, parse_gaf
        from hierisk.io.truth import read_label_sets

        hierarchy = hierarchy_options.read()
        if hierarchy is None:
            raise HieriskError("--hierarchy is needed, to add the ancestors of each label")
        columns = TableOptions(**given_among([self], but=("file", "evidence", "unknown")))
        how: dict[str, Any] = {"evidence": self.evidence or (), "columns": columns}
        with open_source(self.file) as source:
            if is_gaf(source):
                return parse_gaf(source, hierarchy, **how).labels, hierarchy
            found = read_label_sets(source, hierarchy, unknown=self.unknown, gaps=True, **how)
        return found.marks, hierarchy


@with_groups
def accretion(
    annotations: AnnotationOptions,
    hierarchy_options: HierarchyOptions,
    pseudocount: Pseudocount = 0,
    output: CostFile = None,
) -> None:
    """Write each node's information accretion, for decode --costs and cafa -ia."""
    from hierisk.io.costs import write_costs
    from hierisk.metrics.information import information_accretion, label_frequency

    labels, hierarchy = annotations.read(hierarchy_options)
    write_costs(
        information_accretion(labels, hierarchy, pseudocount=pseudocount), hierarchy, output
    )
    if not pseudocount and (unseen := int((label_frequency(labels, hierarchy) == 0).sum())):
        terminal.note(f"gave 0 to {counted(unseen, 'node')} that no id has; see --pseudocount")
    ids = counted(labels.shape[0], "id")
    terminal.report(f"Weighed {counted(len(hierarchy), 'node')} by the labels of {ids}.")


@with_groups
def baseline(
    annotations: AnnotationOptions,
    hierarchy_options: HierarchyOptions,
    targets: Targets,
    whole_names: WholeNames = False,
    min_score: MinScore = 0,
    output: ScoreFile = None,
) -> None:
    """Write scores that give every target each label's frequency in the annotations."""
    from hierisk.io.decisions import Target, write_decisions
    from hierisk.io.truth import read_targets
    from hierisk.metrics.information import baseline_scores, for_each_target

    target = Target.choose(output, "auto" if output else "tsv")
    if target.format == "jsonl":
        raise HieriskError("scores are written as a .tsv, .csv or .parquet file")
    ids = read_targets(targets, whole_names=whole_names)
    labels, hierarchy = annotations.read(hierarchy_options)
    scores = baseline_scores(labels, hierarchy, min_score)
    # CAFA's evaluators take text with tabs and no header.
    write_decisions(for_each_target(ids, scores), target, header=target.format != "tsv")
    terminal.report(f"Scored {counted(scores.height, 'label')} for {counted(len(ids), 'target')}.")
