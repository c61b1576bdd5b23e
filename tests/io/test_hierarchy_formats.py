import json
import random
import subprocess
import sys
from typing import get_args, get_type_hints

import pytest

from hierisk import HieriskError
from hierisk.cli.inputs import HierarchyOptions
from hierisk.io.hierarchy import FormatName
from hierisk.io.hierarchy.formats import FORMATS

DIAMOND = {("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")}
TREE = {("a", "b"), ("a", "c"), ("b", "d"), ("b", "e"), ("b", "f")}
OBO = """format-version: 1.2
default-namespace: main

[Term]
id: X:1
name: N-{odd} top {source="x"} ! a comment

[Term]
id: X:2
name: 5\\! left
alt_id: X:20
xref: broken "quote [
is_a: X:1 {source="y"} ! top

[Typedef]
id: part_of
is_a: overlaps

[Term]
id: y_3
namespace: other
relationship: part_of X:2 ! left
relationship: regulates X:1
is_a: Z:9

[Term]
id: X:4
alt_id: X:40
is_obsolete: true
replaced_by: X:5

[Term]
id: X:5
is_obsolete: true
replaced_by: X:2

[Term]
id: X:6
is_obsolete: true
consider: X:1

[Term]
id: X:7
is_obsolete: true
replaced_by: X:1
replaced_by: X:2
"""
IRI = "http://purl.obolibrary.org/obo/"
GRAPH = {
    "nodes": [
        {"id": f"{IRI}X_1", "lbl": "top", "type": "CLASS"},
        {
            "id": f"{IRI}X_2",
            "type": "CLASS",
            "meta": {"basicPropertyValues": [{"pred": "o#hasAlternativeId", "val": "X:20"}]},
        },
        {"id": f"{IRI}X_3", "type": "CLASS", "meta": {"deprecated": True}},
        {"id": f"{IRI}BFO_0000050", "lbl": "part of", "type": "PROPERTY"},
    ],
    "edges": [{"sub": f"{IRI}X_2", "pred": f"{IRI}BFO_0000050", "obj": f"{IRI}X_1"}],
}
CHILDREN = {"a": ["b", "c"], "b": ["d"], "c": ["d"], "d": []}
PARENTS = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"]}
PAIRS = sorted(DIAMOND)


def nest(own, below, children=CHILDREN, node="a"):
    return {own: node, below: [nest(own, below, children, c) for c in children.get(node, [])]}


DIAMONDS = [
    *map(
        json.dumps,
        [
            nest("id", "children"),
            [nest("code", "subcategories")],
            nest("sku_id", "contains"),
            {"version": 2, "categories": [nest("key", "items")]},
            {"name": "mine", "taxonomy": nest("id", "children")},
            [{"id": node, "childIds": below} for node, below in CHILDREN.items()],
            {"data": [{"name": node, "parents": above} for node, above in PARENTS.items()]},
            {node: {"title": "t", "parent_ids": above} for node, above in PARENTS.items()},
            {node: {"children": below} for node, below in CHILDREN.items()},
            CHILDREN,
            {"hierarchy": CHILDREN},
            PAIRS,
            [{"child": child, "parent": parent} for parent, child in PAIRS],
            {
                "nodes": [{"id": node} for node in "abcd"],
                "links": [{"source": parent, "target": child} for parent, child in PAIRS],
            },
        ],
    ),
    "\n".join(json.dumps({"id": node, "broader": above}) for node, above in PARENTS.items()),
    "id,parents\na,NULL\nb,a\nc,a\nd,b|c\n",
    "parent_dept_no;dept_no\n;a\na;b\na;c\nb;d\nc;d\n",
    "id,name,parent\na,A,\nb,B,A\nc,C,A\nd,D,B\nd,D,C\n",
]
TREES = [
    json.dumps(nest("name", "children", {"a": "bc", "b": "def"})),
    '{"a": {"b": ["d", "e", "f"], "c": {}}}',
    '{"a": ["c", {"b": ["d", "e", "f"]}]}',
    '{"a": null, "b": "a", "c": "a", "d": "b", "e": "b", "f": "b"}',
    '[["a", "b", "d"], ["a", "b", "e"], ["a", "b", "f"], ["a", "c"]]',
    json.dumps(
        [dict(zip(["l1", "l2", "l3"], r, strict=False)) for r in ["abd", "abe", "abf", "ac"]]
    ),
    "Level 1,Level 2,Level 3\na,b,d\na,b,e\na,b,f\na,c,\n",
    "tier_3\tid\ttier_1\ttier_2\nd\t1\ta\tb\ne\t2\ta\tb\nf\t3\ta\tb\n\t4\ta\tc\n",
    "category,subcategory,sub-subcategory\na,b,d\na,b,e\na,b,f\na,c,\n",
    "family,genus,species\na,b,d\na,b,e\na,b,f\na,c,\n",
    "Root\ta\na\tb\tc\nb\td\te\tf\n",
    "@relation r\n@attribute class hierarchical root/a,a/b,a/c,b/d,b/e,b/f\n@data\n",
]
IDENTIFIED = [
    "7 - A\n12 - A > B\n",
    "shop://c/7 : A\n12 : A > B\n",
    "7\tA\n12\tA > B\n",
    "id,path\n7,A\n12,A > B\n",
    "Full path,code\nA,7\nA > B,12\n",
    '[{"id": 7, "path": "A"}, {"id": 12, "path": "A > B"}]',
]


