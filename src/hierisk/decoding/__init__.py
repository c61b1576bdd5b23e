"""From a posterior, a space and a loss to a decision."""

from hierisk.decoding.decision import Decision
from hierisk.decoding.hierarchical import decode, risk
from hierisk.decoding.ranked import Ranked, rank
from hierisk.decoding.size_path import SizePath, decode_by_size

__all__ = ["Decision", "Ranked", "SizePath", "decode", "decode_by_size", "rank", "risk"]
