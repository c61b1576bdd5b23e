"""SHIM"""

from hierisk.decoding import SequenceDecision  # noqa: F401
