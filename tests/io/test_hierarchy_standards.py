"""RDF, Newick, YAML and NCBI's dump: what they give, their limits, and that nothing is fetched."""

import gzip
import html
import http.server
import json
import re
import threading
import urllib.request
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest

from hierisk import HieriskError, errors, read_hierarchy
from hierisk.io.hierarchy import FormatName
from tests.io.hierarchies import edges
from tests.io.test_damage import damaged
from tests.io.test_hierarchy_tables import CODES, LINEAGES

SKOS = "http://www.w3.org/2004/02/skos/core#"
PREFIXES = f"""@prefix : <x:v/> . @prefix skos: <{SKOS}> .
@prefix owl: <http://www.w3.org/2002/07/owl#> . @prefix obo: <http://purl.obolibrary.org/obo/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
"""
TURTLE = f"""{PREFIXES}
:all a skos:ConceptScheme ; skos:hasTopConcept :c9 .
:c9 a skos:Concept ; skos:prefLabel "Schuhe"@de, "shoes"@en ; skos:narrower :c2 .
:c2 a skos:Concept ; skos:prefLabel "boots"@en ; skos:broader :c9 ; skos:related :c5 .
:c5 a skos:Concept ; skos:prefLabel "clogs" ; skos:broader :c9 ; skos:notation "05" .
"""
OPENING = f'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:s="{SKOS}">'
XML = f"""<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE rdf:RDF [<!ENTITY v "x:v/">]>
{OPENING}
<s:Concept rdf:about="&v;c9"><s:prefLabel>shoes</s:prefLabel></s:Concept>
<s:Concept rdf:about="&v;c2"><s:prefLabel>boots</s:prefLabel><s:broader rdf:resource="&v;c9"/>
</s:Concept>
<s:Concept rdf:about="&v;c5" s:prefLabel="clogs"><s:broader rdf:resource="&v;c9"/></s:Concept>
</rdf:RDF>
"""
GRAPH = [
    {"@id": "x:v/c9", "@type": "skos:Concept", "skos:prefLabel": "shoes"},
    {"@id": "x:v/c2", "skos:prefLabel": "boots", "skos:broader": {"@id": "x:v/c9"}},
    {"@id": "x:v/c5", "skos:prefLabel": "clogs", "skos:broader": {"@id": "x:v/c9"}},
]
JSON_LD = json.dumps({"@context": {"skos": SKOS}, "@graph": GRAPH})
EXPANDED = json.dumps(GRAPH).replace("skos:", SKOS)
TRIPLES = "".join(
    f'<x:v/{id}> <{SKOS}prefLabel> "{name}" .\n<x:v/c9> <{SKOS}narrower> <x:v/{id}> .\n'
    for id, name in [("c9", "shoes"), ("c2", "boots"), ("c5", "clogs")]
)
OWL = f"""{PREFIXES}
obo:X_1 a owl:Class ; rdfs:label "cell" ; rdfs:subClassOf owl:Thing .
obo:X_2 a owl:Class ; rdfs:subClassOf [ owl:onProperty obo:BFO_0000050 ; owl:someValuesFrom obo:X_1 ] .
obo:X_3 a owl:Class ; rdfs:subClassOf obo:X_2, [ owl:onProperty :eats ; owl:someValuesFrom obo:X_1 ],
    [ owl:onProperty obo:BFO_0000050 ; owl:allValuesFrom obo:X_4 ], [ owl:complementOf obo:X_4 ],
    [ owl:unionOf (obo:X_1 obo:X_4) ] .
obo:X_4 a owl:Class ; owl:equivalentClass [ owl:intersectionOf (obo:X_1 [ owl:complementOf obo:X_2 ]) ] .
obo:X_5 a owl:Class ; owl:deprecated true ; obo:IAO_0100001 obo:X_4 .
"""  # noqa: E501
NEWICK = "[&R] ((ant:0.1,'honey bee':0.2)insects:0.3[note],crab:0.5)arthropods;\n"
YAML = "# kinds\nanimal:\n  - cat\n  - dog\nplant: &green\n  - fern\n"
DUMP = "".join(f"{id}\t|\t{up}\t|\tclade\t|\t\t|\n" for id, up in ["11", "41", "64", "94"])
NAMES = "4\t|\tFelis\t|\t\t|\tscientific name\t|\n4\t|\tcats\t|\t\t|\tcommon name\t|\n"
SAMPLES = {
    "Turtle": TURTLE,
    "RDF/XML": XML,
    "JSON-LD": JSON_LD,
    "OWL": OWL,
    "Newick": NEWICK,
    "YAML": YAML,
    "NCBI": DUMP,
    "lineages": LINEAGES[0],
    "codes": CODES["ICD"][0],
    "spaced codes": CODES["ICD by spaces"][0],
    "indexed": "a1 -1\na2 -1\na3 0\na4 0\na5 2\n",
    "outline": "Level 1,Level 2,Level 3\npet,,\n,cat,\n,,tabby\n,dog,\nplant,,\n,fern,\n",
}


