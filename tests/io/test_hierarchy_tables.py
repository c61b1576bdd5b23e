"""Code tables, lineages, outlines and named columns, and what is refused."""

import json
from functools import partial

import polars as pl
import pytest

from hierisk import HieriskError, HieriskWarning, read_hierarchy
from tests.io.hierarchies import edges

ORDERED = "".join(
    f"{row:05} {code:<7} 1 {'Rust':<60} Rust {code}\n"
    for row, code in enumerate(["K00", "K000", "K001"], start=1)
)
CODES = {
    "ICD": (
        'K10,"Rust"\nK101,"Rust, mild"\nK1011,"Rust, mild, early"\nK102,"Rust, bad"\nK20,"Mould"\n',
        "K10>K101 K101>K1011 K10>K102",
        5,
    ),
    "ICD by spaces": (
        "K00   Rust\nK00.0 Rust, red\nK00.00 Rust, red/brown\n",
        "K00>K00.0 K00.0>K00.00",
        3,
    ),
    "ICD order file": (ORDERED, "K00>K000 K00>K001", 3),
    "ICD blocks": (
        "A00-B99\tFungal\nA00-A09\tOf leaves\nA00\tRust\nB15\tMould\nC00\tFrost\n",
        "A00-B99>A00-A09 A00-A09>A00 A00-B99>B15",
        5,
    ),
    "MeSH": (
        "Food;F01\nBread;F01.100\nBread, Rye;F01.100.250\nSoup;F01.200\nDrink;D01\n",
        "F01>F01.100 F01.100>F01.100.250 F01>F01.200",
        5,
    ),
    "NAICS": (
        "Seq. No.,2022 Code,2022 Title\n,,\n1,11,Farms\n2,111,Crops\n3,31-33,Mills\n4,321,Wood\n",
        "11>111 31-33>321",
        4,
    ),
    "HS": ("01\tBeasts\n01.01\tHorses\n0101.21\tPonies\n", "01>01.01 01.01>0101.21", 3),
    "NACE": ("Code;Text\n05;Coal\n05.1;Hard\n05.10;Hard coal\n", "05>05.1 05.1>05.10", 3),
    "dotted": (
        "Code,Title,Note\n01,Cloth,x\n01.1,Wool,y\n01.1.1,Felt,z\n02,Wood,w\n",
        "01>01.1 01.1>01.1.1",
        4,
    ),
    "dashed": (
        "Topic Code\tTier\tTopic\nS1\tTier 1\tMusic\nS1-1\tTier 2\tJazz\nS1-10\tTier 2\tFolk\n"
        "S10\tTier 1\tFilm\n",
        "S1>S1-1 S1>S1-10",
        4,
    ),
    "letters and dashes": (
        "aa,Wear\naa-1,Hats\naa-10,Ties\naa-1-1,Caps\n",
        "aa>aa-1 aa>aa-10 aa-1>aa-1-1",
        4,
    ),
    "ICD with a letter": ("K4A,Rust\nK4A.0,Red\nK4A.00,Dark\n", "K4A>K4A.0 K4A.0>K4A.00", 3),
    "titles first": ('Title,Code\nFood,01\n"Rye, dark",01.1\nOats,01.2\n', "01>01.1 01>01.2", 3),
    "two header rows": ("sep=,\nList,\nCode,Title\n1,Food\n11,Rye\n12,Oats\n", "1>11 1>12", 3),
    "a title with a number": ("K1 Acids\nK11 3-ring acid\nK12 Other\n", "K1>K11 K1>K12", 3),
    "a title that extends another": (
        "K1,Rust\nK11,Rust/mould\n" + "".join(f"K1{c},Kind {c}\n" for c in "ABCDEFGHIJ"),
        " ".join(f"K1>K1{c}" for c in "1ABCDEFGHIJ"),
        12,
    ),
    "outline": ("1,Top\n1.1,First\n1.10,Tenth\n10,End\n10.1,Last\n", "1>1.1 1>1.10 10>10.1", 5),
    "numbered lines": ("11 - Farms\n111 - Crops\n112 - Fish/Game\n", "11>111 11>112", 3),
}
LINEAGES = [
    "Feature ID\tTaxon\n7\tk__A; p__B; c__C; o__\n8\tk__A; p__B; c__D; o__E\n"
    "9\tk__A; p__F; c__; o__\n10\tk__A; p__F; c__; o__\n",
    "7\tk__A;p__B;c__C\n8\tk__A;p__B;c__D;o__E\n9\tk__A;p__F\n",
    "Feature ID,Taxon,Confidence\n7,k__A; p__B; c__C,0.9\n8,k__A; p__B; c__D; o__E,0.8\n"
    "9,k__A; p__F,0.7\n",
    'Feature ID;Taxon\n7;"k__A; p__B; c__C"\n8;"k__A; p__B; c__D; o__E"\n9;"k__A; p__F"\n',
    "OTU\tSize\tTaxonomy\n7\t5\tk__A(100);p__B(99);c__C(80);\n"
    "8\t5\tk__A(100);p__B(100);c__D(90);o__E(85);\n9\t1\tk__A(100);p__F(100);\n",
    "id;kingdom;phylum;class;order\n7;k__A;p__B;c__C;o__\n8;k__A;p__B;c__D;o__E\n9;k__A;p__F;NA;NA\n",
]


