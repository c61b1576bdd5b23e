"""Options for how the best prediction is searched for."""

from dataclasses import dataclass

from hierisk.cli import options
from hierisk.cli.groups import given, refuse
from hierisk.errors import HieriskError


@dataclass(frozen=True)
class SolverOptions:
    method: options.Method = "auto"
    time_limit: options.TimeLimit = None
    n_jobs: options.Jobs = None

    def __post_init__(self) -> None:
        if self.time_limit is not None and not self.time_limit > 0:
            raise HieriskError(f"--time-limit must be above 0, not {self.time_limit:g}")
        if self.method == "cssa":
            refuse(given(self, "time_limit"), "does not apply to --method cssa")
