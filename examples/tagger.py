"""Train a small named-entity tagger, and compare four ways to decode its probabilities.

PATH is a file in the format of Universal NER, gzipped or not: a token on each line, with the word
in the second tab-separated column and its BIO tag in the third, and blank lines between sentences.
"""

import argparse
import gzip
import re
from itertools import groupby
from pathlib import Path

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import hierisk as hr
from hierisk import losses, metrics, sequences


def read_sentences(path):
    """Each sentence as (words, tags)."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        lines = [line.strip() for line in file if not line.startswith("#")]
    blocks = (block for filled, block in groupby(lines, bool) if filled)
    return [tuple(zip(*(line.split("\t")[1:3] for line in block), strict=True)) for block in blocks]


def shape(word):
    """McCoy is XxXx, and 2024 is 0."""
    classes = (
        "X" if c.isupper() else "x" if c.islower() else "0" if c.isdigit() else c for c in word
    )
    return re.sub(r"(.)\1+", r"\1", "".join(classes))


def features(words):
    padded = ["<s>", *words, "</s>"]
    for before, word, after in zip(padded, words, padded[2:], strict=False):
        own = {"prefix": word[:3], "suffix": word[-3:], "ending": word[-2:]}
        for place, text in (("before", before), ("word", word), ("after", after)):
            own |= {place: text.lower(), f"{place} shape": shape(text)}
        yield own


def token_features(sentences):
    return [token for words, _ in sentences for token in features(words)]


def train(sentences):
    model = make_pipeline(DictVectorizer(), LogisticRegression(max_iter=1000))
    return model.fit(token_features(sentences), [tag for _, tags in sentences for tag in tags])


def score(predicted, truth, rule):
    invalid = sum(not rule.accepts(tags) for tags in predicted)
    errors = (np.concatenate(predicted) != np.concatenate(truth)).sum()
    return invalid, errors, metrics.span_f_score(truth, predicted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, metavar="PATH")
    parser.add_argument("--seed", type=int, default=0, help="of the split into two parts")
    arguments = parser.parse_args()
    sentences = read_sentences(arguments.path)
    training, held_out = train_test_split(sentences, test_size=0.3, random_state=arguments.seed)

    model = train(training)
    truth = [tags for _, tags in held_out]
    ends = np.cumsum([len(tags) for tags in truth])
    marginals = np.split(model.predict_proba(token_features(held_out)), ends[:-1])

    rule = sequences.bio(model.classes_)
    decisions = {
        "argmax": hr.decode_sequences(marginals, symbols=model.classes_),
        "Viterbi": hr.decode_sequences(marginals, rule, loss=losses.ZeroOne()),
        "Least Hamming risk": hr.decode_sequences(marginals, rule),
        "Least span risk": hr.decode_sequences(marginals, rule, loss=losses.Span()),
    }

    entities = metrics.span_report(truth, truth).micro.true
    print(f"Held out: {len(truth)} sentences, {ends[-1]:,} tokens, {entities} entities.")
    print("\n| Decoder | Invalid sequences | Token errors | Entity F1 | Expected token errors |")
    print("| --- | --- | --- | --- | --- |")
    for name, decision in decisions.items():
        invalid, errors, f1 = score(decision.to_symbols(), truth, rule)
        expected = hr.sequence_risk(decision.labels, marginals).sum()
        print(f"| {name} | {invalid} | {errors} | {f1:.3f} | {expected:.1f} |")


if __name__ == "__main__":
    main()