@pytest.mark.parametrize("content", [TURTLE, XML, JSON_LD, EXPANDED, TRIPLES])
def test_skos_in_each_syntax(read_text, content):
    h = read_text(content)
    assert list(h.names.items()) == [("x:v/c9", "shoes"), ("x:v/c2", "boots"), ("x:v/c5", "clogs")]
    assert h.edges == (("x:v/c9", "x:v/c2"), ("x:v/c9", "x:v/c5"))
    assert h.index("c5") == h.index("clogs") == 2


def test_owl_gives_only_the_links_that_always_hold(read_text):
    h = read_text(OWL)
    assert (len(h), set(h.edges)) == (4, edges("X:1>X:2 X:2>X:3 X:1>X:4"))
    assert (h.names["X:1"], h.aliases["X:5"]) == ("cell", "X:4")
    assert set(read_text(OWL, relations="is_a,eats").edges) == edges("X:2>X:3 X:1>X:3 X:1>X:4")


def test_xml_is_decoded_once(read_text):
    content = XML.replace("UTF-8", "ISO-8859-1").replace("boots", "bottés").encode("latin-1")
    assert read_text(content).names["x:v/c2"] == "bottés"


def test_rdf_names_its_extra(read_text, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(HieriskError, match=r"needs RDFLib.*\[rdf\]"):
        read_text(TURTLE)


@pytest.fixture
def server():
    """A server on this machine, with the paths that it was asked for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"@context": {"skos": SKOS}}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked, running.url = [], f"http://127.0.0.1:{running.server_port}/a"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def test_nothing_is_fetched(read_text, server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url, own = server.url, {"skos": SKOS}
    contexts = [
        url,
        [own, url],
        own | {"@import": url},
        own | {"a": {"@id": "x:a", "@context": url}},
    ]
    remote = [json.dumps({"@context": context, "@graph": GRAPH}) for context in contexts]
    remote += [
        json.dumps({"@context": own, "@graph": [GRAPH[0] | {"@context": url}]}),
        XML.replace('"x:v/">', f'"x:v/"><!ENTITY e SYSTEM "{url}">').replace("boots", "&e;"),
        XML.replace('"x:v/">', f'"x:v/"><!ENTITY % e SYSTEM "{url}"> %e;'),
        XML.replace("rdf:RDF [", f'rdf:RDF SYSTEM "{url}" ['),
    ]
    for content in remote:
        with pytest.raises(HieriskError, match="outside the file"):
            read_text(content)
    assert len(read_text(f"{OWL}:o a owl:Ontology ; owl:imports <{url}> .")) == 4
    assert server.asked == []
    urllib.request.urlopen(url).close()
    assert server.asked == ["/a"]


def test_newick(read_text):
    h = read_text(NEWICK)
    assert h.nodes == ("arthropods", "insects", "ant", "honey bee", "crab")
    assert (h.children("arthropods"), len(h.edges)) == (("insects", "crab"), 4)
    assert read_text("((a,x)b,(c,x)d)e;").leaves == ("e/b/a", "e/b/x", "e/d/c", "e/d/x")


@pytest.mark.parametrize("content", ["((a,b),(c,(d,e)));", "((a:1,b:1)95:1,(c:1,(d,e)0.9:1)100);"])
def test_inner_nodes_with_no_label_or_a_support_value(read_text, content):
    assert set(read_text(content).edges) == edges("a+b>a a+b>b c+e>c c+e>d+e d+e>d d+e>e")


@pytest.mark.parametrize(
    "content",
    [
        "((NO,null,1e5)01)1.10;",
        "1.10:\n  01:\n  - NO\n  - null\n  - 1e5\n",
        "1.10:\n  01:\n    NO:\n    null: null\n    1e5: ~\n",
        "- {id: 1.10, parent: null}\n- {id: 01, parent: 1.10}\n- {id: NO, parent: 01}\n"
        "- {id: null, parent: 01}\n- {id: 1e5, parent: 01}\n",
    ],
)
def test_ids_stay_text(read_text, content):
    assert set(read_text(content).edges) == edges("1.10>01 01>NO 01>null 01>1e5")


def test_yaml(read_text):
    h = read_text(YAML)
    assert (len(h), set(h.edges)) == (5, edges("animal>cat animal>dog plant>fern"))
    assert read_text(YAML + "food: *green\n").parents("fern") == ("plant", "food")
    assert read_text("cat: pet\ndog: pet\n").roots == ("pet",)
    merged = "- &a {id: a, parent: r}\n- {<<: *a, id: b}\n- !!python/object:os.system {id: r}\n"
    assert read_text(merged).children("r") == ("a", "b")


def test_numbered_yaml_is_refused_as_the_same_json_is(read_text):
    same = {"fine": {1: {1: "mist", 2: "fog"}, 2: {1: "gust", 2: "gale"}}}
    for content in (
        "fine:\n 1:\n  1: mist\n  2: fog\n 2:\n  1: gust\n  2: gale\n",
        json.dumps(same),
    ):
        with pytest.raises(HieriskError, match="a title or a setting"):
            read_text(content)


def test_a_dump_takes_the_names_that_lie_beside_it(tmp_path):
    for name in ("nodes.dmp", "other.dmp"):
        (tmp_path / name).write_text(DUMP)
    (tmp_path / "names.dmp").write_text(NAMES)
    (tmp_path / "merged.dmp").write_text("5\t|\t6\t|\n")
    h = read_hierarchy(tmp_path / "nodes.dmp")
    assert (len(h), set(h.edges)) == (4, edges("1>4 4>6 4>9"))
    assert (h.names, h.aliases) == ({"4": "Felis"}, {"5": "6"})
    assert not read_hierarchy(tmp_path / "other.dmp").names
    (tmp_path / "names.dmp.gz").write_bytes(gzip.compress(NAMES.encode()))
    assert not read_hierarchy(tmp_path / "nodes.dmp").names


def test_obo_links_that_do_not_always_hold_and_escapes(read_text, notes):
    h = read_text(
        "[Term]\nid: X\\:1\nname: a\\Wb\\tc\\:d\n\n[Term]\nid: X:2\n"
        'is_a: X:1 {gci_relation="part_of", gci_filler="T:7"} ! in one species\n'
        'relationship: part_of X:1 {source="a", cardinality="0"}\n\n'
        '[Term]\nid: X:3\nrelationship: part_of X\\:1 {cardinality="10"} ! {cardinality="0"}\n'
    )
    assert (h.edges, h.names) == ((("X:1", "X:3"),), {"X:1": "a b\tc:d"})
    assert "2 conditional or negated links" in notes[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TURTLE.replace(":c5 a", ":c5 ) a"), r"line \d: not valid Turtle"),
        (XML[:-12], "line 7: not valid XML"),
        (PREFIXES + ":a :b :c .", "no SKOS concept"),
        ("((a,b)c,d;", "brackets"),
        ("(a,b)c(d,e);", "brackets"),
        ("(a,b)c,d;", "comma lies outside"),
        ("(a,,b)c;", "no label"),
        ("(GO:1a,b)c;", "needs 'quotes'"),
        ("(a,b)c;\n(b,a)c;\n", "2 trees"),
        ("a: [b]\na: [c]\n", "line 2: not valid YAML .*duplicate key"),
        ("a: &x\n  b: *x\n", "own anchor"),
        ("a:\n  b\n  c\n", "joins these lines"),
        ("a:\n  - b\n - c\n", "line 3: not valid YAML"),
        (DUMP + "7\t|\t4", "line 5: expected an id"),
    ],
)
def test_refusals_name_the_cause(read_text, content, cause):
    with pytest.raises(HieriskError, match=cause):
        read_text(content)


@pytest.mark.parametrize("limit", ["NODES", "EDGES", "FILE_BYTES", "LINE_BYTES"])
@pytest.mark.parametrize("kind", SAMPLES)
def test_the_limits_on_size(read_text, monkeypatch, kind, limit):
    monkeypatch.setenv(f"HIERISK_MAX_{limit}", "4" if limit == "LINE_BYTES" else "1")
    with pytest.raises(HieriskError, match=f"HIERISK_MAX_{limit}"):
        read_text(SAMPLES[kind])


def nested(depth):
    chained = "".join(f"n{n}: &n{n} [*n{n - 1}]\n" for n in range(1, depth))
    inner = "<s:Concept><s:narrower>" * depth + "</s:narrower></s:Concept>" * depth
    return {
        "Turtle": TURTLE + ":a :b " + "[ :b " * depth + ":c" + "]" * depth + " .",
        "RDF/XML": f"{OPENING}{inner}</rdf:RDF>",
        "JSON-LD": '{"@context": {}, "@graph": ' + "[" * depth + "]" * depth + "}",
        "Newick": "(" * depth + "a" + "".join(f")n{n}" for n in range(depth)) + ";",
        "YAML": "a: " + "[" * depth + "b" + "]" * depth,
        "YAML aliases": f"n0: &n0 [a]\n{chained}",
    }


@pytest.mark.parametrize("kind", nested(1))
def test_the_limit_on_nesting(read_text, kind):
    with pytest.raises(HieriskError, match=r"HIERISK_MAX_NESTING|YAML nests deeper"):
        read_text(nested(2000)[kind])


def test_the_limit_on_the_depth_of_an_indented_outline(read_text, monkeypatch):
    text = "".join(f"{' ' * depth}n{depth}\n" for depth in range(12))
    assert read_text(text, format="outline").depth == 12
    monkeypatch.setenv("HIERISK_MAX_NESTING", "10")
    with pytest.raises(HieriskError, match="HIERISK_MAX_NESTING"):
        read_text(text, format="outline")


def test_a_deep_tree_is_read_as_far_as_python_can(read_text, monkeypatch):
    assert read_text(nested(399)["Newick"]).depth == 400
    monkeypatch.setenv("HIERISK_MAX_NESTING", "5000")
    with pytest.raises(HieriskError, match="deeper than Python"):
        read_text(nested(2000)["Turtle"])


def test_aliases_and_entities_are_measured_as_written_out(read_text, monkeypatch):
    doubling = "".join(f"n{n}: &n{n} [*n{n - 1}, *n{n - 1}]\n" for n in range(1, 60))
    with pytest.raises(HieriskError, match=r"aliases written out.*HIERISK_MAX_NODES"):
        read_text(f"n0: &n0 [a]\n{doubling}")
    entities = "".join(f'<!ENTITY e{n} "&e{n - 1};&e{n - 1};">' for n in range(1, 20))
    monkeypatch.setenv("HIERISK_MAX_FILE_BYTES", "100000")
    with pytest.raises(HieriskError, match=r"entities written out.*HIERISK_MAX_FILE_BYTES"):
        read_text(XML.replace("]>", f'<!ENTITY e0 "ha">{entities}]>').replace("boots", "&e19;"))


@pytest.mark.parametrize("kind", SAMPLES)
def test_damage_is_refused_or_changes_little(read_text, kind):
    """A few damaged bytes may leave a valid file, but never one with many new nodes."""
    content, counts = SAMPLES[kind].encode(), Counter()
    format = kind.split()[-1] if kind.endswith(("codes", "outline")) else "auto"
    clean = read_text(content, format=format)
    for broken in damaged(content, kind, 80):
        try:
            h = read_text(broken, format=format)
        except HieriskError as error:
            assert "taxonomy" in str(error), broken  # noqa: PT017
            counts["refused"] += 1
        else:
            assert all(isinstance(node, str) and node for node in h.nodes), broken
            assert set(h.aliases.values()) <= set(h.nodes), broken
            # A name that now occurs twice makes every node go by its path.
            own = [{node.rpartition("/")[2] for node in each} for each in (h, clean)]
            assert len(own[0] - own[1]) <= 4, broken
            counts["read"] += 1
    assert counts.total() == 80
    assert min(counts["refused"], counts["read"]) >= (2 if format == "outline" else 4), counts


@pytest.mark.parametrize("kind", ["RDF/XML", "JSON-LD", "Newick"])
def test_a_truncated_document_is_refused(read_text, kind):
    content = SAMPLES[kind].rstrip()
    for end in range(len(content) // 4, len(content)):
        with pytest.raises(HieriskError):
            read_text(content[:end])


def test_a_dump_that_lacks_parents_must_be_an_extract(read_text):
    clade = "6\t|\t9\t|\tgenus\t|\n7\t|\t6\t|\tspecies\t|\n"
    assert read_text(clade).edges == (("6", "7"),)
    cut = "1\t|\t1\t|\tno rank\t|\n" + clade
    with pytest.raises(HieriskError, match=r"no row for 1 parent, '9'.*truncated.*format='ncbi'"):
        read_text(cut)
    assert read_text(cut, format="ncbi").nodes == ("1", "6", "7")


def test_rdf_without_links_is_flat_only_on_request(read_text):
    text = (
        "@prefix skos: <http://www.w3.org/2004/02/skos/core#> .\n@prefix : <urn:x:> .\n"
        ":a a skos:Concept .\n:b a skos:Concept ; :under :a .\n"
    )
    with pytest.raises(HieriskError, match=r"links its nodes.*format='rdf'"):
        read_text(text)
    assert len(read_text(text, format="rdf")) == 2


def samples_of_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")
    rows = page.partition("| **[Hierarchies]")[2].partition("\n| **")[0].partition("\n\n")[0]
    for row in rows.splitlines()[1:]:
        _, name, sample, result = row.strip("| ").split(" | ")
        lines = [re.sub("^`|`$|</?code>", "", line) for line in sample.split("<br>")]
        yield name.strip("`"), [html.unescape(line).replace("⇥", "\t") for line in lines], result


@pytest.mark.parametrize(("name", "lines", "result"), list(samples_of_the_manual()))
def test_each_sample_of_the_manual(read_text, name, lines, result):
    assert len(lines) == 3
    for format in {name if name in ("codes", "outline") else "auto", name}:
        h = read_text("\n".join(lines), format=format)
        assert set(h.edges) == set(re.findall("`([^`]+)` → `([^`]+)`", result))
        assert set(h.nodes) == set(re.findall("`([^`]+)`", result))


def test_the_manual_has_every_format():
    assert {name for name, _, _ in samples_of_the_manual()} == {*get_args(FormatName)} - {"auto"}
