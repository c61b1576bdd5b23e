"""From command-line options to a hierarchy and batches of a posterior."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import hierisk as hr
from hierisk.cli import options, terminal
from hierisk.cli.options import given, given_among, panel, prefixed, refuse
from hierisk.errors import HieriskError, note
from hierisk.io.columns import TableOptions
from hierisk.io.source import Source

if TYPE_CHECKING:
    from hierisk.io.arrays import Classes
    from hierisk.io.datasets.table import DataOptions
    from hierisk.io.scores import ScoreOptions, Scores

_LARGE_BYTES = 2**25
_SWITCH_SECONDS = 2e-4

_hierarchy, _scores, _posterior = panel("Hierarchy"), panel("Reading scores"), panel("Posterior")
_table, _data = panel("Columns of the hierarchy file"), panel("Reading data")

_Format = Literal[
    "auto", "edges", "paths", "levels", "outline", "lineages", "codes", "indexed",
    "obo", "rdf", "json", "yaml", "newick", "ncbi", "arff", "taxonomy",
]  # fmt: skip


@dataclass(frozen=True)
class HierarchyOptions:
    hierarchy_file: Annotated[
        str | None,
        _hierarchy(
            "FILE",
            "A table, a path list, OBO, SKOS, OWL, JSON, YAML, Newick, nodes.dmp or ARFF.",
            "--hierarchy",
        ),
    ] = None
    hierarchy_format: Annotated[
        _Format,
        _hierarchy(
            "NAME", f"The format, if the file does not show it: {', '.join(get_args(_Format)[1:])}."
        ),
    ] = "auto"
    path_separator: Annotated[
        str | None,
        _hierarchy("TEXT", "The separator between the levels of a path, a lineage or a code."),
    ] = None
    rule: Annotated[
        Literal["and", "or"], _hierarchy(None, "Whether a node needs all its parents, or one.")
    ] = "and"
    relations: Annotated[str, _hierarchy("A,B", "The relations of an ontology that are edges.")] = (
        "is_a,part_of"
    )
    namespace: Annotated[
        str | None,
        _hierarchy("NAME", "Keep one namespace of an ontology."),
    ] = None
    within_namespaces: Annotated[
        bool,
        _hierarchy(None, "Drop the edges between namespaces, as CAFA does.", "--within-namespaces"),
    ] = False
    hierarchy_id_column: Annotated[
        str | None, _table("NAME", "The column of nodes: a name, a number from 1, or a JSON key.")
    ] = None
    hierarchy_parent_column: Annotated[
        str | None, _table("NAME", "The column of each node's parent.")
    ] = None
    hierarchy_name_column: Annotated[str | None, _table("NAME", "The column of display names.")] = (
        None
    )
    hierarchy_level_columns: Annotated[
        str | None, _table("A,B", "The levels from the top down, or one column of paths.")
    ] = None
    hierarchy_children_key: Annotated[
        str | None, _table("KEY", "The key that lists a node's children in JSON or YAML.")
    ] = None
    hierarchy_delimiter: Annotated[str | None, options.delimiter(_table)] = None
    hierarchy_header: Annotated[bool | None, options.header(_table, "hierarchy-header")] = None

    @property
    def keywords(self) -> dict[str, Any]:
        """Those of `load_hierarchy`."""
        own = prefixed(self, "hierarchy_") | {"sep": self.path_separator}
        del own["file"]
        return own | given(self, "rule", "relations", "namespace", "within_namespaces")

    def check(self) -> None:
        if self.hierarchy_file is None:
            for_labels = "hierarchy_format", "path_separator"
            refuse(given_among([self], but=for_labels), "needs --hierarchy")

    def read(self) -> "hr.Hierarchy | None":
        self.check()
        if self.hierarchy_file is None:
            return None
        from hierisk.io.hierarchy import load_hierarchy

        return load_hierarchy(self.hierarchy_file, **self.keywords).hierarchy


@dataclass(frozen=True)
class ReadingOptions:
    layout: Annotated[
        Literal["auto", "wide", "long"],
        _scores(None, "wide: a column a label. long: id, label, score."),
    ] = "auto"
    unknown: options.Unknown = "error"
    missing: Annotated[
        Literal["auto", "error", "zero", "descendants"],
        _scores(
            None, "How to fill a node that a wide table lacks. auto: an inner node from below."
        ),
    ] = "auto"
    scale: options.Scale = "probability"
    id_column: Annotated[
        str | None, _scores("NAME", "The column of ids: a name, a number from 1, or a JSON key.")
    ] = None
    label_column: Annotated[
        str | None, _scores("NAME", "The column of labels in a long table, or several: A,B.")
    ] = None
    score_column: Annotated[
        str | None, _scores("NAME", "The column of scores in a long table, or several.")
    ] = None
    delimiter: Annotated[str | None, options.delimiter(_scores)] = None
    header: Annotated[bool | None, options.header(_scores)] = None
    classes: Annotated[
        str | None,
        _scores("FILE", "Names an array's columns: one class a line, or a model's config.json."),
    ] = None
    array: Annotated[str | None, _scores("NAME", "The scores, in a file of several arrays.")] = None

    @property
    def table(self) -> TableOptions:
        names = "id_column", "label_column", "score_column", "delimiter", "header"
        return TableOptions(**given(self, *names))

    @property
    def class_names(self) -> "Classes | None":
        from hierisk.io.arrays import read_classes

        return None if self.classes is None else read_classes(self.classes)

    def with_classes(self) -> "ReadingOptions":
        """With the file of classes read, once."""
        return replace(self, classes=self.class_names)  # type: ignore[arg-type]

    def build(self, **more: Any) -> "ScoreOptions":
        from hierisk.io.scores import ScoreOptions

        own = given(self, "layout", "unknown", "missing", "scale", "array")
        return ScoreOptions(**own, table=self.table, classes=self.class_names, **more)


@dataclass(frozen=True)
class DataFileOptions:
    header: Annotated[bool | None, options.header(_data)] = None
    delimiter: Annotated[str | None, options.delimiter(_data)] = None
    decimal: Annotated[
        Literal[".", ","] | None, _data(None, "The decimal mark, where 1,250 leaves it in doubt.")
    ] = None
    first_index: Annotated[
        int | None,
        _data("0|1", "The index of the first feature in libsvm or sparse ARFF.", min=0, max=1),
    ] = None

    def build(self, **columns: Any) -> "DataOptions":
        from hierisk.io.datasets.table import DataOptions

        return DataOptions(**asdict(self), **columns)


@dataclass(frozen=True)
class Input:
    hierarchy: "hr.Hierarchy"
    scores: "Scores"
    as_posterior: Callable[[Any], Any]
    """What the library is given for the values of one batch."""
    omits_empty: bool = False
    """Whether a row with no scores can occur, and would have no line in the file."""
    lacks_columns: bool = False
    """Whether it is a wide table with no column for some nodes."""


@dataclass(frozen=True)
class PosteriorOptions:
    posterior: Annotated[
        Literal["marginals", "conditionals", "softmax", "local-softmax", "outcomes"],
        _posterior(
            "KIND",
            "What the scores mean: marginals, conditionals (given the parents), softmax "
            "(one true class), local-softmax (a softmax among siblings) or outcomes (weights "
            "of the --labelings).",
        ),
    ] = "marginals"
    partial: Annotated[
        bool, _posterior(None, "softmax: only the top classes are given.", "--partial")
    ] = False
    stop: Annotated[
        bool, _posterior(None, "local-softmax: a path may end at an inner node.", "--stop")
    ] = False
    labelings: Annotated[
        str | None, _posterior("FILE", "outcomes: a table of outcome and label.")
    ] = None
    samples: Annotated[
        int | None,
        _posterior(
            "N", "conditionals: draws a row, where a large DAG needs them. Default: 4000.", min=1
        ),
    ] = None
    seed: Annotated[int | None, _posterior("N", "The seed of those draws. Default: 0.", min=0)] = (
        None
    )
    repair: Annotated[
        Literal["isotonic", "max", "min"] | None,
        _posterior(
            None,
            "marginals: how to repair a child that scores above its parent. "
            "Default: isotonic, for the losses that need it.",
        ),
    ] = None

    def __post_init__(self) -> None:
        for kind, names in (
            ("marginals", ["repair"]),
            ("conditionals", ["samples", "seed"]),
            ("softmax", ["partial"]),
            ("local-softmax", ["stop"]),
            ("outcomes", ["labelings"]),
        ):
            if self.posterior != kind:
                refuse(given(self, *names), f"applies only to --posterior {kind}")
        if self.posterior == "outcomes" and self.labelings is None:
            raise HieriskError(
                "--posterior outcomes needs --labelings, a table of outcome and label"
            )

    @contextmanager
    def open(
        self,
        score_file: str | Source,
        given_hierarchy: "hr.Hierarchy | Callable[[], hr.Hierarchy | None] | None",
        reading: ReadingOptions,
    ) -> Iterator[Input]:
        """A function that reads the hierarchy is run while a large file is being parsed."""
        from hierisk.io.scores import open_scores
        from hierisk.io.scores.layout import is_long

        how = partial(
            self._adjusted(reading).build,
            are_classes=self.posterior == "softmax",
            among_siblings=self.posterior == "local-softmax",
            stop=self.stop,
            keeps_zeros=True,
        )
        read = cache(given_hierarchy) if callable(given_hierarchy) else lambda: given_hierarchy

        def nodes() -> "hr.Hierarchy | None":
            return read() if self.labelings is None else None

        columns = partial(_start_up, nodes) if _is_large(score_file) else nodes()
        with (
            terminal.progress() as show,
            open_scores(score_file, columns, how(progress=show)) as scores,
        ):
            if (hierarchy := read()) is None and self.posterior == "local-softmax":
                raise HieriskError("--posterior local-softmax needs --hierarchy")
            if self.labelings is not None:
                from hierisk.io.truth import read_labelings

                named = read_labelings(self.labelings, hierarchy)
                outcomes = partial(hr.Outcomes, named.select(scores.nodes))
                yield Input(named.hierarchy, scores, outcomes)
            else:
                hierarchy = hierarchy or hr.Hierarchy.from_edges([], nodes=scores.nodes)
                may_be_empty = self.partial or self.posterior in ("marginals", "conditionals")
                assert scores.columns is not None
                long, width = is_long(scores.columns), len(scores.columns.spare)
                as_posterior, lacks = partial(self._over_nodes, hierarchy), width < len(hierarchy)
                yield Input(
                    hierarchy, scores, as_posterior, long and may_be_empty, lacks and not long
                )

    def _adjusted(self, reading: ReadingOptions) -> ReadingOptions:
        if self.posterior == "outcomes":
            refuse(given(reading, "unknown", "missing"), "does not apply to --posterior outcomes")
        if self.posterior != "marginals" and reading.missing == "descendants":
            raise HieriskError("--missing descendants applies only to --posterior marginals")
        if self.posterior != "marginals" and reading.missing == "auto":
            reading = replace(reading, missing="error")
        if self.posterior != "softmax":
            return reading
        if reading.scale == "logit" and self.partial:
            raise HieriskError(
                "--partial needs probabilities: the top logits do not tell how much is missing"
            )
        # A node that is no class has no probability of its own.
        return replace(reading, missing="zero")

    def _over_nodes(self, hierarchy: "hr.Hierarchy", values: Any) -> Any:
        if self.posterior == "conditionals":
            return hr.Conditionals(values, **given(self, "samples", "seed"))
        if self.posterior == "softmax":
            return hr.Softmax(values, hierarchy.nodes, partial=self.partial)
        return hr.LocalSoftmax(values, stop=self.stop) if self.posterior != "marginals" else values


def as_the_model_says(
    posterior: PosteriorOptions, reading: ReadingOptions
) -> tuple[PosteriorOptions, ReadingOptions]:
    """Logits are a softmax where a config.json says that a row has one class."""
    reading = reading.with_classes()
    classes = reading.class_names
    if not (classes and classes.are_exclusive and reading.scale == "logit") or given(
        posterior, "posterior"
    ):
        return posterior, reading
    note("took the logits as one softmax, since the model's problem_type is single-label")
    return replace(posterior, posterior="softmax"), replace(reading, missing="zero")


def _is_large(file: str | Source) -> bool:
    try:
        return (file.path if isinstance(file, Source) else Path(file)).stat().st_size > _LARGE_BYTES
    except OSError:
        return False


def _start_up(read: "Callable[[], hr.Hierarchy | None]") -> "hr.Hierarchy | None":
    """The work that holds the GIL, done while the parser has use for the other cores."""
    usual = sys.getswitchinterval()
    # The parser needs the GIL briefly and often, and waits this long each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        hierarchy = read()
        import_module("hierisk.cli.stream")
        # numba sets itself up when the first kernel runs, whichever that is.
        hr.make_coherent([[0.0, 1.0]], hr.Hierarchy.from_edges([(0, 1)]), "max")
        return hierarchy
    finally:
        sys.setswitchinterval(usual)
