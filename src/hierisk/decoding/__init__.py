"""From a posterior, a space and a loss to a decision."""

from hierisk.decoding.access import Requirements, calibrated_marginals, for_files, requirements_of
from hierisk.decoding.decision import (
    Candidate,
    Decision,
    Provenance,
    Ranked,
    SizePath,
    concatenate,
)
from hierisk.decoding.decoder import (
    HAMMING,
    Constraints,
    Decoder,
    decode,
    decode_by_size,
    explain,
    rank,
    risk,
)
from hierisk.decoding.explanation import (
    Explanation,
    NodeReason,
    PositionReason,
    Reason,
    SequenceExplanation,
)
from hierisk.decoding.fit_report import FitLine, FitReport
from hierisk.decoding.sequence_decision import Entity, SequenceDecision
from hierisk.decoding.sequence_problem import invalid_argmax
from hierisk.decoding.sequences import (
    decode_sequences,
    explain_sequence,
    sequence_risk,
)
from hierisk.solvers.base import Method

__all__ = [
    "HAMMING",
    "Candidate",
    "Constraints",
    "Decision",
    "Decoder",
    "Entity",
    "Explanation",
    "FitLine",
    "FitReport",
    "Method",
    "NodeReason",
    "PositionReason",
    "Provenance",
    "Ranked",
    "Reason",
    "Requirements",
    "SequenceDecision",
    "SequenceExplanation",
    "SizePath",
    "calibrated_marginals",
    "concatenate",
    "decode",
    "decode_by_size",
    "decode_sequences",
    "explain",
    "explain_sequence",
    "for_files",
    "invalid_argmax",
    "rank",
    "requirements_of",
    "risk",
    "sequence_risk",
]
