"""SHIM"""

from hierisk.inputs.targets import completed as completed
from hierisk.inputs.targets import read_targets as read_targets
