import csv
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest

from hierisk import errors
from hierisk.evaluation import stream
from hierisk.io.scores import wide

RUN = "document.title='ran'"
LABELS = [
    f"<script>{RUN}</script>",
    f'"><img src=x onerror="{RUN}">',
    "$\\frac{a$ &amp; 'b'",
    "]]></svg></style><!--",
]
IDS = [f"</td><script>{RUN}</script>$_${row}" for row in range(40)]
RANDOM = np.random.default_rng(0)
TRUTH = np.cumprod(RANDOM.random((40, 4)) < 0.7, axis=1)
SCORES = np.sort(RANDOM.random((40, 4)), axis=1)[:, ::-1].round(3)
WRONG = (SCORES > 0.5) != TRUTH
GIVEN = ("--truth", "truth.jsonl", "--hierarchy", "h.csv", "--resamples", 50)
BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
BROWSER_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag in ("meta", "img"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)


def parsed(text):
    parser = Parser()
    parser.feed(text.strip())
    return parser.tree.close()


def table(page, section):
    return [[cell.text or "" for cell in row] for row in page.findall(f".//*[@id='{section}']//tr")]


def write(name, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def write_scores(order):
    write("scores.csv", [["id", *LABELS], *([IDS[row], *SCORES[row]] for row in order)])


@pytest.fixture
def report(run):
    write("h.csv", [["parent", "child"], *pairwise(LABELS)])
    write_scores(range(40))
    rows = ({"id": id, "labels": LABELS[: true.sum()]} for id, true in zip(IDS, TRUTH, strict=True))
    Path("truth.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def report(*options, predictions="scores.csv"):
        result = run("evaluate", predictions, *GIVEN, *options, "--report", "out.html")
        assert result.status == 0, result.err
        return parsed(Path("out.html").read_text("utf-8"))

    return report


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on PATH")
def test_in_a_browser_markup_stays_text_and_nothing_is_fetched(report, tmp_path):
    report()
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags = [*BROWSER_FLAGS.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}"]
    command = [BROWSER, *flags, "--dump-dom", (tmp_path / "out.html").as_uri()]
    page = parsed(
        subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    )

    assert page.findtext(".//title") == "Evaluation of scores.csv"
    assert {row[0] for row in table(page, "worst-nodes")[1:]} == set(LABELS)
    assert {row[0] for row in table(page, "worst-rows")[1:]} < set(IDS)
    assert not any(len(cell) for cell in page.iter("td"))
    tags = {each.tag for each in page.iter()}
    assert tags.isdisjoint({"script", "link", "iframe", "object", "embed", "svg", "a"})
    attributes = {name for each in page.iter() for name in each.attrib}
    assert attributes == {
        "lang",
        "charset",
        "http-equiv",
        "content",
        "name",
        "id",
        "class",
        "src",
        "alt",
    }
    assert [each.get("src")[:19] for each in page.findall(".//*[@src]")] == [
        "data:image/svg+xml;"
    ] * 5
    [style] = page.iter("style")
    assert "url(" not in style.text
    assert "@import" not in style.text


def test_the_tables_hold_the_measures_and_the_worst(report, monkeypatch):
    monkeypatch.setattr(wide, "BATCH_CELLS", 32)
    page = report()
    [loss] = (row for row in table(page, "measures") if row[0] == "loss")
    assert loss[1] == f"{WRONG.sum(axis=1).mean():.4f}"
    assert loss[2].startswith("[")
    mistakes = [int(row[3]) + int(row[4]) for row in table(page, "worst-nodes")[1:]]
    assert mistakes == sorted(WRONG.sum(axis=0), reverse=True)
    worst = np.argsort(-WRONG.sum(axis=1), kind="stable")[:15]
    for row, (id, _, _, missed, false) in zip(worst, table(page, "worst-rows")[1:], strict=True):
        assert id == IDS[row]
        assert missed == ", ".join(np.compress(WRONG[row] & (TRUTH[row] == 1), LABELS))
        assert false == ", ".join(np.compress(WRONG[row] & (TRUTH[row] == 0), LABELS))


def test_the_sample_is_bounded_and_does_not_depend_on_order_or_batches(report, monkeypatch):
    monkeypatch.setattr(stream, "_MOST_SAMPLED", 7)
    first = report().findall(".//figure")
    write_scores(reversed(range(40)))
    monkeypatch.setattr(wide, "BATCH_CELLS", 32)
    for ours, theirs in list(zip(first, report().findall(".//figure"), strict=True))[2:]:
        assert ours.find("img").get("src") == theirs.find("img").get("src")
    assert "a random sample of 7 rows" in first[2].findtext("figcaption")


def test_plots_that_the_input_does_not_allow_are_named(report):
    def reasons(page):
        return [each.text for each in page.findall(".//figure[@class='absent']/figcaption")]

    assert ["--threshold" in each for each in reasons(report("--threshold", 0.3))] == [True] * 2
    perfect = report("--against", "scores.csv", predictions="truth.jsonl")
    assert ["needs scores" in each for each in reasons(perfect)] == [True] * 5
    assert "difference" in table(perfect, "measures")[0]
    assert table(perfect, "worst-rows") == []


def test_unpredicted_rows_can_be_the_worst(report):
    write_scores([0, 1])
    rows = table(report("--unpredicted", "empty"), "worst-rows")
    assert rows[1][1:] == ["4.0000", ", ".join(LABELS), ""]


@pytest.mark.usefixtures("report")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--report", "scores.csv"), "give --report another name"),
        (("--report", "a.html", "-o", "a.html"), "both name"),
        (("--report", "absent/a.html"), "folder does not exist"),
        (("--report", "-"), "the name of a file"),
    ],
)
def test_a_bad_destination_is_refused_first(run, options, message):
    result = run("evaluate", "scores.csv", *GIVEN, *options)
    assert (result.status, result.out) == (1, "")
    assert message in result.err


def test_the_extra_is_asked_for_before_any_file_is_read(run, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    result = run("evaluate", "absent.csv", *GIVEN, "--report", "out.html")
    assert ".[plot]" in result.err
    assert not Path("out.html").exists()
