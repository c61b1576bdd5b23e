"""SHIM"""

from hierisk.decoding import Explanation, NodeReason, Reason  # noqa: F401
