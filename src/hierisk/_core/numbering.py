"""Numbers for names that arrive a block at a time."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

_UNSEEN = -1


class Numbering:
    """Numbers names in order of first appearance, across the blocks of a file.

    Polars gives each name a code, but promises nothing about their order.
    """

    def __init__(self) -> None:
        self._dtype = pl.Categorical(pl.Categories.random())
        self.count = 0
        # Polars forgets its codes once no series uses them, so these stay categorical.
        self._names = [pl.Series(dtype=self._dtype)]
        self._number_of_code = np.empty(0, dtype=np.int32)

    def number(self, names: pl.Series) -> NDArray[np.int32]:
        """The number of each name."""
        names = names.cast(self._dtype)
        codes = names.to_physical().to_numpy()
        if (lacking := int(codes.max(initial=0)) + 1 - len(self._number_of_code)) > 0:
            self._number_of_code = np.pad(
                self._number_of_code, (0, lacking), constant_values=_UNSEEN
            )
        numbers = self._number_of_code.take(codes)
        if (unseen := numbers == _UNSEEN).any():
            new = names.filter(pl.Series(unseen)).unique(maintain_order=True)
            self._number_of_code[new.to_physical().to_numpy()] = self.count + np.arange(len(new))
            self._names.append(new)
            self.count += len(new)
            numbers = self._number_of_code.take(codes)
        return numbers

    def number_runs(self, names: pl.Series) -> NDArray[np.int32]:
        """The same as `number`, and quicker where equal names follow one another."""
        runs = names.rle().struct.unnest()
        return np.repeat(self.number(runs["value"]), runs["len"].to_numpy())

    def names(self) -> pl.Series:
        return pl.concat(self._names).cast(pl.String)
