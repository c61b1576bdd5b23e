"""How good predictions and scores turned out to be, once the truth is known."""

from hierisk.metrics._bootstrap import Difference, Interval, bootstrap, compare
from hierisk.metrics._labels import (
    exact_match,
    f_score,
    invalid_share,
    mean_loss,
    precision,
    recall,
)
from hierisk.metrics._reliability import Reliability
from hierisk.metrics._scorer import scorer
from hierisk.metrics._scores import (
    auprc,
    brier_score,
    calibration_error,
    fmax,
    precision_at_k,
    reliability,
    smin,
)
from hierisk.metrics.information import information_accretion, label_frequency

__all__ = [
    "Difference",
    "Interval",
    "Reliability",
    "auprc",
    "bootstrap",
    "brier_score",
    "calibration_error",
    "compare",
    "exact_match",
    "f_score",
    "fmax",
    "information_accretion",
    "invalid_share",
    "label_frequency",
    "mean_loss",
    "precision",
    "precision_at_k",
    "recall",
    "reliability",
    "scorer",
    "smin",
]