@pytest.mark.parametrize("kind", CODES)
def test_the_longest_listed_prefix_is_the_parent(read_text, kind):
    content, expected, nodes = CODES[kind]
    with pytest.raises(HieriskError):
        read_text(content)
    h = read_text(content, format="codes", id_column=2 if kind == "MeSH" else None)
    assert (set(h.edges), len(h), len(h.names)) == (edges(expected), nodes, nodes)


def test_codes_are_named_by_their_titles(read_text):
    read = partial(read_text, format="codes")
    with pytest.raises(HieriskError, match="id_column=2"):
        read(CODES["MeSH"][0])
    assert read(CODES["MeSH"][0], id_column=2).names["F01.100.250"] == "Bread, Rye"
    assert read(CODES["dashed"][0]).names["S1-1"] == "Jazz"
    assert read(CODES["dotted"][0], name_column="Note").names["01.1"] == "y"
    assert read(ORDERED).names["K001"] == "Rust K001"


def test_a_space_or_a_dash_may_be_part_of_a_code(read_text):
    h = read_text("0101,Horses\n0101 21,Ponies\n0101 21 00,Foals\n", format="codes")
    assert h.parents("0101 21 00") == ("0101 21",)
    with pytest.raises(HieriskError, match=r"no code begins with another.*sep="):
        read_text("01-01,Rye\n01-02,Oats\n", format="codes")
    h = read_text("01-01,Rye\n01-02,Oats\n", format="codes", sep="-")
    assert set(h.edges) == edges("01>01-01 01>01-02")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.,Top\n1.1,First\n2.,End\n", "1.>1.1"),
        ("001.0,First\n024.,Alone\n", "001>001.0 024>024."),
    ],
)
def test_a_code_may_end_in_its_separator(read_text, content, expected):
    assert set(read_text(content, format="codes", sep=".").edges) == edges(expected)


def test_numbers_that_count_up_are_siblings_unless_told(read_text):
    counting = "".join(f"T{n},Topic {n}\n" for n in range(1, 13)) + "T1a,Sub\n"
    assert read_text(counting, format="codes").edges == (("T1", "T1a"),)
    assert read_text(counting, format="codes", sep="").parents("T12") == ("T1",)
    assert read_text(CODES["NACE"][0], format="codes", sep=".").parents("05.10") == ("05",)


@pytest.mark.parametrize(
    "content",
    ["11\n111\n", '{"11": "Farms", "111": "Crops"}', "11: Farms\n111: Crops\n",
     '[{"code": 11, "title": "Farms"}, {"code": 111, "title": "Crops"}]'],
)  # fmt: skip
def test_the_hint_about_codes_leads_to_the_tree(read_text, content):
    with pytest.raises(HieriskError, match="format='codes'"):
        read_text(content)
    assert read_text(content, format="codes").edges == (("11", "111"),)


