"""SHIM"""

from hierisk.io.truth import read_labelings as read_labelings
