"""SHIM"""

from hierisk.decoding import invalid_argmax  # noqa: F401
