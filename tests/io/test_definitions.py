"""Formats are read as their own definitions say."""

import json

import numpy as np
import pytest

import hierisk as hr

pytestmark = pytest.mark.filterwarnings("ignore::hierisk.HieriskWarning")

OBO = "[Term]\nid: X:1\n[Term]\nid: X:2\n[Term]\nid: X:3\n"
TURTLE = """@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix o: <http://purl.obolibrary.org/obo/> .
"""
CLASSES = TURTLE + "o:X_1 a owl:Class . o:X_2 a owl:Class . o:X_3 a owl:Class .\n"
PART_OF = "[ a owl:Restriction; owl:onProperty o:BFO_0000050; {} ]"
DEFINITION = {
    "definedClassId": "X:3",
    "genusIds": ["X:2"],
    "restrictions": [{"propertyId": "BFO:0000050", "fillerId": "X:1"}],
}
NODES = [{"id": f"X:{number}", "type": "CLASS"} for number in (1, 2, 3)]


@pytest.mark.parametrize(
    "content",
    [
        OBO + "intersection_of: X:2 ! genus\nintersection_of: part_of X:1\n",
        json.dumps({"graphs": [{"nodes": NODES, "logicalDefinitionAxioms": [DEFINITION]}]}),
        CLASSES
        + "o:X_3 owl:equivalentClass [ owl:intersectionOf ( o:X_2 "
        + PART_OF.format("owl:someValuesFrom o:X_1")
        + " ) ] .",
    ],
    ids=["obo", "json", "turtle"],
)
def test_a_class_that_is_defined_by_an_intersection_is_no_root(read_text, content):
    assert set(read_text(content).edges) == {("X:2", "X:3"), ("X:1", "X:3")}
    assert read_text(content, relations="is_a").edges == (("X:2", "X:3"),)


@pytest.mark.parametrize(
    ("obo", "owl", "count", "is_edge"),
    [
        ("cardinality", "qualifiedCardinality", 1, True),
        ("minCardinality", "minQualifiedCardinality", 2, True),
        ("minCardinality", "minQualifiedCardinality", 0, False),
        ("maxCardinality", "maxQualifiedCardinality", 1, False),
    ],
)
def test_only_at_least_one_makes_an_edge(read_text, obo, owl, count, is_edge):
    restriction = PART_OF.format(f"owl:onClass o:X_1; owl:{owl} {count}")
    for content in (
        OBO + f'relationship: part_of X:1 {{{obo}="{count}"}}\n',
        CLASSES + f"o:X_3 rdfs:subClassOf {restriction} .",
    ):
        assert read_text(content).edges == (("X:1", "X:3"),) * is_edge


def test_a_lower_bound_beside_an_upper_one_makes_an_edge(read_text):
    link = 'relationship: part_of X:1 {maxCardinality="2", minCardinality="1"}\n'
    assert read_text(OBO + link).edges == (("X:1", "X:3"),)


def test_iris_with_the_same_end_are_two_nodes(read_text):
    food, tool = "http://example.org/food/c_2", "http://example.org/tool/c_2"
    h = read_text(TURTLE + f"<{food}> skos:broader o:X_1 . <{tool}> skos:broader o:X_2 .")
    assert set(h.edges) == {("X:1", food), ("X:2", tool)}
    nodes, edges = [{"id": food}, {"id": tool}], [{"sub": tool, "pred": "is_a", "obj": food}]
    assert read_text(json.dumps({"nodes": nodes, "edges": edges})).edges == ((food, tool),)


@pytest.mark.parametrize("support", [95, 100])
def test_supports_under_a_named_root_are_no_names(read_text, support):
    h = read_text(f"((a:1,b:1){support}:1,((c:1,d:1)100:1,e:1)80:1)Root;")
    assert set(h.nodes) == {"Root", "a+b", "c+e", "c+d", *"abcde"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("GAF", "{}\t7\ts\tenables\t{}\tR\tIDA\t\tF\t\t\tprotein\ttaxon:1\t20240101\tDB\t\t\n"),
        ("GPAD", "{}:7\t\tRO:0002327\t{}\tPMID:1\tECO:0000314\t\t\t2024-01-01\tDB\t\t\n"),
    ],
)
def test_one_id_in_two_databases_is_two_genes(saved, first, second):
    h = hr.Hierarchy.from_edges([], nodes=["GO:1", "GO:2"])
    rows = second.format("RGD", "GO:1") + second.format("MGI", "GO:2")
    rows += second.format("MGI", "GO:2").replace("7", "8", 1)
    ids, y = hr.read_labels(saved(f"!{first.lower()}-version: 2.0\n{rows}"), h)
    assert (ids, y.sum(axis=1).tolist()) == (["RGD:7", "MGI:7", "8"], [1, 1, 1])


def test_fasttext_splits_at_ascii_spaces_and_takes_labels_anywhere(saved):
    X, y, h = hr.read_dataset(saved("big apple __label__New\xa0York\nold __label__Rome town\n"))
    assert (X["text"].to_list(), h.nodes) == (["big apple", "old town"], ("New\xa0York", "Rome"))
    assert y.tolist() == [[True, False], [False, True]]


def test_a_whole_softmax_of_fasttext_sums_to_1(saved):
    h = hr.Hierarchy.from_edges([], nodes=[f"c{at}" for at in range(2000)])
    shares = np.random.default_rng(0).dirichlet(np.full(2000, 0.05))
    line = " ".join(f"__label__c{at} {share + 1e-5:.6g}" for at, share in enumerate(shares))
    _, scores = hr.read_scores(saved(line), h, softmax=True)
    assert scores.toarray()[0] == pytest.approx(shares, abs=1e-6)
    assert hr.decode(hr.Softmax(scores, h.nodes), h).optimal.all()


@pytest.mark.parametrize("row", ["1\t2\tcat", "1 2 cat", "1,\t2,cat%note", "1,2,'cat' % note"])
def test_arff_allows_tabs_spaces_and_trailing_comments(saved, row):
    header = "@relation r\n@attribute a numeric\n@attribute b numeric\n"
    X, y, _ = hr.read_dataset(
        saved(f"{header}@attribute class hierarchical cat,dog\n@data\n{row}\n3,4,dog\n")
    )
    assert (X.tolist(), y.tolist()) == ([[1, 2], [3, 4]], [[True, False], [False, True]])


def test_eight_bit_floats_are_refused_for_their_type(tmp_path):
    header = json.dumps({"x": {"dtype": "F8_E4M3", "shape": [1, 2], "data_offsets": [0, 2]}})
    (path := tmp_path / "f").write_bytes(
        len(header).to_bytes(8, "little") + header.encode() + b"88"
    )
    with pytest.raises(hr.HieriskError, match=r"holds F8_E4M3.*save it as float16"):
        hr.read_scores(path, hr.Hierarchy.from_edges([("a", "b")]), classes=["a", "b"])
