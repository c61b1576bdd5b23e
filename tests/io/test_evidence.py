"""What no option, signature, header or shape explains is refused, with advice that works."""

import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import sparse

import hierisk as hr

pytestmark = pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")

H = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog")])


def refusal(read, *arguments, **options):
    with pytest.raises(hr.HieriskError) as caught:
        read(*arguments, **options)
    return str(caught.value)


def size(h):
    return len(h), len(h.edges)


def test_a_refusal_shows_the_first_rows_with_numbered_columns(saved):
    message = refusal(hr.read_hierarchy, saved("Kind,Sort,Remark\nfruit,pear,sweet\n"))
    assert message.splitlines()[1:] == [
        "  (1)    (2)   (3)",
        "  Kind   Sort  Remark",
        "  fruit  pear  sweet",
    ]
    assert "format=" not in message


@pytest.mark.parametrize("name", ["sample_id", "SampleID", "accession", "Id"])
def test_an_id_is_an_id_to_every_reader(saved, name):
    path = saved(f"{name},x,label\n11,0.5,cat\n12,0.1,dog\n")
    assert hr.read_dataset(path).X.tolist() == [[0.5], [0.1]]
    assert hr.read_labels(path, H)[0] == ["11", "12"]
    assert hr.read_scores(saved(f"{name},label,score\n11,cat,0.5\n"), H)[0] == ["11"]


def test_a_feature_that_is_named_like_an_id_is_not_lost(saved):
    path = saved("x,store_id,label\n0.5,7,cat\n0.1,7,dog\n")
    assert "id_column='none'" in refusal(hr.read_dataset, path)
    assert hr.read_dataset(path, id_column="none").X.tolist() == [[0.5, 7], [0.1, 7]]


def test_tags_with_spaces_between_them(saved):
    path = saved("photo,tags\na,sea sky\nb,sea\nc,sky rock sea\nd,rock sky\n")
    assert "give ' ' to label_separator=" in refusal(hr.read_dataset, path)
    _, y, h = hr.read_dataset(path, label_separator=" ")
    assert (h.nodes, y.sum()) == (("rock", "sea", "sky"), 8)
    assert (hr.read_labels(path, h)[1].toarray() == y).all()
    assert len(hr.read_dataset(path, label_separator="|").hierarchy) == 4
    assert len(hr.read_dataset(saved("x,label\n1,New York\n2,York\n3,Old Town\n")).hierarchy) == 3


def test_a_data_set_without_a_header(saved):
    path = saved(
        "So good\t2\tk1\nThanks.\t0,2\tk2\nOh no\t1\tk3\nThanks.\t0\tk4\nNo, no\t1,2\tk5\n"
    )
    message = refusal(hr.read_dataset, path)
    assert all(option in message for option in ("header=False", "label_column=", "id_column="))
    columns = {"label_column": 2, "id_column": 3, "header": False}
    X, y, h = hr.read_dataset(path, **columns)
    assert (X.shape, h.nodes, y.sum(axis=0).tolist()) == ((5, 1), ("0", "1", "2"), [2, 2, 3])
    assert "label_column=" in refusal(hr.read_labels, path, h, unknown="drop")
    ids, labels = hr.read_labels(path, h, **columns)
    assert (ids[0], labels.toarray().tolist()) == ("k1", y.tolist())


TYPES = "Broad,Fine\nB,Naive\nB,Memory\nT,Helper\nT,Killer\n"
NOTES = "".join(f"{line},remark {at}\n" for at, line in enumerate(TYPES.splitlines()))


@pytest.mark.parametrize("content", [TYPES, NOTES])
def test_a_header_with_unknown_names_never_becomes_nodes(saved, content):
    path = saved(content)
    assert ("header=True" if content == TYPES else "level_columns=") in refusal(
        hr.read_hierarchy, path
    )
    for by_number in ({"level_columns": [1, 2]}, {"parent_column": 1, "id_column": 2}):
        assert "header=True" in refusal(hr.read_hierarchy, path, **by_number)
        assert size(hr.read_hierarchy(path, **by_number, header=True)) == (6, 4)
    assert size(hr.read_hierarchy(path, level_columns="Broad,Fine")) == (6, 4)
    assert size(hr.read_hierarchy(path, parent_column="Broad", id_column="fine")) == (6, 4)


