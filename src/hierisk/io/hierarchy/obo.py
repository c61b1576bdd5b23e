"""SHIM"""

from hierisk.io.obo import parse_obo as parse_obo