@pytest.mark.parametrize("content", LINEAGES)
def test_lineages(read_text, content):
    h = read_text(content)
    assert set(h.edges) == edges("k__A>p__B p__B>c__C p__B>c__D c__D>o__E k__A>p__F")
    assert [h.aliases[id] for id in "789"] == ["c__C", "o__E", "p__F"]


def test_a_lineage_is_an_alias_and_needs_no_ranks(read_text):
    h = read_text(LINEAGES[0])
    assert h.aliases["k__A; p__B"] == "p__B"
    assert h.aliases["k__A; p__F; c__; o__"] == "p__F"
    h = read_text("s1\tFungi;Asco;other;\ns2\tFungi;Basi;other;\n", level_columns=[2])
    assert h.leaves == ("Fungi/Asco/other", "Fungi/Basi/other")


def test_a_row_number_as_parent(read_text):
    h = read_text("a1 -1\na2 -1\na3 0\na4 0\na5 2\n")
    assert (len(h), set(h.edges)) == (5, edges("a1>a3 a1>a4 a3>a5"))


def test_a_row_that_is_its_own_parent_is_a_root(read_text):
    h = read_text("id,parent,name\nT,T,Total\n01,T,Fish\n0101,01,Cod\n")
    assert h.edges == (("T", "01"), ("01", "0101"))
    assert read_text('[{"id": 1, "parent": 1}, {"id": 2, "parent": 1}]').edges == (("1", "2"),)
    with pytest.raises(HieriskError, match="line 4: 'b' is its own parent"):
        read_text("id,parent\na,\nb,a\nb,b\n")


def test_rows_are_filled_from_above_only_in_an_outline(read_text):
    ranks = (
        "u0;beast;cat;lion\nu1;beast;cat;puma\nu2;;;vehicle\nu3;bird;owl;barn\nu4;bird;owl;elf\n"
    )
    assert read_text(ranks, format="levels", id_column=1).roots == ("beast", "vehicle", "bird")
    assert read_text(ranks, format="outline", id_column=1).parents("vehicle") == ("cat",)
    mixed = "L1,L2\na,b\na,c\n,d\n,e\n"
    with pytest.raises(HieriskError, match=r"format='outline'.*format='levels'"):
        read_text(mixed)
    assert read_text(mixed, format="outline").roots == ("a",)
    assert read_text(mixed, format="levels").roots == ("a", "d", "e")


def test_an_outline_with_qualified_headers(read_text):
    h = read_text(
        "Subjects, May\t\t\t\t\nURI\tLevel1/Code\tLevel2/Code\tLevel3/Code\tName (en)\n"
        "u:1\ts1\t\t\tarts\nu:2\t\ts2\t\tfilm\nu:3\t\t\ts3\tnoir\nu:4\ts4\t\t\tsport\n",
        format="outline",
    )
    assert (len(h), h.edges) == (4, (("s1", "s2"), ("s2", "s3")))
    assert (h.names["s3"], h.aliases["u:3"]) == ("noir", "s3")


def test_a_repeated_header_is_no_edge(read_text, notes):
    assert set(read_text("parent,child\na,b\nparent,child\nc,d\n").edges) == edges("a>b c>d")
    assert "1 repeat of the header" in notes[0]
    assert set(read_text("L1,L2\na,b\nL1,L2\na,d\n").edges) == edges("a>b a>d")


def test_spaces_around_a_named_separator_belong_to_it(read_text):
    content = "Home\nHome > Tools\nHome > Tools > Saws\n"
    assert read_text(content, sep=">") == read_text(content)
    assert read_text(content, sep=">").depth == 3
    assert read_text("A: B\nA: C\n", sep=":").children("A") == ("A: B", "A: C")
    h = read_text("1 - A > B\n2 - A > B > C\n3 - A>D\n", sep=">")
    assert (h.children("A"), h.aliases["3"]) == (("A > B", "A > D"), "A > D")


def test_another_encoding_is_noted_and_can_be_named(read_text, notes):
    content = "parent,child\nПтицы,Сова\n".encode("cp1251")
    read_text(content)
    assert "Windows-1252" in notes[0]
    assert read_text(content, encoding="cp1251").nodes == ("Птицы", "Сова")


