"""Entity precision, recall and F, against seqeval and by hand."""

import numpy as np
import pytest
import seqeval.scheme
from seqeval.metrics import classification_report

import hierisk as hr
from hierisk import metrics, sequences
from tests.sequences import oracle

IN_SEQEVAL = {name: name.upper() for name in ("iob1", "iob2", "ioe2", "bilou")}
IN_SEQEVAL["bioes"] = "IOBES"
BIO = ["O", "B-X", "I-X"]


def tagged(name, well_formed, suffix=False):
    """True and predicted tags that often agree."""
    rng, tags = np.random.default_rng(0), oracle.scheme_tags(name, ["X", "Y", "A-Z"])
    true = [rng.choice(tags, length).tolist() for length in rng.integers(0, 9, 400)]
    said = [[tag if rng.random() < 0.8 else str(rng.choice(tags)) for tag in row] for row in true]
    if well_formed:
        valid = [[tags[s] for s in string] for string in oracle.taggings(4, tags, name)]
        picks = rng.integers(len(valid) - 3, size=400)
        true, said = ([valid[at] for at in each] for each in (picks, picks + picks % 3))
    spell = {tag: f"{tag[2:]}-{tag[0]}" if suffix and tag != "O" else tag for tag in tags}
    return [[[spell[tag] for tag in row] for row in side] for side in (true, said)]


def assert_equal(report, theirs):
    ours = report.by_type | {f"{n} avg": getattr(report, n) for n in ("micro", "macro", "weighted")}
    assert ours.keys() == theirs.keys()
    for name, scores in ours.items():
        expected = [theirs[name][key] for key in ("precision", "recall", "f1-score", "support")]
        assert list(scores[:4]) == pytest.approx(expected, abs=1e-12)
    assert 0.1 < report.micro.f_score < 0.95


@pytest.mark.parametrize("suffix", [False, True])
@pytest.mark.parametrize("well_formed", [False, True])
@pytest.mark.parametrize("name", IN_SEQEVAL)
def test_a_scheme_gives_seqevals_strict_figures(name, well_formed, suffix):
    true, said = tagged(name, well_formed, suffix)
    scheme = getattr(seqeval.scheme, IN_SEQEVAL[name])
    theirs = classification_report(
        true, said, mode="strict", scheme=scheme, suffix=suffix, output_dict=True
    )
    assert_equal(metrics.span_report(true, said, scheme=name), theirs)


@pytest.mark.parametrize("suffix", [False, True])
@pytest.mark.parametrize("well_formed", [False, True])
@pytest.mark.parametrize("name", ["iob1", "iob2", "ioe1", "ioe2", "bioes", "io"])
def test_no_scheme_gives_seqevals_default_figures(name, well_formed, suffix):
    true, said = tagged(name, well_formed, suffix)
    theirs = classification_report(true, said, suffix=suffix, output_dict=True)
    assert_equal(metrics.span_report(true, said), theirs)
    for average in ("micro", "macro", "weighted"):
        expected = theirs[f"{average} avg"]["f1-score"]
        assert metrics.span_f_score(true, said, average=average) == pytest.approx(expected)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", ["bilou", "bmes"])
def test_other_letters_give_the_figures_of_bioes(name, strict):
    reports = [
        metrics.span_report(*tagged(each, False), scheme=each if strict else None).to_dict()
        for each in (name, "bioes")
    ]
    assert reports[0] == reports[1]


def test_ioe1_counts_a_span_of_one_word_that_touches_the_next():
    report = metrics.span_report([["E-X", "I-X", "O"]], [["O", "I-X", "O"]], scheme="ioe1")
    assert report.micro[:2] == (1, 0.5)
    true, said = tagged("ioe1", True, False)
    assert (
        metrics.span_report(true, said, scheme="ioe1").micro
        == metrics.span_report(true, said).micro
    )


