"""Layers to train with, whose outputs are valid distributions that `decode` takes as they are."""

from hierisk.errors import require_extra

require_extra("torch", "hierisk.torch")

from hierisk.torch.chain_rule import ChainRule  # noqa: E402
from hierisk.torch.crf import CRF  # noqa: E402
from hierisk.torch.local_softmax import LocalSoftmax  # noqa: E402

__all__ = ["CRF", "ChainRule", "LocalSoftmax"]
