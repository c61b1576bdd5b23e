"""From a posterior, a space and a loss to a decision."""

from hierisk.decoding.decision import Decision, Provenance, concatenate
from hierisk.decoding.decoder import Decoder
from hierisk.decoding.hierarchical import HAMMING, decode, risk
from hierisk.decoding.ranked import Ranked, rank
from hierisk.decoding.sequence import decode_sequences, sequence_risk
from hierisk.decoding.sequence.decision import Candidate, SequenceDecision
from hierisk.decoding.size_path import SizePath, decode_by_size

__all__ = [
    "HAMMING",
    "Candidate",
    "Decision",
    "Decoder",
    "Provenance",
    "Ranked",
    "SequenceDecision",
    "SizePath",
    "concatenate",
    "decode",
    "decode_by_size",
    "decode_sequences",
    "rank",
    "risk",
    "sequence_risk",
]
