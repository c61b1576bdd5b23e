import csv
import gzip
import json

import numpy as np
import polars as pl
import pytest

from hierisk import HieriskError
from hierisk.io.sequences import SequenceOptions, read_sequences

TOKENS = ['"', "#", ",", "NA", "=", "", '"a"', '""', "007", "it's", '"']
ROWS = [[f"s{at // 4}", token, "0.25", "0.75"] for at, token in enumerate(TOKENS)]
HEADER = ["id", "token", "a", "b"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scores"


def read(path, **request):
    with read_sequences(path, SequenceOptions(**request)) as sequences:
        return sequences


@pytest.mark.parametrize("form", [",", ";", "\t", "bare", "parquet"])
def test_tokens_survive(path, form):
    if form == "bare":
        path.write_text("".join("\t".join(row) + "\n" for row in [HEADER, *ROWS]))
    elif form == "parquet":
        pl.DataFrame(ROWS, schema=HEADER, orient="row").write_parquet(path)
    else:
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter=form).writerows([HEADER, *ROWS])
    found = read(path)
    assert found.tokens.to_list() == TOKENS
    assert found.lengths.tolist() == [4, 4, 3]
    assert found.values.tolist() == [[0.25, 0.75]] * len(TOKENS)


@pytest.mark.parametrize(
    ("text", "given", "symbols"),
    [
        ("id,token,0,1\ns,x,0.25,0.75", None, "01"),
        ("s,x,0.25,0.75", "ab", "ab"),
        ('s " 0.25 0.75\ns x 0.25 0.75', "ab", "ab"),
        ('s " 0.25 0.75\n\n# the next token\n\ns x 0.25 0.75\n\ns " 0.25 0.75', "ab", "ab"),
        ('# text = "x"\ns\t"\t0.25\t0.75\n# text = "y"\ns\ty\t0.25\t0.75', "ab", "ab"),
        ("id,token,p\ns,x,0.75", None, "01"),
        ("id,a,b\ns,0.25,0.75", None, "ab"),
        (",id,token,a,b\n0,s,x,25%,75%", None, "ab"),
        ("id;token;a;b\ns;x;0,25;0,75", None, "ab"),
        ("id,token,gold,b,a\ns,x,a,0.75,0.25", "ab", "ab"),
        ('{"id": "s", "probabilities": [[0.25, 0.75]]}', "ab", "ab"),
        ('{"id": "s", "probabilities": [0.75]}', None, "01"),
        ('```json\n# run 3\n{"id": "s", "probabilities": [0.75]}\n```', None, "01"),
        ('[{"id": "s", "probabilities": [{"b": 0.75, "a": 0.25}]}]', "ab", "ab"),
    ],
)
def test_layouts(path, text, given, symbols):
    path.write_text(text)
    found = read(path, symbols=given and list(given))
    assert found.ids.to_list() == ["s"]
    assert (found.values[0].tolist(), found.symbols) == ([0.25, 0.75], tuple(symbols))


def test_mappings_may_omit_and_reorder_symbols(path):
    scores = [[{"a": 1}], [], [{"c": 0.75, "a": 0.25}, {"b": 1}]]
    path.write_text("\n".join(json.dumps({"probabilities": each}) for each in scores))
    found = read(path, symbols=["a", "b", "c"])
    assert found.values.tolist() == [[1, 0, 0], [0.25, 0, 0.75], [0, 1, 0]]
    assert found.lengths.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,token,a,b\ns,x,0.5,0.5\nt,y,oops,1", "line 3, column 'a': sequence 't' has 'oops'"),
        ("id,token,a,b\ns,x,1,0\nt,y,1,0\ns,z,1,0", "line 4: sequence 's' starts a second time"),
        ("id,token,a,a\ns,x,1,0", "repeat 'a'"),
        ("id,token,a,b\n", "no tokens"),
        ('{"probabilities": [1]}\n{"probabilities": [', "line 2, column 20: not valid JSON"),
        ('{"id": "s", "tokens": [], "probabilities": [1]}', "line 1: sequence 's' needs a list"),
        ('{"id": "s", "probabilities": [[1, 0], [1]]}', "of sequence 's' must have"),
    ],
)
def test_errors_name_the_place(path, text, message):
    path.write_text(text)
    with pytest.raises(HieriskError, match=message):
        read(path)


def test_arrays(tmp_path):
    path = tmp_path / "p.npy"
    np.save(path, np.asfortranarray([[0.25, 1], [0, 0.5]]))
    whole = path.read_bytes()
    path.write_bytes(gzip.compress(whole))
    assert read(path).values.tolist() == [[0.75, 0.25], [0, 1], [1, 0], [0.5, 0.5]]
    for size in range(6, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(HieriskError, match="truncated or damaged"):
            read(path)
    for array, message in [([{}], "pickled"), (["a"], "not real numbers"), ([0.5], "has shape")]:
        np.save(path, np.array(array))
        with pytest.raises(HieriskError, match=message):
            read(path)
