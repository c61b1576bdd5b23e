"""SHIM"""

from hierisk.decoding import HAMMING  # noqa: F401