def test_a_repeated_header_is_skipped_in_any_case_by_every_reader(saved):
    assert hr.read_hierarchy(saved("parent,child\npet,cat\nPARENT,Child\npet,dog\n")) == H
    assert hr.read_labels(saved("id,label\na,cat\nID,LABEL\nb,dog\n"), H)[0] == ["a", "b"]
    digits = hr.Hierarchy.from_edges([], nodes=["0", "1"])
    assert hr.read_scores(saved("id,0,1\na,0.5,1\nId,0,1\nb,0,1\n"), digits)[0] == ["a", "b"]


def test_prose_in_a_cell_is_no_yaml(saved):
    content = 'code,title,note\n1,Makers,"Such as:\n- bakers\n11 Smiths"\n11,Bakers,"Tasks:\n- x"\n'
    path = saved(content)
    assert "format='codes'" in refusal(hr.read_hierarchy, path)
    assert hr.read_hierarchy(path, format="codes").edges == (("1", "11"),)


def test_reports_of_abundance_are_no_edge_lists(saved):
    report = saved(
        " 90.00\t90\t0\t-\t1\troot\n 90.00\t90\t5\tD\t2\t  A\n 55.00\t55\t5\tP\t12\t    B\n"
    )
    assert "format=" not in refusal(hr.read_hierarchy, report)
    refusal(hr.read_hierarchy, report, format="outline")
    clades = saved("d_A\t90\nd_A|p_B\t60\nd_A|p_B|c_C\t30\nd_A|p_B|c_D\t30\nd_A|p_E\t30\n")
    message = refusal(hr.read_hierarchy, clades)
    assert "level_columns=" in message
    assert "format=" not in message
    assert size(hr.read_hierarchy(clades, level_columns=[1])) == (5, 4)


def test_the_parents_of_leaf_codes_are_added(saved):
    path = saved("code,title\n001.0,One\n001.1,Two\n002.0,Three\n")
    assert "sep=" in refusal(hr.read_hierarchy, path, format="codes")
    h = hr.read_hierarchy(path, format="codes", sep=".")
    assert h.edges == (("001", "001.0"), ("001", "001.1"), ("002", "002.0"))


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(("cell", "cause"), [("#N/A", "#N/A"), ('="cat"', "formula has no value")])
def test_a_failed_formula_is_no_empty_cell(saved, cell, cause):
    truth = saved(workbook(["id", "label"], ["a", "dog"], ["b", cell]))
    assert f"row 3: {cause}" in refusal(hr.read_labels, truth, H).replace("a formula", "formula")
    tree = saved(workbook(["id", "parent_id"], ["pet", None], ["cat", cell]))
    assert cause in refusal(hr.read_hierarchy, tree)
    assert hr.read_labels(saved(workbook(["id", "label"], ["b", "cat"])), H)[1].nnz == 2


def test_an_error_cell_means_the_same_in_a_workbook_and_in_text(saved):
    assert "#N/A" in refusal(hr.read_hierarchy, saved("id,parent_id\npet,\ncat,#N/A\n"))
    rows = ["x", "label"], ["#N/A", "cat"], [2.5, "dog"]
    assert np.isnan(hr.read_dataset(saved(workbook(*rows))).X[0, 0])


def test_a_frame_saved_by_columns_is_not_transposed(saved):
    frame = pd.DataFrame([[0.9, 0.8, 0.1], [0.9, 0.1, 0.7]], columns=H.nodes)
    path = saved(frame.to_json())
    assert "layout='wide'" in refusal(hr.read_scores, path, H)
    ids, scores = hr.read_scores(path, H, layout="wide")
    assert (ids, scores.toarray().tolist()) == (["0", "1"], frame.to_numpy().tolist())


def test_records_with_a_path(saved):
    leaves = [{"id": at, "path": f"Top > Mid > n{at}", "new": True} for at in range(300)]
    path = saved(json.dumps({"departments": ["Top"], "leaves": leaves}))
    for format in ("auto", "paths"):
        assert "level_columns=" in refusal(hr.read_hierarchy, path, format=format)
    h = hr.read_hierarchy(path, level_columns="path")
    assert (size(h), h.aliases["7"]) == ((302, 301), "Top > Mid > n7")


def test_the_depth_of_a_path_is_limited(saved, monkeypatch):
    deep = "/".join(map(str, range(600)))
    path = saved(deep)
    assert "HIERISK_MAX_NESTING" in refusal(hr.read_hierarchy, path)
    assert "HIERISK_MAX_NESTING" in refusal(hr.read_dataset, saved(f"x,label\n1,{deep}\n", "data"))
    monkeypatch.setenv("HIERISK_MAX_NESTING", "600")
    assert hr.read_hierarchy(path).depth == 600


