"""Each sample of scores, truth and data in the manual: what it gives, its limits, and damage."""

import html
import re
from collections import Counter
from pathlib import Path

import pytest
from scipy import sparse

import hierisk as hr
from tests.io.test_damage import damaged

pytestmark = pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")

H = hr.Hierarchy.from_edges([], nodes=["cat", "dog", "GO:1", "GO:2", "HP:1", "HP:2", 0, 1])
TRIALS = 30


def cells(ids, matrix, h):
    found = sparse.coo_array(matrix)
    return {(str(ids[row]), str(h.nodes[at])) for row, at in zip(*found.coords, strict=True)}


def scores(path):
    return cells(*hr.read_scores(path, H, missing="zero"), H)


def truth(path):
    return cells(*hr.read_labels(path, H), H)


def data(path):
    X, y, h = hr.read_dataset(path)
    assert X.shape[0] == len(y)
    return cells(range(1, len(y) + 1), y, h)


def samples_of_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")
    for title, read in {"Scores": scores, "Truth": truth, "Data sets": data}.items():
        rows = page.partition(f"| **[{title}]")[2].partition("\n| **")[0].partition("\n\n")[0]
        for row in rows.splitlines()[1:]:
            name, _, sample, result = (cell.strip() for cell in row.strip("|").split("|"))
            lines = [re.sub("^`|`$|</?code>", "", line) for line in sample.split("<br>")]
            text = "".join(html.unescape(line).replace("⇥", "\t") + "\n" for line in lines)
            pairs = set(re.findall("`([^`]+)`: `([^`]+)`", result))
            if pairs:
                yield f"{title}: {re.sub(r'[][]|[(].*[)]', '', name)}", (read, text, pairs)


SAMPLES = dict(samples_of_the_manual())
WHOLE = [n for n in SAMPLES if re.search("^Data sets|^Scores.*(JSON|fastText)", n)]


@pytest.fixture
def read(tmp_path):
    def read(name, content=None):
        reader, text, _ = SAMPLES[name]
        (path := tmp_path / "sample").write_bytes(text.encode() if content is None else content)
        return reader(path)

    return read


def test_the_manual_has_the_formats():
    for word in ("JSON", "fastText", "GAF", "GPAD", "gene2go", "HPOA", "libsvm", "MEKA", "Clus"):
        assert any(word in name for name in SAMPLES), word


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_of_the_manual(read, name):
    assert read(name) == SAMPLES[name][2]


@pytest.mark.parametrize(
    ("name", "limit"), [*((n, "LINE") for n in SAMPLES), *((n, "FILE") for n in WHOLE)]
)
def test_the_limits_on_size(read, monkeypatch, name, limit):
    monkeypatch.setenv(f"HIERISK_MAX_{limit}_BYTES", "4")
    with pytest.raises(hr.HieriskError, match=f"HIERISK_MAX_{limit}_BYTES"):
        read(name)


def test_the_limit_on_nesting(read):
    with pytest.raises(hr.HieriskError, match="HIERISK_MAX_NESTING"):
        read("Scores: JSON", b"[" * 2000 + b"]" * 2000)


@pytest.mark.parametrize(
    "name",
    [
        n
        for n in SAMPLES
        if re.search("Scores: JSON|Truth: JSON$|fastText|GPAD|gene2go|HPOA|svm|MEKA", n)
    ],
)
def test_damage_is_refused_or_changes_little(read, name):
    """One damaged place may leave a valid file, but never one with many new labels."""
    _, text, clean = SAMPLES[name]
    counts = Counter()
    for broken in damaged(text.encode(), name, TRIALS):
        try:
            found = read(name, broken)
        except hr.HieriskError as error:
            assert "sample" in str(error), broken  # noqa: PT017
            counts["refused"] += 1
        else:
            assert len({label for _, label in found} - {label for _, label in clean}) <= 1, broken
            assert len(found) <= len(clean) + 1, broken
            counts["read"] += 1
    assert counts.total() == TRIALS
    assert min(counts["refused"], counts["read"]) >= 1, counts
