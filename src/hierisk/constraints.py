"""Rules that a prediction must meet besides the hierarchy. Pass any number of them to `decode`."""

from hierisk.spaces.constraints import (
    EndAtLeaves,
    Exclusive,
    Forbid,
    Linear,
    Require,
    SinglePath,
    Size,
)

__all__ = ["EndAtLeaves", "Exclusive", "Forbid", "Linear", "Require", "SinglePath", "Size"]
