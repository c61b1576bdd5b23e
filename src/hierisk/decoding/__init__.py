"""From a posterior, a space and a loss to a decision."""

from hierisk.decoding.decision import Decision
from hierisk.decoding.hierarchical import decode, risk

__all__ = ["Decision", "decode", "risk"]
