"""Truth that is marked, ragged or oddly headed, annotations, and data sets as truth."""

import pytest

import hierisk as hr
from hierisk.io.truth import read_targets

pytestmark = pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")

H = hr.Hierarchy.from_edges([("pet", "cat"), ("pet", "dog"), ("GO:1", "GO:2")])
PETS = {"a": {"cat"}, "b": {"dog"}}
MARKED = "a,cat,{0}\na,dog,{1}\nb,cat,{1}\nb,dog,{0}\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (path := tmp_path / "truth").write_text(text)
        ids, y = hr.read_labels(path, H, ancestors=False, **options)
        return {
            id: {H.nodes[at] for at in row.nonzero()[0]}
            for id, row in zip(ids, y.toarray(), strict=True)
        }

    return read


@pytest.mark.parametrize("marks", ["10", ("True", "False"), "YN", ("1", "-1")])
@pytest.mark.parametrize("name", ["present", "true", "y", "target", "truth", "Confidence"])
def test_rows_marked_0_are_not_true(read, name, marks):
    assert read(f"id,label,{name}\n" + MARKED.format(*marks)) == PETS


@pytest.mark.parametrize(
    "text",
    [
        "name,label,target\n" + MARKED.format(1, 0),
        "who,what,present\n" + MARKED.format(1, 0),
        "id,term,qualifier\n" + MARKED.format("enables", "NOT|enables"),
        "".join(
            f'{{"id": "{id}", "label": "{label}", "present": {mark}}}\n'
            for id, label, mark in (
                row.split(",") for row in MARKED.format("true", "false").split()
            )
        ),
        "Exported in May, by hand\na,cat\nb,dog\n",
        "id,term,qualifier\na,cat,\nz,cat,NOT\nb,dog,\n",
        '{\n "a": ["cat"],\n "b": "dog"\n}',
        '{"a": ["cat"], "b": ["dog"]}',
        "name,tag\na,cat\nb,dog\n",
        "label,file_name,source\ncat,a,x\ndog,b,y\n",
    ],
)
def test_other_ways_to_say_the_same(read, text):
    assert read(text) == PETS


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        ("id,label,seen\n" + MARKED.format(1, 0), "mark_column=", {"mark_column": "seen"}),
        ("id,label,fold\na,cat,0\nb,dog,1\n", "mark_column='none'", {"mark_column": "none"}),
        ("id,pred_label,true_label\na,dog,cat\nb,dog,dog\n", "label_column", {"label_column": 3}),
        (
            "id,term,label\na,cat,1\na,dog,0\nb,cat,0\nb,dog,1\n",
            "label_column",
            {"label_column": "term", "mark_column": "label"},
        ),
        (
            "a,cat,true\na,dog,false\nb,cat,false\nb,dog,true\n",
            "mark_column",
            {"label_column": 2, "mark_column": 3},
        ),
        ("who,what\na,cat\nb,dog\n", "header=True", {"header": True}),
        ("id,category,kind\na,pet,cat\nb,pet,dog\n", "label_column", {"label_column": "kind"}),
        ("tax_id,gene_id,term\n9,a,cat\n9,b,dog\n", "id_column", {"id_column": "gene_id"}),
        ("a|cat\nb|dog\n", "delimiter", {"delimiter": "|"}),
        ("c,animals\na,cat\nb,dog\n", "unknown label 'animals'", {"header": True}),
    ],
)
def test_a_doubt_is_refused_and_its_hint_leads_to_the_labels(read, text, cause, remedy):
    with pytest.raises(hr.HieriskError, match=cause):
        read(text)
    assert read(text, **remedy) == PETS


@pytest.mark.parametrize("cell", ["n/a", "0.5", ""])
def test_one_odd_mark_is_an_error(read, cell):
    with pytest.raises(hr.HieriskError, match="line 6: a label must be marked 0 or 1"):
        read("id,label,present\n" + MARKED.format("1e0", "0.00") + f"c,cat,{cell}\n")


def test_a_late_0_is_seen(read):
    with pytest.raises(hr.HieriskError, match="may mark"):
        read("id,label,seen\n" + "a,cat,1\n" * 300 + "a,dog,0\n")


@pytest.mark.parametrize("gap", [",", "\t"])
@pytest.mark.parametrize("above", ["", "id,labels\n", "id,label\n", "My truth\n"])
def test_ragged_rows_are_all_read(read, above, gap):
    text = above + "a,cat\nb,dog,pet\nc,dog,cat\n"
    expected = {"a": {"cat"}, "b": {"dog", "pet"}, "c": {"dog", "cat"}}
    assert read(text.replace(",", gap)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,cat\nb,dog\nc,dog,cat\n", PETS | {"c": {"dog", "cat"}}),
        ("c\na,cat\nb,dog\n", PETS | {"c": set()}),
    ],
)
def test_one_row_of_another_length(read, text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a,catt\nb,dog\n", 1),
        ("alice,zebra\nbob,dog\n", 1),
        ("P1,GO:9\nA0A2,GO:2\n", 1),
        ("a,catt\nb,dog,pet\nc,dog,cat\n", 1),
        ("a,cat\nb,dog,zebra\nc,dog\n", 2),
    ],
)
def test_a_mistyped_label_is_an_error_wherever_it_stands(read, text, line):
    with pytest.raises(hr.HieriskError, match=f"line {line}: unknown label"):
        read(text)