def test_a_key_that_does_not_mean_children_makes_no_edge(read_text):
    def listed(key):
        return json.dumps({"items": [{"code": 1, key: [{"code": 2}]}, {"code": 2}, {"code": 3}]})

    for key in ("crossrefs", "pointers"):
        with pytest.raises(HieriskError, match="children_key="):
            read_text(listed(key))
        assert read_text(listed(key), children_key=key).edges == (("1", "2"),)
    leaf = {"id": "b", "pointers": [{"id": "c"}]}
    tree = {"id": "a", "children": [leaf, {"id": "c"}]}
    assert set(read_text(json.dumps(tree)).edges) == edges("a>b a>c")


GROUPS = "Nr,Ober,Text\n1,,Alles\n2,1,Teil\n3,1,Rest\n"


@pytest.mark.parametrize(
    ("content", "columns", "delimiter"),
    [
        (GROUPS, ("Nr", "ober", "Text"), None),
        (GROUPS.partition("\n")[2], (1, 2, 3), None),
        (GROUPS.replace(",", "|"), ("Nr", 2, "Text"), "|"),
        ("Gruppen\n" + GROUPS.replace(",", "\t"), ("Nr", "Ober", "Text"), "tab"),
        (
            '[{"id": 9, "n": 1, "t": "Alles"}, {"id": 8, "n": 2, "up": 1, "t": "Teil"},'
            '{"id": 7, "n": 3, "up": 1}]',
            ("n", "up", "t"),
            None,
        ),
    ],
)
def test_columns_can_be_named(read_text, content, columns, delimiter):
    named = dict(zip(["id_column", "parent_column", "name_column"], columns, strict=True))
    h = read_text(content, delimiter=delimiter, **named)
    assert (h.nodes, set(h.edges), h.names["2"]) == (("1", "2", "3"), edges("1>2 1>3"), "Teil")


def test_columns_of_parquet_and_of_levels_can_be_named(read_text, tmp_path):
    pl.DataFrame({"up": [None, 1], "n": [1, 2]}).write_parquet(path := tmp_path / "h")
    assert read_hierarchy(path, id_column="n", parent_column="up").edges == (("1", "2"),)
    h = read_text(
        "sku,Art,Reich,kg\ns1,b,a,0.5\ns2,c,a,1.5\n", level_columns="Reich,Art", id_column=1
    )
    assert (set(h.edges), h.aliases["s2"]) == (edges("a>b a>c"), "c")
    assert read_text("n,Weg\n1,a/b\n", level_columns=["Weg"]).edges == (("a", "a/b"),)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (GROUPS, {"id_column": "Nr", "parent_column": "Obr"}, "did you mean 'Ober'"),
        (GROUPS, {"id_column": 0, "parent_column": 1}, "no column '0'"),
        (GROUPS, {"id_column": 1, "parent_column": "Nr"}, "the same column"),
        (GROUPS, {"id_column": "Nr"}, "id_column=, parent_column="),
        (GROUPS, {"delimiter": "||"}, "one ASCII character"),
        (GROUPS, {"format": "codes", "parent_column": 2}, "does not apply"),
        ("[Term]\nid: a\n", {"id_column": 1}, "does not apply to the format 'obo'"),
        ('[{"id": 1}]', {"parent_column": "up"}, "no key 'up'"),
    ],
)
def test_wrong_columns_are_refused(read_text, content, options, cause):
    with pytest.raises(HieriskError, match=cause):
        read_text(content, **options)


UPSIDE_DOWN = "".join(f"{child},pet\n" for child in "abcde")
NAMES = "".join(f"n{n}\n" for n in range(9)) + "TV/Video\n"


