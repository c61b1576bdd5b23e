"""Statistical guarantees about new rows, which `Decoder.fit` certifies on held-out ones."""

from hierisk.guarantees.certificate import Certificate
from hierisk.guarantees.kinds import (
    AllCorrect,
    AllFound,
    Guarantee,
    Precision,
    Recall,
    SelectiveAccuracy,
    SpanCoverage,
)

__all__ = [
    "AllCorrect",
    "AllFound",
    "Certificate",
    "Guarantee",
    "Precision",
    "Recall",
    "SelectiveAccuracy",
    "SpanCoverage",
]
