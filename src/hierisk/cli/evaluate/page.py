"""A report as one HTML page. It is built as a tree of elements, so that data is always text."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from hierisk import __version__
from hierisk._core.display import printable
from hierisk.cli import terminal
from hierisk.cli.document import write_text
from hierisk.cli.evaluate import render
from hierisk.cli.evaluate.plots import Plot, plots
from hierisk.cli.evaluate.predictions import Reader
from hierisk.cli.evaluate.run import Report
from hierisk.cli.evaluate.worst import worst_nodes, worst_rows

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_TEXT_COLUMNS = {"measure", "label", "id", "missed labels", "false labels"}
_HEADLINES = {
    "loss": "Mean loss",
    "risk": "Mean risk",
    "f1_micro": "Micro F1",
    "auprc": "Area under PR",
    "fmax": "Fmax",
}


def write_page(report: Report, reader: Reader, path: Path) -> None:
    drawn = list(plots(report, reader))
    body = _tag("body", _tag("main", *_content(report, drawn)))
    page = _tag("html", _head(report), body, lang="en")
    write_text(f"<!DOCTYPE html>\n{tostring(page, 'unicode', method='html')}", path)
    if left_out := [each.title.lower() for each in drawn if each.svg is None]:
        terminal.note(f"{path} says why it leaves out these plots: {', '.join(left_out)}")


def _head(report: Report) -> Element:
    style = Element("style")
    style.text = files(__package__).joinpath("page.css").read_text("utf-8")
    return _tag(
        "head",
        _tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", text=f"Evaluation of {report.files[0].file}"),
        style,
    )


def _content(report: Report, drawn: list[Plot]) -> Iterator[Element]:
    found = report.evaluation
    lines = (_tag("p", text=line.strip()) for line in render.heading(report))
    yield _tag("header", _tag("h1", text="Evaluation"), *lines, _tag("dl", *_headlines(report)))
    yield _section(
        "Measures",
        "Intervals come from resampling the rows. The empty prediction is there as a baseline.",
        _table(render.measure_rows(found)),
        *(_tag("p", text=remark) for remark in render.remarks(report)),
    )
    yield _section("Levels", "Roots are at level 1.", _table(render.level_rows(found)))
    yield _section(
        "Plots",
        f"All are of {report.files[0].file}.",
        _tag("div", *map(_figure, drawn), class_="plots"),
    )
    yield _section(
        "Worst nodes", "The labels with the most wrong decisions.", _table(worst_nodes(report))
    )
    yield _section("Worst rows", "The rows with the highest loss.", _table(worst_rows(report)))
    yield _tag("footer", text=f"Made by hierisk {__version__}")


def _headlines(report: Report) -> Iterator[Element]:
    measures = report.evaluation.prediction.measures
    for name, title in _HEADLINES.items():
        if name in measures:
            texts = render.number(measures[name].value), render.span(measures[name])
            yield _tag("div", _tag("dt", text=title), *(_tag("dd", text=each) for each in texts))


def _section(title: str, lead: str, *content: Element) -> Element:
    name = title.lower().replace(" ", "-")
    return _tag("section", _tag("h2", text=title), _tag("p", text=lead), *content, id=name)


def _figure(plot: Plot) -> Element:
    title = _tag("h3", text=plot.title)
    if plot.svg is None:
        reason = _tag("figcaption", text=f"Left out: {plot.caption}.")
        return _tag("figure", title, reason, class_="absent")
    # As an image, an SVG keeps its ids and styles to itself, and can run nothing.
    source = f"data:image/svg+xml;base64,{base64.b64encode(plot.svg).decode()}"
    image, caption = _tag("img", src=source, alt=plot.title), _tag("figcaption", text=plot.caption)
    return _tag("figure", title, image, caption, class_="wide" if plot.wide else "half")


def _table(rows: Sequence[Sequence[str]]) -> Element:
    head, *body = rows
    if not body:
        return _tag("p", text="There are none.")
    kinds = ["text" if column in _TEXT_COLUMNS else "number" for column in head]

    def line(tag: str, cells: Sequence[str]) -> Element:
        pairs = zip(cells, kinds, strict=True)
        return _tag("tr", *(_tag(tag, text=cell, class_=kind) for cell, kind in pairs))

    parts = _tag("thead", line("th", head)), _tag("tbody", *(line("td", row) for row in body))
    return _tag("div", _tag("table", *parts), class_="scrolls")


def _tag(tag: str, /, *children: Element, text: str = "", **attributes: str) -> Element:
    element = Element(tag, {name.rstrip("_"): value for name, value in attributes.items()})
    element.text = printable(text)
    element.extend(children)
    return element