def test_padding_is_left_out_however_it_comes():
    labels = np.array([[-100, 1, -100, 2, 0], [1, 1, -100, -100, -100]])
    padded = np.array([[1, 1, 0, 2, 1], [1, 2, 2, 2, 2]])
    short = [["B-X", "I-X", "B-X"], ["B-X", "I-X"]]
    named = [[BIO[index] if index >= 0 else "[PAD]" for index in row] for row in labels]
    decision = hr.decode_sequences(np.eye(3)[padded], sequences.bio(BIO), mask=labels >= 0)
    for true in (labels, named, np.ma.masked_less(labels, 0)):
        for said in (padded, short, decision, [[1, 2, 1, -1], [1, 2, -1, -1]]):
            report = metrics.span_report(true, said, tags=dict(enumerate(BIO)))
            assert report.micro == pytest.approx((1 / 3, 1 / 3, 1 / 3, 3, 3, 1))
            assert (report.token_accuracy, report.tokens) == (3 / 5, 5)


def test_only_some_types_count():
    true, said = [["B-X", "O", "B-Y"]], [["B-X", "B-Z", "O"]]
    assert metrics.span_f_score(true, said, types=["X", "Y"]) == 2 / 3
    for misspelt in ("x", "B-X"):
        with pytest.raises(hr.HieriskError, match=f"types has '{misspelt}'"):
            metrics.span_f_score(true, said, types=[misspelt, "Y"])
    with pytest.warns(hr.HieriskWarning, match="types has 'W'"):
        assert metrics.span_f_score(true, said, types=["X", "Y", "W"]) == 2 / 3


def test_types_that_the_sides_name_differently_are_refused():
    for true, said in [
        ([["B-PER", "B-LOC"]], [["B-PERSON", "B-GPE"]]),
        ([["B-PER"]] * 10, [["B-PERSON"]] * 10),
    ]:
        with pytest.raises(hr.HieriskError, match="all differ"):
            metrics.span_f_score(true, said)
    assert metrics.span_f_score([["B-PER"]], [["B-LOC"]]) == 0
    tags = ["O", "B-A", "B-B", "B-C", "B-D"]
    assert metrics.span_f_score([[1, 2]], [[3, 4]], tags=tags) == 0
    assert metrics.span_f_score([tags[1:3]], [tags[3:]], types=list("ABCD")) == 0


def test_beta_and_nothing_to_find():
    assert metrics.span_f_score([["B-X", "B-X"]], [["B-X", "O"]], beta=2) == pytest.approx(5 / 9)
    assert metrics.span_f_score([["O"]], [["O"]]) == 0
    assert metrics.span_f_score([["O"]], [["O"]], zero_division=1, average="macro") == 1
    assert "all, micro" in str(metrics.span_report([], []))


def test_types_alone_are_read_under_io():
    decision = hr.decode_sequences(np.eye(2)[[[1, 1, 0, 1]]], sequences.scheme(["O", "P"], "io"))
    true = [["PER", "PER", "O", "O"]]
    assert metrics.span_f_score(true, [["PER", "PER", "O", "PER"]], scheme="io") == 2 / 3
    named = sequences.scheme(["O", "PER"], "io")
    decision = hr.decode_sequences(np.eye(2)[decision.labels], named)
    assert metrics.span_f_score(true, decision) == 2 / 3


@pytest.mark.parametrize(
    ("true", "said", "message"),
    [
        (["B-X", "O"], ["B-X", "O"], r"write \[tags\] for one"),
        ([["O"]], [["O"], ["O"]], "1 sequences of true tags but 2"),
        ([["O"], ["O"]], [["O"], ["O", "O"]], "row 1 has 1 true tags but 2"),
        ([[0, 1]], [[0, 1]], "indices; name them with tags"),
        ([["O", None]], [["O", "O"]], "one is"),
        ([["cat"]], [["dog"]], "'cat' is not a tag"),
        ([["O"]], np.zeros((1, 1, 3)), "a list of tags for each"),
    ],
)
def test_mistakes(true, said, message):
    with pytest.raises(hr.HieriskError, match=message):
        metrics.span_f_score(true, said)


@pytest.mark.parametrize("true", [[["B-X", "I-X", "O"]], [["B-X", "I-X", "O"], ["B-Y"]]])
def test_the_measures_of_sets_refuse_tags(true):
    with pytest.raises(hr.HieriskError, match="span_f_score"):
        metrics.f_score(true, [row[::-1] for row in true])
