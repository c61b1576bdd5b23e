"""SHIM"""

from hierisk.spaces.propagate import distances_to as distances_to
