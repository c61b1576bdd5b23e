"""Why each part of a decision came out as it did, and what reversing it would cost."""

from hierisk.explaining.nodes import explain
from hierisk.explaining.positions import explain_sequence
from hierisk.explaining.results import Explanation, SequenceExplanation

__all__ = ["Explanation", "SequenceExplanation", "explain", "explain_sequence"]
