"""SHIM"""

from hierisk.spaces.propagate import ancestor_products as ancestor_products
from hierisk.spaces.propagate import ancestor_sums as ancestor_sums
from hierisk.spaces.propagate import lineages as lineages
