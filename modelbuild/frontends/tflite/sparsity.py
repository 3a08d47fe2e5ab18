"""Sparse weights, which are stored as a tree with one level for each axis, and then one for each axis of a block."""

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import require
from modelbuild.formats.tflite.flatbuffer import Table
from modelbuild.graph import check_folded_size
from modelbuild.graph.shapes import shown

_DAMAGED = "the sparse tensor's indices are damaged"


def positions(dims: Shape, sparsity: Table) -> Array:
    """Returns the row-major position in the dense tensor of each stored value."""
    require(all(dims), f"a sparse tensor of {shown(dims)} has no elements")
    check_folded_size(dims, np.dtype(np.int64))
    order, blocked, levels = sparsity["traversal_order"], sparsity["block_map"], sparsity["dim_metadata"]
    count = len(dims) + len(blocked)
    require(sorted(order) == list(range(count)) and len(levels) == count, _DAMAGED)
    sizes, strides = list(dims), [int(np.prod(dims[axis + 1 :])) for axis in range(len(dims))]
    for number, axis in enumerate(blocked):
        block = levels[order.index(len(dims) + number)]["dense_size"]
        fits = 0 <= axis < len(dims) and block > 0 and sizes[axis] % block == 0
        require(fits, f"blocks of {block} along axis {axis} do not tile {shown(dims)}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    found = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        found = _descend(found, level, sizes[axis], strides[axis])
    return found


def _descend(parents: Array, level: Table, size: int, stride: int) -> Array:
    if level["format"] == "DENSE":
        require(
            level["dense_size"] == size, f"a sparse tensor's axis has {level['dense_size']} entries, expected {size}"
        )
        return (parents[:, None] + np.arange(size) * stride).ravel()
    vectors = [level[name] and level[name].fields.get("values") for name in ("array_segments", "array_indices")]
    require(level["format"] == "SPARSE_CSR" and all(vector is not None for vector in vectors), _DAMAGED)
    segments, indices = (vector.astype(np.int64) for vector in vectors)
    counts = np.diff(segments)
    fits = len(counts) == len(parents) and segments[:1].tolist() == [0] and segments[-1] == len(indices)
    require(fits and ((counts >= 0) & (counts <= size)).all() and ((indices >= 0) & (indices < size)).all(), _DAMAGED)
    return np.asarray(parents.repeat(counts) + indices * stride)