@pytest.mark.parametrize(
    ("content", "hint", "options", "edge"),
    [
        ("n01,cat\nn02,dog\n", "not edges.*format='edges'", {"format": "edges"}, "n01>cat"),
        ("<u:a/1>\tpot\n<u:a/2>\tjug\n", "names and not edges", {"format": "edges"}, None),
        ("/m/01,Cat\n/m/02,Dog\n", "an edge or a path", {"format": "edges"}, "/m/01>Cat"),
        (UPSIDE_DOWN, "parent_column=2", {"id_column": 1, "parent_column": 2}, "pet>a"),
        (UPSIDE_DOWN, "upside down.*format='edges'", {"format": "edges"}, "a>pet"),
        (NAMES, "plain names.*sep=", {"sep": "/"}, "TV>TV/Video"),
        ("a|b\nb|c\nb|d\n", "like edges.*delimiter=", {"delimiter": "|"}, "b>c"),
        ("parent|child\na|b\n", "a header.*delimiter=", {"delimiter": "|"}, "a>b"),
        (GROUPS, "id_column=, parent_column=", {"id_column": "Nr", "parent_column": 2}, "1>2"),
        ("up,down\na,b\na,c\n", "header=True", {"header": True}, "a>b"),
        ("up,down\na,b\na,c\n", "header=False", {"header": False}, "up>down"),
        ("a,b,0.5,x\na,c,1.5,y\na,e,2.5,z\n", "level_columns=", {"level_columns": [1, 2]}, "a>c"),
        ("a\n  b\n    c\n  d\n", "indented list.*'outline'", {"format": "outline"}, "a>d"),
        ("a\n\tb\n\t\tc\n", "indented list", {"format": "outline"}, "b>c"),
        ("- a\n  - b\n", "joins these lines.*'outline'", {"format": "outline"}, "a>b"),
        ("a: x\nnames:\n  0: cat\n  1: dog\n", "title or a setting", {"format": "yaml"}, "0>cat"),
    ],
)  # fmt: skip
def test_a_refused_guess_has_a_hint_that_works(read_text, content, hint, options, edge):
    with pytest.raises(HieriskError, match=hint):
        read_text(content)
    h = read_text(content, **options)
    assert edges(edge) <= set(h.edges) if edge else len(h.edges) == 2


def test_levels_without_a_header_must_be_named(read_text):
    content = "".join(f"{'ab'[n % 2]},g{n},s{n},{'xy'[n % 2]}\n" for n in range(6))
    with pytest.raises(HieriskError, match=r"4 columns with no known names.*level_columns="):
        read_text(content)
    assert read_text(content, level_columns=[1, 2, 3]).depth == 3
    assert read_text(content, format="levels").depth == 4


def test_a_column_of_row_ids_is_no_level(read_text):
    with pytest.raises(HieriskError, match="no known names"):
        read_text("".join(f"{'ab'[n % 2]},K{n}x,title {n}\n" for n in range(12)))


def test_a_doubt_is_a_warning_for_a_caller_who_takes_no_notes(tmp_path):
    (path := tmp_path / "h").write_text('["cat", "dog"]')
    with pytest.warns(HieriskWarning, match="every node is a root"):
        read_hierarchy(path)


def test_a_short_list_that_is_upside_down_is_refused(read_text):
    with pytest.raises(HieriskError, match="upside down"):
        read_text("cat,animal\ndog,animal\nfern,plant\noak,plant\n")


@pytest.mark.parametrize(
    "content",
    [
        '<?xml version="1.0"?>\n<Ontology xmlns="x">\n</Ontology>',
        "<graphml>\n<node id='a/b'/>\n</graphml>",
        "<!DOCTYPE html>\n<html>a, b</html>",
        "Prefix(:=<u:a/b#>)\nOntology(<u:a/b>\n)",
        "Prefix: : <u:a/b#>\nOntology: <u:a>\nClass: A\n  SubClassOf: B\n",
        "#NEXUS\nbegin trees;\ntree t = ((a,b),c);\nend;\n",
        "digraph g {\na -> b;\n}\n",
        "graph [\n  node [\n    id 1\n  ]\n]\n",
        "1\t|\troot\t|\t\t|\tscientific name\t|\n",
        "| id | parent |\n|---|---|\n| b | a |\n",
        "a\n├── b\n└── c\n",
        "{'a': ['b', 'c'],\n 'b': ['d']}\n",
        ">sp|P1|A\nMKV\n",
        "version https://git-lfs.github.com/spec/v1\noid sha256:1\n",
    ],
)
def test_a_format_that_is_not_read_is_refused(read_text, content):
    with pytest.raises(HieriskError):
        read_text(content)
