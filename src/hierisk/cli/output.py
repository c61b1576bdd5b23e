"""Where a command's decisions go, and in what form: a table on the terminal, a pipe or a file."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from hierisk._core.display import Listing, readable
from hierisk.cli import terminal
from hierisk.cli.options import given, in_output, output_option, refuse
from hierisk.cli.pins import PinOptions
from hierisk.cli.problem import ConstraintOptions, LossOptions, SolverOptions
from hierisk.errors import HieriskError, counted

if TYPE_CHECKING:
    import polars as pl

    from hierisk import Decoder, Hierarchy
    from hierisk.io.decisions import Detail

Writer = Callable[[Iterable["pl.DataFrame"]], None]
Form = Literal["decisions", "ranked", "by_size", "cafa"]

_ROWS_SHOWN = 20
_LABELS_SHOWN = 12


@dataclass(frozen=True)
class OutputOptions:
    output: Annotated[
        Path | None,
        output_option(
            "Write here. The ending picks the format: .csv, .tsv, .jsonl (each with .gz too) "
            "or .parquet."
        ),
    ] = None
    output_format: Annotated[
        Literal["auto", "table", "csv", "tsv", "jsonl", "parquet", "long", "cafa"],
        in_output(
            "FORMAT",
            "table, csv, tsv, jsonl, parquet, long for one id and label a row, or cafa for a "
            "CAFA submission. Default: a table on a terminal, CSV in a pipe.",
            "--format",
            show_default=False,
        ),
    ] = "auto"
    ranked: Annotated[
        bool,
        in_output(
            None, "With --loss ranking: each row's labels in order, with their scores.", "--ranked"
        ),
    ] = False
    by_size: Annotated[
        bool,
        in_output(
            None, "The best labels and their risk at each size up to --max-size.", "--by-size"
        ),
    ] = False

    k_best: Annotated[
        int, in_output("K", "The K best predictions of each row, with their rank.", min=1)
    ] = 1
    review: Annotated[
        bool,
        in_output(
            None,
            "For a person to check: the most specific labels, with their names, probabilities and "
            "paths, and each row's doubt and probability of having no label.",
            "--review",
        ),
    ] = False
    sort_by_doubt: Annotated[
        bool, in_output(None, "--review, with the most doubtful rows first.", "--sort-by-doubt")
    ] = False
    most_specific: Annotated[
        bool | None,
        in_output(
            None,
            "Whether to leave out the ancestors of other labels. Default: only with --review.",
            "--most-specific/--with-ancestors",
            show_default=False,
        ),
    ] = None
    author: Annotated[str | None, in_output("TEAM", "cafa: the AUTHOR line.")] = None
    model_number: Annotated[int | None, in_output("N", "cafa: the MODEL line.", min=1)] = None
    keywords: Annotated[str | None, in_output("TEXT", "cafa: the KEYWORDS line.")] = None
    max_terms: Annotated[
        int | None, in_output("N", "cafa: keep a target's N best terms; CAFA takes 1500.", min=1)
    ] = None

    def __post_init__(self) -> None:
        if self.form == "cafa" and (self.ranked or self.by_size):
            raise HieriskError(
                "--format cafa holds one decision a row; drop --ranked and --by-size"
            )

    @property
    def detail(self) -> "Detail":
        from hierisk.io.decisions import Detail

        review = self.review or self.sort_by_doubt
        return Detail(
            self.k_best, review, review if self.most_specific is None else self.most_specific
        )

    @property
    def form(self) -> Form:
        if self.output_format == "cafa":
            return "cafa"
        return "ranked" if self.ranked else "by_size" if self.by_size else "decisions"

    def check(
        self,
        loss_options: LossOptions | None,
        rules: ConstraintOptions,
        solver: SolverOptions,
        pins: PinOptions,
    ) -> None:
        """Refuse the options that this form of output would ignore. A decoder has its own loss."""
        if self.form != "decisions":
            unused = given(self, "k_best", "review", "sort_by_doubt")
            unused |= {"most_specific": True} if self.most_specific else {}
            form = "--format cafa" if self.form == "cafa" else terminal.flag(self.form)
            refuse(
                unused | ({} if self.form == "cafa" else given(pins)), f"does not apply to {form}"
            )
        if not self.ranked:
            return
        if loss_options is not None and loss_options.loss != "ranking":
            raise HieriskError("--ranked needs --loss ranking")
        if self.by_size:
            raise HieriskError("--ranked and --by-size are two forms of output; choose one")
        refuse(
            given(rules) | given(solver, "method", "time_limit", "gap"),
            "does not apply to --ranked, which orders all labels",
        )

    def check_decoder(self, decoder: "Decoder", h: "Hierarchy", pins: PinOptions) -> None:
        """What a submission cannot keep of a decoder's rules, and what it cannot shed."""
        from hierisk.spaces.namespaces import within_namespaces

        if decoder.guarantee or decoder.constraints or given(pins, "require_file"):
            reason = "could break a guarantee, a constraint or a required label; use --max-size"
            refuse(given(self, "max_terms"), reason)
        if self.form == "cafa" and within_namespaces(h) is not h:
            raise HieriskError(
                "CAFA uses no edges between namespaces, and this was fitted with them; fit it "
                "again with --within-namespaces, or choose another --format"
            )

    def writer(self) -> Writer:
        """Settle the output options before any work is done."""
        from hierisk.io.decisions import most_doubtful_first
        from hierisk.io.submission import submission_heading, write_submission

        about = given(self, "author", "model_number", "keywords")
        if self.form == "cafa":
            return partial(write_submission, path=self.output, heading=submission_heading(**about))
        refuse(about | given(self, "max_terms"), "applies only to --format cafa")
        write = self._in_format()
        return (
            (lambda frames: write([most_doubtful_first(frames)])) if self.sort_by_doubt else write
        )

    def _in_format(self) -> Writer:
        from hierisk.io.decisions import Target, write_decisions

        format, path = self.output_format, self.output
        on_terminal = path is None and sys.stdout.isatty()
        if format == "table" and path is not None:
            raise HieriskError("--format table shows only the first rows, so it cannot go with -o")
        if format == "table" or (format == "auto" and on_terminal):
            return _show_first_rows
        if format == "parquet" and on_terminal:
            raise HieriskError("Parquet is not text; name a file with -o, or use a pipe")
        return partial(write_decisions, target=Target.choose(path, format))


