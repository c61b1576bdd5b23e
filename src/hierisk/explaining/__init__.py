"""SHIM"""

from hierisk.decoding import Explanation, SequenceExplanation, explain, explain_sequence  # noqa: F401
