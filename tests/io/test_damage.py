"""Damaged and truncated input gives a HieriskError or a correct read."""

import gzip
import io
import json
import random
from collections import Counter

import numpy as np
import polars as pl
import pytest

import hierisk as hr
from hierisk.io.columns import TableOptions
from hierisk.io.sequences import SequenceOptions, read_sequences
from hierisk.io.source import open_source
from hierisk.io.tables import open_table
from tests.io.readers import SAMPLES, H, cells, read_gaf
from tests.io.test_saved_forms import text, workbook

TRIALS = 40
NOISE = [
    b'"',
    b",",
    b"\t",
    b"\n",
    b"\r",
    b" ",
    b"\0",
    b"\xff",
    b"{",
    b"]",
    b"-",
    b"%",
    b"e999",
    b"#",
]


def table(path):
    with open_source(path) as source:
        return open_table(source, TableOptions(header=False), lambda _: 0).read().cells.rows()


def gaf(path):
    found = read_gaf(path, H, unknown="error")
    return set(cells(found.ids, found.labels))


def sequences(path):
    with read_sequences(path, SequenceOptions()) as found:
        return found.values.tolist()


def dataset(path):
    X, y, _ = hr.read_dataset(path)
    X = X.rows() if isinstance(X, pl.DataFrame) else X.toarray() if hasattr(X, "nnz") else X
    return [(list(x), int(labels.sum())) for x, labels in zip(X, y, strict=True)]


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


ARFF = "@RELATION r\n@ATTRIBUTE a numeric\n@ATTRIBUTE class hierarchical x,x/1,y\n@DATA\n"
WIDE = SAMPLES["wide scores"]
TEXTS = {kind: (sample.read, text(sample.rows)) for kind, sample in SAMPLES.items()} | {
    "table": (table, text(WIDE.rows, "\t")),
    "GAF": (
        gaf,
        "!gaf-version: 2.2\n"
        + "".join(f"D\tp{node}\ts\t\t{node}\tR\tIDA\t\tF\t\t\tp\tt\t1\tD\t\t\n" for node in H),
    ),
    "ARFF": (dataset, ARFF + "0.5,x/1\n1.5,y\n2.5,x@y\n"),
    "sparse ARFF": (dataset, ARFF + "{0 0.5,1 x/1}\n{1 y}\n{0 2.5,1 x@y}\n"),
    "JSON data": (dataset, json_lines({"a": at / 4, "labels": ["x/1", "y"]} for at in range(4))),
    "tokens": (sequences, "id,token,a,b\n" + "s,x,0.25,0.75\nt,y,0.5,0.5\nu,z,0.75,0.25\n"),
    "JSON tokens": (sequences, json_lines({"id": id, "scores": [[0.25, 0.75]]} for id in "stu")),
}
FRAME = pl.DataFrame(WIDE.rows[1:], schema=WIDE.rows[0], orient="row")
SEALED = {
    f"{kind} in gzip": (read, gzip.compress(x.encode(), mtime=0))
    for kind, (read, x) in TEXTS.items()
}
SEALED["xlsx"] = (WIDE.read, workbook(WIDE.rows))
UNSEALED = {kind: (read, content.encode()) for kind, (read, content) in TEXTS.items()}
BINARY = {
    "Parquet": (WIDE.read, saved(FRAME.write_parquet)),
    "npy": (sequences, saved(lambda file: np.save(file, np.full((2, 3, 2), 0.5)))),
}


@pytest.fixture
def attempt(tmp_path):
    def attempt(read, content):
        """What was read, or None for an error that names the file."""
        (path := tmp_path / "sample").write_bytes(content)
        try:
            return read(path)
        except hr.HieriskError as error:
            assert "sample" in str(error), content  # noqa: PT017
            return None
        except BaseException as error:
            error.add_note(repr(content))
            raise

    return attempt


