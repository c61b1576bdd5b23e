"""SHIM"""

from hierisk.cli.options import output_path

__all__ = ["output_path"]
