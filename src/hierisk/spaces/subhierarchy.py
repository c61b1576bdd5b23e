"""SHIM"""

from hierisk.spaces.hierarchy import induced as induced
