"""Tensors as arrays. PyTorch is never imported: whoever holds a tensor has done that already."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from hierisk.errors import HieriskError


def from_tensor(data: Any) -> Any:
    """A tensor, or a list of tensors, as an array; a sparse matrix as a `csr_array`.

    Floats that NumPy lacks, and float16, become float32. Anything else is returned as it is. The
    result may share the tensor's memory.
    """
    if type(data) is np.ndarray and data.dtype.isbuiltin == 1:
        return data
    if isinstance(data, list | tuple):
        return [from_tensor(each) for each in data] if _holds_tensors(data) else data
    if _is_tensor(data):
        return _from_torch(data)
    # JAX and TensorFlow hand such numbers to NumPy in types that it cannot compute with.
    if str(getattr(getattr(data, "dtype", None), "name", "")).startswith(("bfloat", "float8")):
        return np.asarray(data).astype(np.float32)
    return data


def _is_tensor(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def _holds_tensors(rows: Any) -> bool:
    """Only the first item is looked at, so that long lists cost nothing."""
    first = next((row for row in rows if not isinstance(row, list | tuple) or row), None)
    return _holds_tensors(first) if isinstance(first, list | tuple) else _is_tensor(first)


def _from_torch(tensor: Any) -> Any:
    if tensor.is_meta:
        raise HieriskError("a tensor on the meta device holds no numbers")
    if tensor.is_nested:
        return [_from_torch(row) for row in tensor.unbind()]
    tensor = tensor.detach().cpu()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    if "sparse" in str(tensor.layout) and tensor.ndim == 2 and not tensor.dense_dim():
        from scipy.sparse import csr_array

        cells = tensor.to_sparse().coalesce()
        return csr_array((cells.values().numpy(), cells.indices().numpy()), tuple(tensor.shape))
    array = tensor.to_dense().numpy(force=True)
    return array if array.ndim else array[()]
