"""What a mistake costs."""

from hierisk.losses.base import Loss
from hierisk.losses.fbeta import FBeta
from hierisk.losses.hamming import Hamming
from hierisk.losses.hloss import HLoss
from hierisk.losses.matching import Matching
from hierisk.losses.ranking import Ranking
from hierisk.losses.sequence import SymbolHamming
from hierisk.losses.top_k import TopK
from hierisk.losses.tree_distance import TreeDistance
from hierisk.losses.zero_one import ZeroOne

__all__ = [
    "FBeta",
    "HLoss",
    "Hamming",
    "Loss",
    "Matching",
    "Ranking",
    "SymbolHamming",
    "TopK",
    "TreeDistance",
    "ZeroOne",
]
