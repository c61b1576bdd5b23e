"""SHIM"""

from hierisk.io.truth import read_targets as read_targets
