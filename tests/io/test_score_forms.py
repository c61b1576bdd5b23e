"""Scores with named columns, in JSON and from fastText, and the guesses that are refused."""

import csv
import json

import pytest
from scipy import sparse

import hierisk as hr

pytestmark = pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")

H = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])
ROWS = {"p": {"pet": 0.9, "cat": 0.6}, "q": {"dog": 0.3}}
NUMBERED = dict(enumerate(ROWS.values(), 1))
TRIPLES = [(id, label, score) for id, row in ROWS.items() for label, score in row.items()]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        (path := tmp_path / "scores").write_text(text)
        ids, scores = hr.read_scores(path, H, **options)
        rows = sparse.csr_array(scores).toarray()
        return {
            id: {node: score for node, score in zip(H.nodes, row, strict=True) if score}
            for id, row in zip(ids, rows, strict=True)
        }

    return read


def table(header, row):
    return header + "".join(row.format(*triple) + "\n" for triple in TRIPLES)


def objects(row, label="label", score="score"):
    return [{label: name, score: value} for name, value in row.items()]


def lists(row, labels="labels"):
    return {labels: list(row), "scores": list(row.values())}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


NAMED = {"label_column": "GO/EC", "score_column": "sure"}
BY_NUMBER = {"id_column": 3, "label_column": 1, "score_column": 2}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (table("## by a tool\nProtein,GO/EC,sure,name\n", '{},{},{},"a, b"'), NAMED),
        (table("run,7,of,May\nProtein,GO/EC,sure,name\n", "{},{},{},x"), NAMED),
        (table("Protein,GO/EC,Score,name\n", "{},{},{},x"), {"label_column": "go/ec"}),
        (table("", "{1},{2},{0},x"), BY_NUMBER),
        (table("a,b,c,d\n", "{1},{2},{0},x"), BY_NUMBER),
        (table("id,label,score,p\n", "{},{},{},0.5"), {"score_column": "score"}),
        (table("", "{}|{}|{}"), {"delimiter": "|"}),
        (table("who,dog,0.95\n", "{},{},{}"), {"header": True, "layout": "long"}),
        (table("sep=;\nid;label;score\n", "{};{};{}"), {}),
        (table("category,id,term,score\n", "F,{},{},{}"), {}),
        (table("id,label,score,true_label\n", "{},{},{},cat"), {}),
        (
            {
                "model": "m",
                "predictions": [{"filepath": k, **lists(v, "classes")} for k, v in ROWS.items()],
            },
            {},
        ),
        (
            [
                {"id": k, "best": {"label": "cat", "score": 1}, "all": lists(v)}
                for k, v in ROWS.items()
            ],
            {},
        ),
        (
            [{"id": k, "a": objects(v), "b": objects(v, "class")} for k, v in ROWS.items()],
            {"label_column": "a.label"},
        ),
        (
            [{"doc": k, "x": objects(v, "n", "w")} for k, v in ROWS.items()],
            {"id_column": "doc", "label_column": "n", "score_column": "w"},
        ),
        (lines({"id": k, "text": "t", "cats": v} for k, v in ROWS.items()), {}),
        (lines({"id": k, **v} for k, v in ROWS.items()), {}),
        ([{"image_id": i, "category_id": c, "score": s} for i, c, s in TRIPLES], {}),
        (ROWS, {}),
        ({k: objects(v) for k, v in ROWS.items()}, {}),
        ({k: list(v.items()) for k, v in ROWS.items()}, {}),
    ],
)
def test_every_form_gives_the_same_scores(read, content, options):
    assert read(content, **options) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        "__label__pet 0.9 __label__cat 0.6\n__label__dog 0.3\n",
        [objects(row) for row in ROWS.values()],
        lines(objects(row) for row in ROWS.values()),
        lines({"sequence": "a text", **lists(row)} for row in ROWS.values()),
        list(ROWS.values()),
        lines(
            {"label": [f"__label__{k}" for k in row], "prob": [*row.values()]}
            for row in ROWS.values()
        ),
    ],
)
def test_rows_without_ids_are_numbered(read, content):
    assert read(content) == NUMBERED


@pytest.mark.parametrize("content", ["\n__label__cat 1.00001\n\n", [[], objects({"cat": 1}), []]])
def test_a_row_with_no_label_keeps_its_place(read, content):
    assert read(content) == {1: {}, 2: {"cat": 1}, 3: {}}