@pytest.mark.parametrize("content", DIAMONDS + TREES)
def test_each_shape_gives_the_same_hierarchy(read_text, content):
    h, edges = read_text(content), DIAMOND if content in DIAMONDS else TREE
    assert set(h.edges) == edges
    assert set(h.nodes) == {end for edge in edges for end in edge}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (
            "Bereich,Gruppe,Artikel\na,b,d\na,b,e\na,b,f\na,c,\n",
            {"level_columns": "Bereich,Gruppe,Artikel"},
        ),
        ("L1,L2,L3\na,,\n,b,\n,,d\n,,e\n,,f\n,c,\n", {"format": "outline"}),
        ("a,b,d\na,b,e\na,b,f\na,c,\n", {"level_columns": [1, 2, 3]}),
        ("a,,\na,b,\na,b,d\na,b,e\na,b,f\na,c,\n", {"format": "levels"}),
        (
            "1,a,,\n2,a,b,\n3,a,b,d\n4,a,b,e\n5,a,b,f\n6,a,c,\n",
            {"level_columns": "2,3,4", "id_column": 1},
        ),
    ],
)
def test_levels_that_no_header_names_are_read_when_asked_for(read_text, content, options):
    with pytest.raises(HieriskError, match=next(iter(options)) + "|level_columns"):
        read_text(content)
    assert set(read_text(content, **options).edges) == TREE


@pytest.mark.parametrize("content", IDENTIFIED)
def test_ids_beside_paths_are_aliases(read_text, content):
    h = read_text(content)
    assert (h.edges, h.aliases["12"]) == ((("A", "A > B"),), "A > B")


@pytest.mark.parametrize(
    "content",
    [
        "level1,level2\nmen,shoes\nmen,ties\nwomen,shoes\n",
        '{"men": {"shoes": {}, "ties": {}}, "women": {"shoes": {}}}',
    ],
)
def test_a_name_in_two_places_is_two_nodes(read_text, content):
    h = read_text(content)
    assert h.leaves == ("men/shoes", "men/ties", "women/shoes")
    assert (h.aliases, h.names["men/shoes"]) == ({"ties": "men/ties"}, "shoes")


@pytest.mark.parametrize(
    "content",
    [
        '[{"id": 1, "title": "top", "parent_id": 0}, {"id": 1.10, "title": "low", "parent_id": 1}]',
        "title,id,parent_id\ntop,1,\nlow,1.10,1.0\n",
    ],
)
def test_ids_keep_their_spelling_and_their_names(read_text, content):
    h = read_text(content)
    assert (h.edges, h.names) == ((("1", "1.10"),), {"1": "top", "1.10": "low"})


def test_a_key_is_not_mistaken_for_a_label_nor_a_label_for_a_key(read_text):
    assert read_text('{"wear": {"children": ["bibs"], "men": []}}').parents("bibs") == ("children",)
    assert read_text('{"a": [{"name": "b"}], "c": [{"name": "d"}]}').edges == (
        ("a", "b"),
        ("c", "d"),
    )


def test_edges_with_weights_are_not_levels(read_text):
    with pytest.raises(HieriskError, match="3 columns"):
        read_text("a,b,0.1\na,c,0.2\na,d,0.3\na,e,0.4\n")


def test_obo(read_text, notes):
    h = read_text(OBO)
    assert h.edges == (("X:1", "X:2"), ("X:2", "y_3"))
    assert h.names == {"X:1": "N-{odd} top", "X:2": "5! left"}
    assert h.namespaces == {"X:1": "main", "X:2": "main", "y_3": "other"}
    assert h.aliases == dict.fromkeys(["X:20", "X:4", "X:40", "X:5"], "X:2")
    for said in ("1 alt_id", "4 obsolete terms, and mapped 2", "'Z:9'", "'regulates'"):
        assert any(said in note for note in notes)


def test_relations_and_namespaces_can_be_chosen(read_text):
    assert read_text(OBO, relations="is_a, regulates").children("X:1") == ("X:2", "y_3")
    assert read_text(OBO, relations=["is_a"]).roots == ("X:1", "y_3")
    assert read_text(OBO, namespace="main").nodes == ("X:1", "X:2")


