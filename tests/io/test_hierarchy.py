import gzip

import polars as pl
import pytest

from hierisk import HieriskError, read_hierarchy

DIAMOND = {("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")}
EDGES = "a,b\na,c\nb,d\nc,d\n"


@pytest.mark.parametrize(
    "content",
    [
        EDGES,
        *(EDGES.replace(",", mark) for mark in ["\t", ";", " ", ", "]),
        EDGES.replace("\n", ",\r\n"),
        EDGES.encode("utf-16"),
        gzip.compress(EDGES.encode(), mtime=0),
        "parent,child\n" + EDGES,
        "source,target\n" + EDGES,
        "Category,Sub-category\n" + EDGES,
        "My taxonomy 2024/25\n\nPARENT,CHILD\n" + EDGES,
        "# made by hand\n" + EDGES,
        "child,parent\nb,a\nc,a\nd,b\nd,c\n",
        "id,parent_id\na,\nb,a\nc,a\nd,b\nd,c\n",
        "name,Parent ID,ID\nx,,a\nx,a,b\nx,a,c\ny,b,d\ny,c,d\n",
        ",parent,child\n0,a,b\n1,a,c\n2,b,d\n3,c,d\n",
    ],
)
def test_edge_lists_as_people_save_them(read_text, content):
    hierarchy = read_text(content)
    assert set(hierarchy.edges) == DIAMOND
    assert hierarchy.nodes == ("a", "b", "c", "d")


def test_parquet_edges(tmp_path):
    pl.DataFrame({"id": [1, 2], "parent_id": [None, 1]}).write_parquet(tmp_path / "h")
    assert read_hierarchy(tmp_path / "h").edges == (("1", "2"),)


def test_labels_keep_their_spelling(read_text):
    hierarchy = read_text('parent,child\n01,1.10\n01,NA\nNA,null\n1e5,"é, ""x"""\n')
    assert hierarchy.nodes == ("01", "1.10", "NA", "null", "1e5", 'é, "x"')


def test_an_id_table_keeps_its_order_and_its_isolated_nodes(read_text):
    hierarchy = read_text("id,parent\nleaf,top\nalone,\ntop,\n")
    assert hierarchy.nodes == ("leaf", "alone", "top")
    assert hierarchy.edges == (("top", "leaf"),)


@pytest.mark.parametrize(
    ("content", "edge"),
    [
        ("a,a/b\na,a/c\n", ("a", "a/b")),
        ("http://x/a http://x/b\nhttp://x/b http://x/c\n", ("http://x/a", "http://x/b")),
        ("tech,TV/Video\ntech,audio\ntech,phones\n", ("tech", "TV/Video")),
        ("1,1.1\n1.1,1.1.1\n", ("1", "1.1")),
        ("Food, Drink\nFood, Drink/Tea\n", ("Food, Drink", "Food, Drink/Tea")),
        ('"Food, Drink",\n"Food, Drink/Tea",\n', ("Food, Drink", "Food, Drink/Tea")),
        ("Home Decor\nHome Decor/Rugs\n", ("Home Decor", "Home Decor/Rugs")),
        ("A > TV/Video\nA > Radio/CD\n", ("A", "A > TV/Video")),
        ("/Arts\n/Arts/Music\n", ("/Arts", "/Arts/Music")),
        ("1\n1.1\n1.10\n", ("1", "1.10")),
        ("# version 3\n7 - A\n12 - A > B\n", ("A", "A > B")),
    ],
)
def test_the_shape_tells_edges_from_paths(read_text, content, edge):
    assert edge in read_text(content).edges


def test_one_name_under_two_parents_is_two_nodes(read_text):
    assert read_text("path\na/x\nb/x\n").nodes == ("a", "a/x", "b", "b/x")


def test_options_settle_a_doubt(read_text):
    doubtful = "a,b/c\na,b/d\n"
    with pytest.raises(HieriskError, match="format='edges'"):
        read_text(doubtful)
    assert read_text(doubtful, format="edges").roots == ("a",)
    assert read_text(doubtful, format="paths").roots == ("a,b",)
    assert read_text("sci.med\nsci.space\n", sep=".").nodes == ("sci", "sci.med", "sci.space")
    assert read_text("a\nb\n", format="paths").roots == ("a", "b")


@pytest.mark.parametrize("content", [EDGES, "a/b\n"])
def test_the_rule_is_passed_on(read_text, content):
    assert read_text(content, rule="or").rule == "or"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (EDGES + "a,b\n", "1 repeated edge"),
        ("a/b\na/b\n", "1 repeated path"),
        ("parent,child,weight\na,b,1\n", "left out 1 column: 'weight'"),
        ("id,parent\n1,7\n2,1\n", "no row: '7'"),
        ("id,parent\n1,0\n2,1\n", "'0' to mean no parent"),
        ("Food,tea\nFood,jam\nFOOD,rice\n", "look alike: ('Food', 'FOOD')"),
        ("parent,child\na,b\n,c\n", "1 node with no edge: 'c'"),
        ("source,target\n" + EDGES, "'source' as the parent"),
    ],
)
def test_nothing_is_assumed_in_silence(read_text, notes, content, said):
    read_text(content)
    assert any(said in note for note in notes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\nb,c\nc,a\n", "cycle: '.' -> '.' -> '.' -> '.'"),
        ("parent,child\na,b\n\nb,b\n", "line 4: 'b' is its own parent"),
        ("", "empty"),
        ("parent,child\n", "no nodes"),
        ("# nothing\n", "no nodes"),
        ("a/b\n\na//c\n", "line 3: 'a//c' has an empty step"),
        ("a,b,c\nb,d,e\n", "3 columns"),
        ("sci.med\nsci.space\n", "with sep="),
        ("<a>b/c</a>", "XML"),
        ("format-version: 1.2\ndata-version: a/b\n", "no nodes"),
    ],
)
def test_bad_files_name_the_cause(read_text, content, cause):
    with pytest.raises(HieriskError, match=f"taxonomy.*{cause}"):
        read_text(content)


def test_a_chain_100_000_deep(read_text):
    assert read_text("".join(f"n{i},n{i + 1}\n" for i in range(99_999))).depth == 100_000


@pytest.mark.parametrize(
    ("name", "nodes", "edges"),
    [
        ("scores/eisen_GO.hierarchy.csv", 3_573, 5_034),
        ("hierarchies/wordnet_is_a.txt.gz", 74_401, 75_850),
        ("hierarchies/inat21.csv.gz", 16_344, 16_343),
        ("hierarchies/imagenet_fiveai.csv", 1_372, 1_371),
        ("hierarchies/content-taxonomy-3.1.tsv", 704, 704 - 37),
        ("hierarchies/taxonomy-with-ids.en-US.txt.gz", 5_595, 5_595 - 21),
        ("hierarchies/go-basic-2021-12-15.obo.gz", 43_789, 77_825),
        ("hierarchies/goslim_generic.obo.gz", 149, 213),
        ("hierarchies/cl-basic-2019.obo.gz", 2_199, 3_139),
        ("hierarchies/nucleus.json", 10, 13),
        ("hierarchies/audioset.json.gz", 632, 670),
        ("hierarchies/bbox_labels_600_hierarchy.json", 602, 647),
        ("hierarchies/rcv1.taxonomy", 104 - 1, 103 - 4),
    ],
)
def test_published_hierarchies(data, name, nodes, edges):
    hierarchy = read_hierarchy(data / name)
    assert (len(hierarchy.nodes), len(hierarchy.edges)) == (nodes, edges)