def test_a_json_array_of_records_is_a_table(saved):
    records = [{"id": "a", "x": 1.5, "labels": ["cat"]}, {"id": "b", "x": 2, "labels": ["dog"]}]
    ids, y = hr.read_labels(path := saved(json.dumps(records, indent=1)), H)
    assert (ids, y.toarray().tolist()) == (["a", "b"], H.encode(["cat", "dog"]).tolist())
    assert hr.read_dataset(path).X.tolist() == [[1.5], [2]]


def test_the_top_k_in_columns_of_their_own(saved):
    path = saved("ticket,top_1,top_2,p_1,p_2\n1,cat,dog,0.45,0.4\n2,dog,,0.9,\n")
    assert "label_column and score_column" in refusal(hr.read_scores, path, H)
    ids, scores = hr.read_scores(path, H, label_column="top_1,top_2", score_column="p_1,p_2")
    assert (ids, scores.toarray().tolist()) == (["1", "2"], [[0, 0.45, 0.4], [0, 0, 0.9]])


def test_a_sparse_matrix_keeps_its_empty_rows(tmp_path):
    values = np.array([[0.1, 0.8, 0], [0, 0, 0]])
    sparse.save_npz(path := tmp_path / "m.npz", sparse.coo_array(values))
    assert "classes" in refusal(hr.read_scores, path, H)
    classes = ["dog", "cat", "pet"]
    assert (hr.read_scores(path, H, classes=classes)[1].toarray() == values[:, ::-1]).all()
    assert "0.1 is no mark" in refusal(
        lambda *given: hr.read_labels(*given, classes=classes), path, H
    )
    sparse.save_npz(path, sparse.coo_array(values * 10))
    y = hr.read_labels(path, H, classes=classes, ancestors=False)[1]
    assert (y.toarray() == (values[:, ::-1] > 0)).all()


def test_scores_are_not_taken_for_truth(saved):
    path = saved("a,cat,0.9\na,dog,0.1\nb,dog,0.7\n")
    assert "holds no labels" in refusal(hr.read_labels, path, H, unknown="drop")


@pytest.mark.parametrize(
    ("name", "content"),
    [("t.yml", "pet: [cat, dog]"), ("t.taxonomy", "Root\tpet\npet\tcat\npet\tdog")],
)
def test_a_suffix_tells_the_format(saved, name, content):
    assert hr.read_hierarchy(saved(content, name)) == H


@pytest.mark.parametrize(
    ("name", "options", "nodes", "edges"),
    [
        ("google-categories.json.gz", {}, 5595, 5574),
        ("retailrocket-category-tree.csv", {}, 1669, 1644),
        ("woltka-lineages.txt", {}, 319, 318),
        ("dada2-taxa.csv.gz", {}, 696, 694),
        ("reactome-relations.txt.gz", {}, 23621, 23796),
        ("pizza.owl.gz", {}, 99, 98),
        ("ebay-categories.json.gz", {"level_columns": "path"}, 17104, 17070),
        ("icd9-descriptions.csv.gz", {"format": "codes", "sep": "."}, 14567 + 1234, 14567),
    ],
)
def test_hierarchies_as_other_tools_wrote_them(data, name, options, nodes, edges):
    path = data / "files" / name
    assert size(hr.read_hierarchy(path, **options)) == (nodes, edges)
    if options:
        assert f"{next(iter(options))}=" in refusal(hr.read_hierarchy, path)


def test_other_files_as_other_tools_wrote_them(data):
    assert "format=" not in refusal(hr.read_hierarchy, data / "files" / "kraken.report.gz")
    y = hr.read_dataset(data / "files" / "planet-train.csv.gz", label_separator=" ").y
    assert (y.shape, y.sum()) == ((40479, 17), 116205)
    path = data / "files" / "kaggle-leaf-submission.csv.gz"
    species = hr.Hierarchy.from_edges([], nodes=list(pd.read_csv(path, nrows=1))[1:])
    assert hr.read_scores(path, species, softmax=True)[1].shape == (594, 99)
    flat = hr.Hierarchy.from_edges([], nodes=list(map(str, range(20))))
    scores = hr.read_scores(data / "files" / "pecos-Yt_pred.npz", flat, classes=flat.nodes)[1]
    y = hr.read_labels(data / "files" / "pecos-Yt.npz", flat, classes=flat.nodes)[1]
    assert (scores.shape, scores.nnz, y.shape, y.nnz) == ((2, 20), 40, (2, 20), 2)
