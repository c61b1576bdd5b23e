"""SHIM"""

from hierisk.decoding import Method  # noqa: F401
