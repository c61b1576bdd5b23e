"""The examples in each release's manual still give what they gave then.

Values and columns are compared. A result may have gained keys, and columns at its end. What is
written for people to read, such as a printed report or the output of `inspect`, may be reworded.
"""

import json
import math
import re
from itertools import groupby
from pathlib import Path

import pytest

from tests.release import manual

NUMBER = re.compile(r"(?<![\w:.])(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?![\w.])")
PROSE_KEYS = {"decided_by"}
SUBMISSION = "submission.txt"


def frozen_pages():
    for folder in sorted(Path(__file__).with_name("manuals").iterdir()):
        steps = map(json.loads, (folder / "results.jsonl").read_text("utf-8").splitlines())
        for page, its_steps in groupby(steps, lambda step: step["page"]):
            yield pytest.param(folder / "examples", list(its_steps), id=f"{folder.name}-{page}")


def close(then, now):
    return math.isclose(then, now, rel_tol=1e-5, abs_tol=1e-7) or str(then) == str(now) == "nan"


def same_text(then, now):
    then, now = NUMBER.split(then), NUMBER.split(now)
    numbers = map(close, map(float, then[1::2]), map(float, now[1::2]))
    return then[::2] == now[::2] and all(numbers)


def same_scalar(then, now):
    if type(then) is not type(now):
        return False
    if isinstance(then, str):
        return same_text(then, now)
    return close(then, now) if isinstance(then, float) else then == now


def differences(then, now, place=""):
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() - PROSE_KEYS:
            if key in now:
                yield from differences(then[key], now[key], f"{place}/{key}")
            else:
                yield f"{place}/{key} is gone"
    elif place.endswith("/printed/lines") and "\t" not in "".join(then):
        yield from report_differences(then, now)
    elif place == f"/files/{SUBMISSION}/lines" and "MODEL 1" not in then:
        yield from submission_differences(then, now)
    elif place.endswith("/columns") and isinstance(now, list) and len(now) > len(then):
        yield from differences(then, now[: len(then)], place)
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{place}/{number}")
    elif not same_scalar(then, now):
        yield f"{place} was {then!r}, and is {now!r}"


def submission_differences(then, now):
    """The changelog lists this break: under a heading, a MODEL line and scores of two decimals."""
    yield from differences([then[0], "MODEL 1", then[-1]], [*now[:2], now[-1]], "the heading")
    for old, new in zip(then[1:-1], now[2:-1], strict=True):
        (pair, score), (new_pair, new_score) = old.rsplit("\t", 1), new.rsplit("\t", 1)
        if pair != new_pair or abs(float(score) - float(new_score)) > 0.0055:
            yield f"{old!r} is now {new!r}"


def report_differences(then, now):
    """A report must still be printed. One line is a value or a sentence, and keeps its numbers."""
    if len(then) == 1:
        old, new = ([*map(float, NUMBER.findall(" ".join(lines)))] for lines in (then, now))
        yield from differences(old, new[: len(old)], "the printed numbers")


@pytest.mark.parametrize(("data", "steps"), list(frozen_pages()))
def test_a_page_gives_the_same_results(data, steps, tmp_path):
    names, changed = {"__name__": "__main__"}, []
    with manual.workplace(data, tmp_path):
        for step in steps:
            now = manual.run(step["source"], names, step["pinned"])
            assert "printed" in step["results"] or "printed" not in now, step["source"]
            if step["source"].startswith("hierisk inspect"):
                assert now["printed"], step["source"]
                continue
            changed += [f"{step['source']}: {each}" for each in differences(step["results"], now)]
            # Later steps evaluate the file as the release wrote it, with three decimals.
            if written := step["results"].get("files", {}).get(SUBMISSION):
                Path(SUBMISSION).write_text("\n".join(written["lines"]) + "\n")
    assert not changed, "\n".join(changed[:20])


@pytest.mark.parametrize(
    ("then", "now", "differs"),
    [
        ("id,risk\na,0.39", "id,risk,gap\na,0.3899999999999,0", False),
        ("id,risk\na,0.39", "id,risk\na,0.391", True),
        ("id,risk\na,0.39", "risk,id\n0.39,a", True),
        ("id,risk\na,0.39", "id,risk\na,0.39\nb,0", True),
        ("id,labels\na,EX:01", "id,labels\na,EX:1", True),
        ('{"optimal": true}', '{"optimal": 1}', True),
        ('{"risk": 0.5}', '{"loss": 0.5}', True),
        ("At least 90% of 267 rows", "Of new rows 90%, by 267 held out", False),
        ("At least 90% of 267 rows", "At least 90% of 400 rows", True),
        ("rows 5\nlabels 3", "3 labels\nin 5 rows\nand more", False),
        ("rows 5\nlabels 3", "", True),
        ("EX:01\t1.0", "EX:01 1.0", True),
    ],
)
def test_only_a_compatible_output_passes(then, now, differs):
    then, now = ({"printed": manual.parsed(text)} if text else {} for text in (then, now))
    assert any(differences(then, now)) == differs
