"""Pictures of decisions and of their quality, in the style of scikit-learn's displays."""

from hierisk.errors import require_extra

require_extra("plot", "hierisk.plot")

from hierisk.plot._calibration import ExpectedLossDisplay, ReliabilityDisplay  # noqa: E402
from hierisk.plot._decision import DecisionDisplay  # noqa: E402
from hierisk.plot._trade_offs import MissWeightDisplay, RiskSizeDisplay  # noqa: E402

__all__ = [
    "DecisionDisplay",
    "ExpectedLossDisplay",
    "MissWeightDisplay",
    "ReliabilityDisplay",
    "RiskSizeDisplay",
]