def test_obo_graphs(read_text):
    h = read_text(json.dumps({"graphs": [GRAPH]}))
    assert (h.nodes, h.edges) == (("X:1", "X:2"), (("X:1", "X:2"),))
    assert (h.names, h.aliases) == ({"X:1": "top"}, {"X:20": "X:2"})


def test_the_obo_parser_loads_no_heavy_library():
    code = "import sys, hierisk.io.obo; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"polars", "scipy", "numba"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (OBO, {"relations": ["isa"]}, "no edge of the relation 'isa'"),
        (OBO, {"namespace": "mian"}, "did you mean 'main'"),
        ("a,b\n", {"relations": ["is_a"]}, "only to OBO"),
        ("[Term]\nid: a\n\n[Term]\nname: b\n", {}, "line 4"),
        ("[Term]\nid: a\nis_a: a\n", {}, "self-loop"),
        ('{"a": ["b"],\n"b": [', {}, "line 2, column 7"),
        ('{"a": ["b"], "a": ["c"]}', {}, "'a' twice"),
        ('{"a": ["b"], "b": ["a"]}', {}, "cycle"),
        ('{"0": "cat", "1": "dog"}', {}, "links no nodes"),
        ('[{"id": "a"}, {"id": "b"}]', {}, "none links"),
        pytest.param("[" * 100_000, {}, "HIERISK_MAX_NESTING", id="deep"),
    ],
)
def test_refusals_name_the_cause(read_text, content, options, cause):
    with pytest.raises(HieriskError, match=cause):
        read_text(content, **options)


def test_nesting_up_to_the_limit_and_past_what_python_can_read(read_text, monkeypatch):
    assert read_text("".join(f'{{"n{i}": ' for i in range(500)) + "null" + "}" * 500).depth == 500
    monkeypatch.setenv("HIERISK_MAX_NESTING", "10000000")
    with pytest.raises(HieriskError, match="deeper than Python"):
        read_text("[" * 1_000_000)


@pytest.mark.parametrize("limit", ["HIERISK_MAX_NODES", "HIERISK_MAX_EDGES"])
def test_every_format_stops_at_the_limits(read_text, monkeypatch, limit):
    monkeypatch.setenv(limit, "1")
    for content in [OBO, "a/b/c\n", "a,b\nb,c\n", *DIAMONDS, *TREES]:
        with pytest.raises(HieriskError, match=limit):
            read_text(content)


def damaged(content, rng):
    start = rng.randrange(len(content))
    stop = start + rng.randrange(8)
    junk = rng.choice(["", *'",[]{}:\n\t\r -', "null", "[]", "{}", "true", content[start:stop] * 2])
    return content[:start] if rng.random() < 0.25 else content[:start] + junk + content[stop:]


def reshaped(value, rng):
    """Valid JSON in which some values are of the wrong kind."""
    if rng.random() < 0.1:
        return rng.choice([None, True, "", "x", [], {}, [[]], [None], {"id": []}, [{"id": "z"}]])
    if isinstance(value, dict):
        return {key: reshaped(each, rng) for key, each in value.items() if rng.random() < 0.95}
    return [reshaped(each, rng) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("content", [OBO, json.dumps(GRAPH), *DIAMONDS, *TREES, *IDENTIFIED])
def test_damage_gives_an_error_or_labels_from_the_file(read_text, content):
    rng = random.Random(content)
    cases = [damaged(content, rng) for _ in range(10)]
    if content[0] in "[{" and "\n" not in content:
        cases += [json.dumps(reshaped(json.loads(content), rng)) for _ in range(20)]
    for case in cases:
        try:
            h = read_text(case)
        except HieriskError:
            continue
        assert all(isinstance(node, str) and node for node in h.nodes), case
        assert set("".join(h.nodes)) <= set(case + "/:>| "), case
        assert set(h.aliases.values()) <= set(h.nodes), case


def test_truncated_json_is_refused_and_truncated_obo_invents_no_edge(read_text):
    document, whole = json.dumps(nest("id", "children")), set(read_text(OBO).edges)
    for end in range(1, len(document)):
        with pytest.raises(HieriskError):
            read_text(document[:end])
    for end in range(OBO.index("name:"), len(OBO)):
        if OBO[end] == "\n" and not OBO[:end].endswith("[Term]"):
            assert set(read_text(OBO[:end]).edges) <= whole


def test_python_and_the_command_line_can_name_the_same_formats():
    names = set(get_args(FormatName))
    assert names == set(get_args(get_type_hints(HierarchyOptions)["hierarchy_format"]))
    assert names == {"auto", *FORMATS}
