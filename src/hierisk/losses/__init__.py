"""What a mistake costs."""

from hierisk.losses.base import Loss
from hierisk.losses.hamming import Hamming

__all__ = ["Hamming", "Loss"]