def test_one_list_is_one_row_or_the_best_label_of_each(read):
    assert read(objects(ROWS["p"]), layout="wide") == {1: ROWS["p"]}
    assert read(objects({"cat": 0.9}) * 2) == {1: {"cat": 0.9}, 2: {"cat": 0.9}}
    rising = objects({"cat": 0.1, "dog": 0.9})
    with pytest.raises(hr.HieriskError, match=r"layout='wide'.*layout='long'"):
        read(rising)
    assert read(rising, layout="wide") == {1: {"cat": 0.1, "dog": 0.9}}
    assert read(rising, layout="long") == {1: {"cat": 0.1}, 2: {"dog": 0.9}}


@pytest.mark.parametrize("content", ["p,pet,1.00001\np,cat,-1e-5\n", "p;pet;1,00001\n# x\n"])
def test_rounding_is_clipped(read, content):
    assert read(content) == {"p": {"pet": 1}}


@pytest.mark.parametrize("content", ["p,CAT,0.5\n", "id,CAT\np,0.5\n", {"p": {"CAT": 0.5}}])
def test_a_label_in_another_case_is_its_node_in_every_form(read, content):
    assert read(content, missing="zero") == {"p": {"cat": 0.5}}


@pytest.mark.parametrize(
    ("content", "cause", "remedy"),
    [
        (
            table("file_name,class,species,score\n", "{},pet,{},{}"),
            "label_column",
            {"label_column": "species"},
        ),
        (table("id,label,fine,score\n", "{},pet,{},{}"), "label_column", {"label_column": "fine"}),
        (table("tax_id,gene_id,term,score\n", "9,{},{},{}"), "id_column", {"id_column": "gene_id"}),
        (table("", "{1},{0},{2}"), "label_column", {"label_column": 1}),
        (table("Protein,GO/EC,sure,name\n", "{},{},{},x"), "label_column and score_column", NAMED),
        (table("id|label|score\n", "{}|{}|{}"), "delimiter", {"delimiter": "|"}),
        (table("id,label,prob,score\n", "{},{},0.5,{}"), "score_column", {"score_column": "score"}),
    ],
)
def test_a_doubt_is_refused_and_its_hint_leads_to_the_scores(read, content, cause, remedy):
    with pytest.raises(hr.HieriskError, match=cause):
        read(content)
    assert read(content, **remedy) == ROWS


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("p,cat,1.001\n", {}, r"outside \[0, 1\]"),
        ("id,label,score\np,cat,1\n", {"label_column": "lable"}, "did you mean 'label'"),
        ("p,cat,1\n", {"label_column": 2, "score_column": 2}, "the same column"),
        ("p,cat,1\n", {"delimiter": "||"}, "one ASCII character"),
        ("id,cat\np,1\n", {"label_column": "cat", "layout": "wide"}, "is for long scores"),
        ("__label__cat 0.5\n__label__dog\n", {}, "line 2: .*predict-prob"),
        ("__label__cat 0.5\n", {"id_column": "id"}, "does not apply"),
        ([objects(ROWS["p"]), [{"label": "cat"}]], {}, "row 2 is not like the other rows"),
        ([{"id": "p", **lists(ROWS["p"])}] * 2, {}, "row 2: the id 'p' is repeated"),
        (lines([objects({"cat": 0.5}), objects({"cat": None})]), {}, "line 2.*not a number"),
        (lines([objects({"cat": 0.5}), objects({"cow": 0.5})]), {}, "line 2: unknown label"),
        ([[0.1, 0.2, 0.7]], {}, "no labels with scores"),
        ("<!DOCTYPE html>\n<html>", {}, "scores"),
        ('<?xml version="1.0"?>\n<a/>', {}, "scores"),
        ("%%MatrixMarket matrix coordinate\n1 2 0.5\n", {}, "scores"),
        ("| id | cat |\n|---|---|\n| p | 1 |\n", {}, "scores"),
        ("[{'label': 'cat', 'score': 0.5}]", {}, "not valid JSON"),
        ("@relation r\n@attribute a numeric\n", {}, "scores"),
        (">p\nMKV\n", {}, "scores"),
    ],
)
def test_mistakes_are_named(read, content, options, cause):
    with pytest.raises(hr.HieriskError, match=cause):
        read(content, **options)


def test_a_long_cell_is_read_and_the_limit_of_the_process_stays(read):
    id = "x, " * 100_000 + "y"
    assert read(f'id,label,score\n# a\n"{id}",cat,0.5\n') == {id: {"cat": 0.5}}
    assert csv.field_size_limit() < len(id)