def test_the_longest_row_may_come_late(read):
    text = "".join(f"p{at},cat\nq{at},cat,dog\n" for at in range(150)) + "z,pet,cat,dog\n"
    assert read(text)["z"] == {"pet", "cat", "dog"}


@pytest.mark.parametrize("id", ["1:100", "{7-a}", "<s>"])
def test_an_id_that_looks_like_another_format(read, id):
    assert read(f"{id}\tcat\nb\tdog\n") == {id: {"cat"}, "b": {"dog"}}


def test_labels_in_several_columns_or_with_a_named_separator(read):
    assert read("id,top,low\na,pet,cat\n", label_column="top,low") == {"a": {"pet", "cat"}}
    assert read("a,pet+cat\nb,dog\n", label_separator="+", header=False)["a"] == {"pet", "cat"}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('{ "words": ["x"], "label": ["cat"], "tags": []}\n{"label": ["dog"]}\n', {}),
        ('{"x": 0, "target": "pet/cat"}\n{"x": 1, "target": "pet/dog"}\n', {}),
        ('{"labels": [["pet", "cat"]]}\n{"labels": [["pet", "dog"]]}\n', {}),
        ("__label__cat it purrs\n__label__dog\n", {}),
        ("@relation r\n@attribute c hierarchical pet/cat,pet/dog\n@data\npet/cat\npet/dog\n", {}),
        ("size,title,labels\n2,x,cat\n7,y,dog\n", {"id_column": "none"}),
    ],
)
def test_a_data_set_is_truth_for_its_numbered_rows(read, text, options):
    assert read(text, **options) == {"1": {"cat"}, "2": {"dog"}}


FACTS = [("P1", "GO:1", False, "IDA"), ("P2", "GO:1", True, "IDA"), ("P2", "GO:2", False, "IEA")]
ECO = {"IDA": "ECO:0000314", "IEA": "ECO:0000501", "ND": "ECO:0000307"}
ANNOTATIONS = {
    "GAF": ("!gaf-version: 2.2\n", "D,{id},s,{no}enables,{term},R,{code},,F,,,p,t,1,D,,", "NOT|"),
    "GPAD 1": ("!gpa-version: 1.1\n", "D,{id},{no}enables,{term},R,{eco},,,20200101,D,,", "NOT|"),
    "GPAD 2": ("!gpad-version: 2.0\n", "D:{id},{no},RO:1,{term},R,{eco},,,2020-01-01,D,,", "NOT"),
    "bare GPAD": ("", "D,{id},{no}enables,{term},R,ECO:9,,,20200101,D,,go_evidence={code}", "NOT|"),
    "gene2go": (
        "#tax_id,GeneID,GO_ID,Evidence,Qualifier,GO_term,PubMed,Category\n",
        "9606,{id},{term},{code},{no}enables,a name,-,Function",
        "NOT ",
    ),
    "HPOA": (
        "#version: 1\ndatabase_id,disease_name,qualifier,hpo_id,reference,evidence\n",
        '{id},a "name,{no},{term},R,{code}',
        "NOT",
    ),
    "HPOA by frequency": (
        "#DatabaseID,DiseaseName,Qualifier,HPO_ID,Evidence,Frequency,Aspect\n",
        "{id},a name,,{term},{code},{no},P",
        "0/12",
    ),
}


def annotations(kind, facts=(*FACTS, ("P3", "GO:1", False, "ND"))):
    header, row, negation = ANNOTATIONS[kind]
    rows = (
        row.format(id=id, term=term, no=negation * denied, code=code, eco=ECO[code]) + "\n"
        for id, term, denied, code in facts
    )
    return (header + "".join(rows)).replace(",", "\t")


@pytest.mark.parametrize("kind", ANNOTATIONS)
def test_annotations_leave_out_what_is_denied_or_has_no_data(read, kind):
    with pytest.warns(hr.HieriskWarning) as notes:
        assert read(annotations(kind)) == {"P1": {"GO:1"}, "P2": {"GO:2"}}
    said = " ".join(str(note.message) for note in notes)
    assert "1 row qualified NOT" in said
    assert "1 row with the evidence ND" in said
    assert read(annotations(kind), evidence="ida,ND") == {"P1": {"GO:1"}, "P3": {"GO:1"}}


def test_the_id_of_an_annotation_can_be_its_symbol(read):
    assert read(annotations("GAF"), id_column=3) == {"s": {"GO:1", "GO:2"}}
    with pytest.raises(hr.HieriskError, match="does not apply"):
        read(annotations("GAF"), label_column=3)


def test_a_fasta_name_gives_its_accession(tmp_path, notes):
    (path := tmp_path / "targets").write_text(">sp|P1|A_HUMAN a protein\nMK\n>T2 9606\nMK\n")
    assert read_targets(path).to_list() == ["P1", "T2"]
    assert len(notes) == 1
    assert read_targets(path, whole_names=True).to_list() == ["sp|P1|A_HUMAN", "T2"]
