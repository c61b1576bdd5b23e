import csv
import gzip
import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from hierisk import HieriskError
from hierisk.io import decisions
from hierisk.io.decisions import Target, decision_frame, write_decisions

AWKWARD = ["=1+1", "'=x", "@a", "-b", "a|b", "c\\", 'é,"q"', "two\nlines", "\tt", "01", "NA", "-5"]


def frame_of(ids, labels, nodes, container=np.asarray):
    risk = np.arange(len(ids)) / 3
    decision = SimpleNamespace(
        labels=container(np.array(labels, dtype=bool)),
        nodes=nodes,
        risk=risk,
        optimal=np.ones(len(ids), dtype=bool),
        suggestions=None,
        lower_bound=risk,
    )
    return decision_frame(pl.Series(ids), decision)


@pytest.fixture
def frames():
    count = len(AWKWARD)
    return [
        frame_of(["none"], np.zeros((1, count)), AWKWARD),
        frame_of(AWKWARD, np.triu(np.ones((count, count))), AWKWARD),
    ]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_labels_are_listed_in_column_order(container):
    frame = frame_of(["x", "y", "z"], [[1, 0, 1], [0, 0, 0], [0, 1, 0]], ["c", 7, "a"], container)
    assert frame["id"].to_list() == ["x", "y", "z"]
    assert frame["labels"].to_list() == [["c", "a"], [], ["7"]]


@pytest.mark.parametrize(
    ("name", "separator"), [("o.csv", ","), ("o.tsv", "\t"), ("o.csv.gz", ",")]
)
def test_text_tables_read_back_unchanged(tmp_path, frames, name, separator):
    write_decisions(frames, Target.choose(tmp_path / name))
    table = pl.read_csv(tmp_path / name, separator=separator).with_columns(
        id=decisions.unguard_formula(pl.col("id")),
        labels=decisions.split_labels(decisions.unguard_formula(pl.col("labels"))),
    )
    assert table.equals(pl.concat(frames))


@pytest.mark.parametrize("format", ["csv", "long"])
def test_no_cell_is_a_formula(tmp_path, frames, format):
    write_decisions(frames, Target.choose(tmp_path / "o.csv", format))
    with (tmp_path / "o.csv").open(newline="", encoding="utf-8") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert "'=1+1" in cells
    assert {cell for cell in cells if cell.startswith(tuple("=+-@\t"))} == {"-5"}


def test_every_short_text_survives_escaping():
    texts = [
        "".join(chars) for n in (1, 2, 3, 4) for chars in itertools.product("'=-1|\\ ", repeat=n)
    ]
    frame = pl.DataFrame({"labels": [[text, text] for text in texts]})
    cells = frame.select(labels=decisions.guard_formula(decisions.join_labels(pl.col("labels"))))
    back = cells.select(decisions.split_labels(decisions.unguard_formula(pl.col("labels"))))
    assert back.equals(frame)


def test_json_lines(tmp_path, frames):
    write_decisions(frames, Target.choose(tmp_path / "o.jsonl.gz"))
    with gzip.open(tmp_path / "o.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]
    assert list(rows[0]) == ["id", "labels", "risk", "optimal", "lower_bound"]
    assert rows == pl.concat(frames).to_dicts()


def test_parquet(tmp_path, frames):
    write_decisions(frames, Target.choose(tmp_path / "o.parquet"))
    assert pl.read_parquet(tmp_path / "o.parquet").equals(pl.concat(frames))


def test_long_rows_keep_a_row_without_labels(tmp_path):
    frame = frame_of(["x", "y"], [[0, 0], [1, 1]], ["a|b", "c"])
    write_decisions([frame], Target.choose(tmp_path / "o.tsv", "long"))
    assert (tmp_path / "o.tsv").read_text() == "id\tlabel\nx\t\ny\ta|b\ny\tc\n"


@pytest.mark.parametrize(
    ("name", "cause"), [("o.xls", "one of them with format"), ("o.parquet.gz", "drop the")]
)
def test_an_unusable_ending_is_refused(name, cause):
    with pytest.raises(HieriskError, match=cause):
        Target.choose(Path(name))


def test_a_named_format_overrides_the_ending():
    assert Target.choose(Path("o.txt"), "jsonl").format == "jsonl"
