"""Probability calibration: learning from held-out truth what a model's scores mean."""

from hierisk.calibration.learning import Calibration, Learnt, learn
from hierisk.calibration.sources import Evidence, Posteriors, Scores, is_by_model, read_evidence

__all__ = [
    "Calibration",
    "Evidence",
    "Learnt",
    "Posteriors",
    "Scores",
    "is_by_model",
    "learn",
    "read_evidence",
]
