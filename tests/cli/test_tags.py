"""Tag schemes and CoNLL files in `sequence` and `evaluate`."""

import json
from pathlib import Path

import pytest

BOTH = "Ida NNP B-PER B-PER\nMarsh NNP I-PER O\nrows VBZ O O\n\nTurku NNP B-LOC B-LOC\n"
SENTENCES = "Ida 0.1 0.8 0.1\nMarsh 0.1 0.1 0.8\n\nTurku 0.1 0.8 0.1\n"
HEADER = "token O B-PER I-PER\n"


def decoded(run, text, *arguments):
    Path("in").write_text(text)
    result = run("sequence", "in", *arguments, "--format", "jsonl")
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()], result.err


def measured(run, *arguments):
    result = run("evaluate", *arguments, "--format", "json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def test_an_iob1_tagger_keeps_its_entities(run):
    text = "id token O B-LOC I-LOC\ns near .998 .001 .001\ns Turku .003 .001 .996\ns ! .99 0 .01\n"
    rows, notes = decoded(run, text, "--scheme", "iob1")
    assert rows[0]["labels"] == ["O", "I-LOC", "O"]
    assert "note" not in notes
    assert "look like --scheme iob1" in decoded(run, text, "--scheme", "bio")[1]


def test_probabilities_are_refused_as_logits(run, tmp_path):
    (tmp_path / "p.txt").write_text("id token O B-LOC\ns near .9 .1\ns Turku .2 .8\n")
    result = run("sequence", "p.txt", "--scale", "logit")
    assert (result.status, result.out) == (1, "")
    assert "leave out --scale logit" in result.err


@pytest.mark.parametrize(
    ("scheme", "text", "labels"),
    [
        (
            "bmes",
            "B-N M-N E-N S-N\ns a .7 .1 .1 .1\ns b .1 .7 .1 .1\ns c .1 .5 .3 .1",
            "B-N M-N E-N",
        ),
        ("bio", "[PAD] O B-X I-X\ns a .6 .1 .2 .1", "B-X"),
        ("iob2", "O PER-B PER-I\ns a .5 .4 .1\ns b .1 .1 .8", "PER-B PER-I"),
    ],
)
def test_other_spellings_of_tags(run, scheme, text, labels):
    assert decoded(run, f"id token {text}\n", "--scheme", scheme)[0][0]["labels"] == labels.split()


@pytest.mark.parametrize("gap", ["\t", " ", ","])
@pytest.mark.parametrize(
    "text",
    [
        HEADER + SENTENCES,
        SENTENCES,
        "word O B-PER I-PER\n" + SENTENCES + "\n\n",
        HEADER + "-DOCSTART- 1 0 0\n\n" + SENTENCES.replace("\n\n", "\n\n\n#_text\n"),
        "ID FORM O B-PER I-PER\n1 Ida 0.1 0.8 0.1\n2 Marsh 0.1 0.1 0.8\n\n1 Turku 0.1 0.8 0.1\n",
    ],
)
def test_blank_lines_part_sentences(run, text, gap):
    text = text.replace(" ", gap).replace("#_", "# ")
    rows, _ = decoded(run, text, "--scheme", "bio", "--symbols", "O,B-PER,I-PER")
    assert [row["tokens"] for row in rows] == [["Ida", "Marsh"], ["Turku"]]
    assert [row["labels"] for row in rows] == [["B-PER", "I-PER"], ["B-PER"]]


@pytest.mark.parametrize("gap", ["\t", " "])
def test_any_token_may_come_first_on_a_line(run, gap):
    tokens = ['"', "#", "#tag", "7", "NA"]
    text = HEADER + "".join(f"{token} 0.8 0.1 0.1\n" for token in tokens)
    assert [row["tokens"] for row in decoded(run, text.replace(" ", gap))[0]] == [tokens]


@pytest.mark.parametrize("header", ["", "which a b\n", "id a b\n"])
def test_ids_stay_ids_between_blank_lines(run, header):
    rows, _ = decoded(run, header + "p 0.1 0.9\np 0.2 0.8\n\nq 0.3 0.7\nq 0.3 0.7\nr 0.6 0.4\n")
    assert [(row["id"], len(row["labels"])) for row in rows] == [("p", 2), ("q", 2), ("r", 1)]


def test_an_error_names_the_line_of_a_conll_file(run):
    Path("in").write_text(HEADER + SENTENCES.replace("Turku 0.1", "Turku 0.7"))
    assert "line 5" in run("sequence", "in").err


def test_spans_and_their_loss(run):
    rows, _ = decoded(run, HEADER + SENTENCES, "--scheme", "bio", "--spans")
    assert [list(row.values()) for row in rows] == [
        ["1", 1, 2, "PER", "Ida Marsh", pytest.approx(0.64 / 0.82)],
        ["2", 1, 1, "PER", "Turku", pytest.approx(8 / 9)],
    ]
    wary = ["--scheme", "bio", "--spans", "--loss", "span", "--false-alarm"]
    assert [row["text"] for row in decoded(run, HEADER + SENTENCES, *wary, "5")[0]] == ["Turku"]
    assert run("sequence", "in", *wary, "99").out == "id\tfirst\tlast\ttype\ttext\tprobability\n"
    assert "--scheme" in run("sequence", "in", "--loss", "span").err
    assert "--miss needs --loss span" in run("sequence", "in", "--miss", "2").err


@pytest.mark.parametrize(
    "text",
    [
        BOTH,
        BOTH.replace(" ", "\t"),
        "-DOCSTART- -X- O O\n\n# text = O\n" + BOTH.replace("Ida", "#"),
    ],
)
def test_gold_and_predicted_in_one_file(run, text):
    Path("both.conll").write_text(text)
    result = measured(run, "both.conll")
    assert (result["token_accuracy"], result["micro"]["f_score"]) == (0.75, 0.5)
    assert result["by_type"]["LOC"]["f_score"] == 1
    assert measured(run, "both.conll", "--truth", "both.conll") == result
    assert measured(run, "both.conll", "--types", "LOC")["micro"]["f_score"] == 1
    assert "Token accuracy 0.7500" in run("evaluate", "both.conll").out


def test_columns_and_strictness(run):
    Path("in").write_text("a B-X I-X O\nb O O O\nc B-X B-X O\n")
    columns = "--truth-column", "2", "--tag-column", "3"
    assert measured(run, "in", *columns)["micro"]["recall"] == 1
    assert measured(run, "in", *columns, "--scheme", "iob2")["micro"]["recall"] == 0.5


@pytest.mark.parametrize("out", ["o.conll", "o.tsv", "o.csv", "o.jsonl", "o.parquet"])
def test_evaluate_reads_what_sequence_writes(run, out):
    Path("in").write_text(HEADER + SENTENCES)
    Path("gold").write_text("1\tIda\tB-PER\t-\n2\tMarsh\tI-PER\t-\n\n1\tTurku\tB-LOC\t-\n")
    best = ["--k-best", "2"] * (out != "o.conll")
    assert run("sequence", "in", "--scheme", "bio", *best, "-o", out).status == 0
    assert measured(run, out, "--truth", "gold")["micro"]["f_score"] == 0.5


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (BOTH.replace("I-PER O", "I-PER 0"), "", "line 2: '0' is not a tag"),
        (BOTH.replace("I-PER O", "I-PER"), "", "line 2 has 3 columns"),
        ("a O\nb B-X\n", "", "give the true ones with --truth"),
        ("a O\nb B-X\n", "--truth both", "sentence 1 has 3 tokens in both, line 1, but 2"),
        ("id,a,b\n1,0.5,0.5\n", "--truth both", "evaluate needs --hierarchy"),
        (BOTH, "--tag-column 9", "has 4 columns"),
        (BOTH, "--threshold 0.5", "--threshold needs --hierarchy"),
        (BOTH, "--hierarchy tree --truth both --scheme bio", "--scheme applies only to tags"),
        (BOTH, "--hierarchy tree", "needs --truth"),
    ],
)
def test_mistakes(run, text, flags, message):
    for name, content in {"in": text, "both": BOTH, "tree": "a/b\n"}.items():
        Path(name).write_text(content)
    result = run("evaluate", "in", *flags.split())
    assert result.status == 1
    assert message in result.err