def _show_first_rows(frames: Iterable["pl.DataFrame"]) -> None:
    """Print the first rows, once every row has been decoded."""
    shown: list[list[str]] = []
    schema, rows = {}, 0
    for frame in frames:
        first = _narrowed(frame.head(_ROWS_SHOWN - len(shown)))
        schema = dict(first.schema)
        shown += [list(map(_cell, row)) for row in first.iter_rows()]
        rows += frame.height
    hidden = rows - len(shown)
    more = f"and {counted(hidden, 'more row')}; -o FILE or a pipe gets them all" if hidden else ""
    numeric = {name for name, dtype in schema.items() if name != "id" and dtype.is_numeric()}
    wrapping = set(schema) - numeric - {"optimal", "accepted", "guaranteed"}
    table = Listing(list(schema), shown, more, numeric=numeric, wrapping=wrapping)
    terminal.show(table.as_rich(boxed=True))


def _narrowed(frame: "pl.DataFrame") -> "pl.DataFrame":
    """For review, a label is shown as its path with its probability."""
    import polars as pl

    if "paths" in frame.columns:
        pairs = (zip(*row, strict=True) for row in frame["paths", "probabilities"].iter_rows())
        labels = [[f"{path} ({probability:.2f})" for path, probability in row] for row in pairs]
        frame = frame.with_columns(labels=pl.Series(labels, dtype=pl.List(pl.String)))
    return frame.drop("lower_bound", "names", "paths", "^.*probabilities$", strict=False)


def _cell(value: object) -> str:
    match value:
        case list():
            hidden = len(value) - _LABELS_SHOWN
            more = [f"and {hidden:,} more"] if hidden > 0 else []
            return ", ".join([*value[:_LABELS_SHOWN], *more]) if value else "(none)"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.4f}" if value == 0 or 0.01 <= abs(value) < 1000 else readable(value)
    return "" if value is None else str(value)
