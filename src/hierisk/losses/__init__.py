"""What a mistake costs."""

from hierisk.losses.base import LinearLoss, Loss
from hierisk.losses.cost_matrix import CostMatrix
from hierisk.losses.fbeta import FBeta
from hierisk.losses.hamming import Hamming, SymbolHamming
from hierisk.losses.hloss import HLoss
from hierisk.losses.matching import Matching
from hierisk.losses.pooled import MacroF, MicroF
from hierisk.losses.ranking import Ranking, TopK
from hierisk.losses.span import Span
from hierisk.losses.tree_distance import TreeDistance
from hierisk.losses.zero_one import ZeroOne

__all__ = [
    "CostMatrix",
    "FBeta",
    "HLoss",
    "Hamming",
    "LinearLoss",
    "Loss",
    "MacroF",
    "Matching",
    "MicroF",
    "Ranking",
    "Span",
    "SymbolHamming",
    "TopK",
    "TreeDistance",
    "ZeroOne",
]
