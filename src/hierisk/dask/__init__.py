"""Lazy decoding and prediction over Dask arrays, Dask data frames and partitioned Parquet."""

from hierisk.errors import require_extra

require_extra("cluster", "hierisk.dask")

from hierisk.dask.calls import decode, predict  # noqa: E402
from hierisk.dask.decision import LazyDecision  # noqa: E402
from hierisk.dask.shift import adapt, drift, prevalence  # noqa: E402

__all__ = ["LazyDecision", "adapt", "decode", "drift", "predict", "prevalence"]
