import numpy as np
import pytest

import hierisk as hr
from hierisk import HieriskError, sequences
from tests.sequences.simulated import TAGS, sentences

BIO = sequences.bio(["O", "B-P", "I-P"])
OUT, BEGIN, INSIDE = np.eye(3) * 0.97 + 0.01


def test_a_span_across_a_window_is_decoded_whole():
    windows = [[INSIDE, OUT, OUT], [OUT, BEGIN, INSIDE], [BEGIN, OUT, OUT]]
    word_ids = [[2, 3, 4], [0, 1, 2], [0, None, None]]
    decision = hr.decode_sequences(windows, BIO, word_ids=word_ids, documents=["b", "b", "a"])
    assert decision.to_symbols() == [["O", "B-P", "I-P", "O", "O"], ["B-P"]]
    assert decision.to_frame()["id"].to_list() == ["b", "a"]


def test_a_word_is_read_where_it_has_most_context_and_never_from_a_later_piece():
    first, second = [OUT, OUT, BEGIN, OUT, OUT, OUT], [OUT, OUT, OUT, BEGIN, OUT, OUT]
    word_ids = [[0, 1, 2, 2, 3, 4], [2, 3, 3, 4, 5, 6]]
    decision = hr.decode_sequences([first, second], BIO, word_ids=word_ids, documents=[7, 7])
    assert decision.to_symbols() == [["O", "O", "B-P", "O", "B-P", "O", "O"]]


def test_a_fit_on_windows_is_the_fit_on_their_documents():
    logits, truth, _ = sentences(120, np.random.default_rng(0))
    parts = [(n, at) for n, y in enumerate(truth) for at in range(0, max(1, len(y) - 2), 2)]
    windows, labels = ([rows[n][at : at + 4] for n, at in parts] for rows in (logits, truth))
    word_ids = [range(at, at + len(y)) for (_, at), y in zip(parts, labels, strict=True)]
    joined = {"word_ids": word_ids, "documents": [n for n, _ in parts]}
    decoder = hr.Decoder(sequences.bio(TAGS), guarantee=hr.guarantees.SpanCoverage(0.8))
    expected = decoder.fit(logits, truth, logits=True).decode(logits).to_spans()
    for y in (labels, truth):
        decoder.fit(windows, y, logits=True, **joined)
        assert decoder.decode(windows, **joined).to_spans() == expected
        assert "held-out documents" in str(decoder.guarantee_)


@pytest.mark.parametrize(
    ("word_ids", "documents", "message"),
    [
        ([[0, 1], [0, 1]], [1, 1], "row 1 begins with word 0, as another window"),
        ([[0, 1], [3, 4]], [1, 1], "no window of document 1 has word 2"),
        ([[0, 1], [1, 2]], [1, 2], "no window of document 2 has word 0"),
        ([[0, 1], [1, 2]], [1], "1 entries for 2 rows"),
        (None, [1, 1], "documents needs word_ids"),
    ],
)
def test_windows_that_do_not_make_a_document_are_refused(word_ids, documents, message):
    with pytest.raises(HieriskError, match=message):
        hr.decode_sequences([[OUT, OUT]] * 2, BIO, word_ids=word_ids, documents=documents)
