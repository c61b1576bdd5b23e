"""The CAFA measures, counted as cafaeval 1.3.0 counts them.

Start-up is most of a typical run, so this package uses NumPy alone.
"""
