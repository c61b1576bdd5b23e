"""Label shift: from unlabelled rows to a new class mix, its prevalences and a test of drift."""

from hierisk.shift.adaptation import Adaptation, importance_weights
from hierisk.shift.monitoring import (
    Drift,
    Prevalence,
    adapt,
    adapt_for_guarantee,
    drift,
    prevalence,
)
from hierisk.shift.summary import HeldOut, Tally

__all__ = [
    "Adaptation",
    "Drift",
    "HeldOut",
    "Prevalence",
    "Tally",
    "adapt",
    "adapt_for_guarantee",
    "drift",
    "importance_weights",
    "prevalence",
]
