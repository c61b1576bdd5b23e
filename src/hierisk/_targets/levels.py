"""SHIM"""

from hierisk.inputs.targets import NoLabels as NoLabels
