"""Entities and their F1 from a Hugging Face model. Needs `pip install torch transformers`.

The sentences are invented and model-labelled, so the figures only show the calls.
"""

from transformers import AutoModelForTokenClassification, AutoTokenizer

import hierisk as hr

MODEL = "dslim/bert-base-NER"
TAGGED = [
    "Mira/B-PER Okafor/I-PER left Lagos/B-LOC for the University/B-ORG of/I-ORG Tromsø/I-ORG .",
    "Halvorsen/B-ORG Marine/I-ORG hired Teodor/B-PER Wysocki/I-PER in New/B-LOC Zealand/I-LOC .",
    "The Portuguese/B-MISC crew never reached Lake/B-LOC Turkana/I-LOC .",
    "Juniper/B-PER told Sage/B-PER about Bramblewick/B-LOC .",
    "Nothing happened on Tuesday .",
]


def main():
    pairs = [[token.partition("/") for token in sentence.split()] for sentence in TAGGED]
    words = [[word for word, _, _ in sentence] for sentence in pairs]
    truth = [[tag or "O" for _, _, tag in sentence] for sentence in pairs]

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForTokenClassification.from_pretrained(MODEL)
    batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
    logits, word_ids = model(**batch).logits, [batch.word_ids(row) for row in range(len(words))]

    rule = hr.sequences.bio(model.config.id2label)
    decision = hr.decode_sequences(logits, rule, logits=True, word_ids=word_ids)
    for sentence, spans in zip(words, decision.to_spans(), strict=True):
        for start, end, kind, probability in spans:
            print(f"{probability:.3f}  {kind:4}  {' '.join(sentence[start:end])}")
    print(f"\n{hr.metrics.span_report(truth, decision)}")


if __name__ == "__main__":
    main()
