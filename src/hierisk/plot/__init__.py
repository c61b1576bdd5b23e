"""Pictures of decisions and of their quality, in the style of scikit-learn's displays."""

from hierisk.errors import require_extra

require_extra("plot", "hierisk.plot")

from hierisk.plot._charts import (  # noqa: E402
    ExpectedLossDisplay,
    MissWeightDisplay,
    ReliabilityDisplay,
    RiskSizeDisplay,
)
from hierisk.plot._decision import DecisionDisplay  # noqa: E402
from hierisk.plot._drift import DriftDisplay  # noqa: E402
from hierisk.plot._guarantee import GuaranteeDisplay  # noqa: E402

__all__ = [
    "DecisionDisplay",
    "DriftDisplay",
    "ExpectedLossDisplay",
    "GuaranteeDisplay",
    "MissWeightDisplay",
    "ReliabilityDisplay",
    "RiskSizeDisplay",
]
