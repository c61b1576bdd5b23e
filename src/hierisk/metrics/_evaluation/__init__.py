"""Every measure at once, gathered over batches of rows that need not be in memory together."""

from hierisk.metrics._evaluation.result import Evaluation, Outcome, ScoreResult
from hierisk.metrics._evaluation.summary import summarise
from hierisk.metrics._evaluation.tally import Plan, Tally, standard_losses

__all__ = ["Evaluation", "Outcome", "Plan", "ScoreResult", "Tally", "standard_losses", "summarise"]
