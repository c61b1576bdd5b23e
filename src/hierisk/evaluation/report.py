"""The HTML report: one page with no script, and plots that are drawn or left out for a reason."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

import numpy as np

from hierisk import __version__, plot
from hierisk._core.display import Listing, element
from hierisk.decoding import SizePath, requirements_of
from hierisk.errors import HieriskError, Option, Part, Row, counted, renaming_rows
from hierisk.evaluation.stream import Evaluator, Measured
from hierisk.metrics.tally import Findings
from hierisk.plot.base import picture

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_ROWS_FOR_SIZES = 50
_ROWS_FOR_CONSTRAINED_SIZES = 5
_LARGEST_SIZE = 100
_MOST_LABELS_DRAWN = 300

Drawn = tuple[bytes, *tuple[Part, ...]]
"""An SVG file, and the parts of its caption."""

_svg = partial(picture, format="svg")


class Plot(NamedTuple):
    title: str
    caption: str
    """How to read it, or why it was left out."""
    svg: bytes | None
    wide: bool


def page(
    name: str, heading: Iterable[str], headlines: Mapping[str, Sequence[str]], *sections: Element
) -> str:
    style = Element("style")
    style.text = files(__package__).joinpath("page.css").read_text("utf-8")
    head = element(
        "head",
        element("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", text=f"Evaluation of {name}"),
        style,
    )
    figures = (
        element("div", element("dt", text=title), *(element("dd", text=each) for each in texts))
        for title, texts in headlines.items()
    )
    lines = (element("p", text=line.strip()) for line in heading)
    header = element("header", element("h1", text="Evaluation"), *lines, element("dl", *figures))
    footer = element("footer", text=f"Made by hierisk {__version__}")
    body = element("body", element("main", header, *sections, footer))
    whole = element("html", head, body, lang="en")
    return f"<!DOCTYPE html>\n{tostring(whole, 'unicode', method='html')}\n"


def table_section(title: str, lead: str, table: Listing, remarks: Iterable[str]) -> Element:
    content = element("div", table.as_element(styled=False), class_="scrolls")
    closing = (element("p", text=remark) for remark in remarks)
    shown = content if table.rows else element("p", text="There are none.")
    return _section(title, lead, shown, *closing)


def plot_section(name: str, plots: Iterable[Plot]) -> Element:
    figures = element("div", *map(_figure, plots), class_="plots")
    return _section("Plots", f"All are of {name}.", figures)


def _section(title: str, lead: str, *content: Element) -> Element:
    opening = element("h2", text=title), element("p", text=lead)
    return element("section", *opening, *content, id=title.lower().replace(" ", "-"))


def _figure(drawn: Plot) -> Element:
    title = element("h3", text=drawn.title)
    if drawn.svg is None:
        reason = element("figcaption", text=f"Left out: {drawn.caption}.")
        return element("figure", title, reason, class_="absent")
    # As an image, an SVG keeps its ids and styles to itself, and can run nothing.
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawn.svg).decode()}"
    image = element("img", src=source, alt=drawn.title)
    caption = element("figcaption", text=drawn.caption)
    return element("figure", title, image, caption, class_="wide" if drawn.wide else "half")


@dataclass(frozen=True)
class Painter:
    evaluator: Evaluator
    measured: Measured
    found: Findings
    wording: Callable[..., str]

    def plots(self) -> Iterator[Plot]:
        for title, make in {
            "Reliability by level": self._reliability,
            "Expected against realised loss": self._expected_loss,
            "Precision against recall": self._miss_weight,
            "Risk against size": self._risk_by_size,
            "One decision": self._decision,
        }.items():
            try:
                if self.found.prediction.scores is None:
                    raise HieriskError("it needs scores, and the predictions are labels")
                with renaming_rows(lambda row: self._sampled(row.index)):
                    svg, *caption = make()
            except HieriskError as error:
                svg, caption = None, list(error.parts)
            yield Plot(title, self.wording(*caption), svg, wide=make == self._decision)

    def _reliability(self) -> Drawn:
        scores = self.found.prediction.scores
        assert scores is not None
        shown = plot.ReliabilityDisplay(scores.reliability_by_level, scored=scores.scored_by_level)
        return _svg(shown.plot), (
            "How often a label is true at each score, over all rows. "
            "Below the diagonal, the scores are too high."
        )

    def _expected_loss(self) -> Drawn:
        self._need_decoding()
        risks, losses = self.found.prediction.row_risks, self.found.prediction.row_losses["loss"]
        if risks is None:
            raise HieriskError("the risks are not of the same rows and labels as the losses")
        known = ~np.isnan(losses)
        return _svg(plot.ExpectedLossDisplay(risks[known], losses[known]).plot), (
            f"The risk of each decision beside the loss it met, over all {known.sum():,} measured "
            "rows. Above the diagonal, the scores promise too much."
        )

    def _miss_weight(self) -> Drawn:
        plan, rows = self.found.plan, self.measured.sample.rows
        decoder, posterior = self.evaluator.decoder, self._posterior(len(rows))
        believed = decoder.calibrate(posterior) if requirements_of(decoder).is_fitted else posterior
        problem: Any = plan.truth[rows], believed, plan.hierarchy
        return (
            _svg(partial(plot.MissWeightDisplay.from_predictions, *problem)),
            "Decisions for the plain Hamming loss, without constraints, as a miss weighs more (",
            Option("miss", python="Hamming(miss=...)"),
            f"); on {self._share(len(rows))}.",
        )

    def _risk_by_size(self) -> Drawn:
        most = (
            _ROWS_FOR_CONSTRAINED_SIZES if self.evaluator.decoder.constraints else _ROWS_FOR_SIZES
        )
        rows = min(most, len(self.measured.sample.rows))
        usual = self.found.prediction.row_counts.predicted.mean()
        largest = min(len(self.found.plan.hierarchy), _LARGEST_SIZE, round(2 * usual) + 10)
        path = self._by_size(self._posterior(rows), largest)
        proven = path.optimal[np.isfinite(path.risk)].all()
        return _svg(plot.RiskSizeDisplay(path.sizes, path.risk).plot), (
            f"The mean risk of the best prediction found with each number of labels, on "
            f"{self._share(rows)}. {'Proven optimal' if proven else 'Not proven optimal'}; "
            f"{path.method}."
        )

    def _decision(self) -> Drawn:
        self._need_decoding()
        decoder, found, rows = self.evaluator.decoder, self.found, self.measured.sample.rows
        if decoder.method != "auto":
            raise HieriskError(
                "it explains exact decisions, which ", Option("method", decoder.method), " replaces"
            )
        sizes = found.prediction.row_counts.predicted[np.searchsorted(found.rows, rows)]
        candidates = np.argsort(sizes, kind="stable")[-np.count_nonzero(sizes) :]
        row = int(candidates[len(candidates) // 2])
        if sizes[row] > _MOST_LABELS_DRAWN:
            raise HieriskError(f"a typical row has {sizes[row]:,} labels, too many to draw")
        display = plot.DecisionDisplay(decoder.explain(self._posterior(len(rows)), row=row))
        svg = _svg(display.plot, figsize=display.figsize)
        return svg, "A typical row, with ", self._sampled(row), ". hierisk explain shows any other."

    def _by_size(self, posterior: Any, largest: int) -> SizePath:
        decoder = self.evaluator.decoder.replace(guarantee=None)
        if self.found.plan.hierarchy.is_tree:
            return decoder.decode_by_size(posterior, max_size=largest)
        try:
            # An exact answer would take an integer program for each row and size.
            greedy = decoder.replace(method="cssa", time_limit=None)
            return greedy.decode_by_size(posterior, max_size=largest)
        except HieriskError as error:
            raise HieriskError(
                "on a DAG it is drawn by CSSA, which cannot serve this loss and these "
                "constraints; decoding with ",
                Option("by_size", python="decode_by_size"),
                " gives the risks",
            ) from error

    def _need_decoding(self) -> None:
        if self.evaluator.threshold is not None:
            raise HieriskError("it needs decoded labels, which ", Option("threshold"), " replaces")

    def _sampled(self, at: int) -> Row:
        row = int(self.measured.sample.rows[at])
        return Row(row, self.evaluator.ids[row])

    def _posterior(self, rows: int) -> Any:
        assert self.measured.as_posterior is not None
        return self.measured.as_posterior(self.measured.sample.values[:rows])

    def _share(self, rows: int) -> str:
        whole = rows == len(self.found.rows)
        return f"{'all' if whole else 'a random sample of'} {counted(rows, 'row')}"