def damaged(content, seed, trials=TRIALS):
    rng = random.Random(seed)
    for _ in range(trials):
        at = rng.randrange(len(content))
        yield rng.choice(
            [
                content[:at],
                content[:at] + rng.choice(NOISE) + content[at:],
                content[:at] + rng.choice(NOISE) + content[at + 1 :],
                content[:at] + content[at + rng.randint(1, 9) :],
                content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :],
            ]
        )


def outcomes(attempt, read, content, variants):
    """How many variants were refused, read as the clean file is, or read as something else."""
    clean = attempt(read, content)
    assert clean
    results = (attempt(read, broken) for broken in variants if broken != content)
    return Counter(
        "refused" if found is None else "same" if found == clean else "other" for found in results
    )


@pytest.mark.parametrize("kind", SEALED)
def test_damage_under_a_checksum_is_refused_or_harmless(attempt, kind):
    read, content = SEALED[kind]
    trials = 200 if kind == "xlsx" else TRIALS
    # Both gzip and zip keep a time where no checksum covers it.
    clock = 10 if kind == "xlsx" else 4
    redated = [content[:clock] + bytes([tick]) + content[clock + 1 :] for tick in (1, 2, 3)]
    # The first byte of gzip's signature alone is a text of one character.
    variants = [broken for broken in damaged(content, kind, trials) if len(broken) > 1]
    counts = outcomes(attempt, read, content, redated + variants)
    assert counts["other"] == 0
    assert counts["same"] >= len(redated)
    assert counts["refused"] >= 0.8 * trials


@pytest.mark.parametrize("kind", UNSEALED | BINARY)
def test_other_damage_never_crashes(attempt, kind):
    """It may leave another valid file, so what is read is counted, and cannot be compared."""
    read, content = (UNSEALED | BINARY)[kind]
    trials = 200 if kind in BINARY else TRIALS
    counts = outcomes(attempt, read, content, damaged(content, kind, trials))
    assert counts.total() >= 0.9 * trials
    assert counts["refused"] >= trials / 8
    assert counts["same"] + counts["other"] >= 3


@pytest.mark.parametrize("kind", BINARY)
def test_truncated_binary_is_refused(attempt, kind):
    read, content = BINARY[kind]
    for end in random.Random(kind).sample(range(len(content)), TRIALS):
        assert attempt(read, content[:end]) is None


@pytest.mark.parametrize(
    "kind", [kind for kind in TEXTS if "edges" not in kind and "ids" not in kind]
)
def test_truncated_text_keeps_its_whole_rows(attempt, kind):
    """A cut between rows keeps those before it, and a cut within a row may change only that row."""
    read, content = UNSEALED[kind]
    whole, counts = facts(attempt(read, content)), Counter()
    later = range(len(content) // 2, len(content))
    between = [end for end in later if content[end - 1] == ord("\n")]
    within = random.Random(kind).sample(sorted({*later} - {*between}), TRIALS // 4)
    for end in between[-5:]:
        if (found := attempt(read, content[:end])) is not None:
            assert set(facts(found)) <= set(whole), content[:end]
            assert 0 < len(facts(found)) < len(whole)
            counts["kept"] += 1
    for end in within + [end - 1 for end in between[-3:]]:
        found = attempt(read, content[:end])
        before = attempt(read, content[: content.rfind(b"\n", 0, end) + 1])
        if found is None:
            counts["refused"] += 1
        elif before:
            assert set(facts(before)) <= set(facts(found)), content[:end]
            assert len(facts(found)) <= len(whole)
            counts["compared"] += 1
    assert counts["refused"] >= 2
    if kind == "costs":  # every node needs one, so a lost row is always seen
        assert counts["kept"] == counts["compared"] == 0
    else:
        assert min(counts["kept"], counts["compared"]) >= 1


def facts(result):
    if isinstance(result, tuple):
        return [fact for part in result for fact in facts(part)]
    return list(map(repr, result.items() if isinstance(result, dict) else result))
