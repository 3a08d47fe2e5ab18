"""MACE's weight file: little-endian tensors back to back, which the graph file locates."""

import math
from pathlib import Path

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Chunks
from modelbuild.base.errors import ModelError
from modelbuild.base.limits import MAX_FILE_BYTES
from modelbuild.formats.equal_arrays import EqualArrays
from modelbuild.formats.mace.format import DATA_TYPES, DTYPES, Message
from modelbuild.formats.protobuf import wire
from modelbuild.formats.row_major import row_major

_ALIGNMENT = 4  # the CPU runtime computes on the file's bytes in place


class WeightFile:
    """Builds a weight file. An array that is already row-major is referred to, not copied."""

    def __init__(self) -> None:
        self.chunks: Chunks = []
        self.size = 0
        self._offsets: EqualArrays[int] = EqualArrays()

    def add(self, net: Message, name: str, array: Array) -> Message:
        """Returns a new entry in `net.tensors` for a float32, float16, int32 or uint8 array.

        Entries with equal content share their bytes, which MACE only reads.
        """
        flat = row_major(array).reshape(-1)
        if (offset := self._offsets.get(flat)) is None:
            offset = self._offsets.add(flat, self._appended(flat))
        data_type = DATA_TYPES[array.dtype]
        return net.tensors.add(name=name, dims=array.shape, data_type=data_type, offset=offset, data_size=array.size)

    def _appended(self, array: Array) -> int:
        if gap := -self.size % _ALIGNMENT:
            self.chunks.append(bytes(gap))
        offset = self.size + gap
        self.size = offset + array.nbytes
        if self.size > MAX_FILE_BYTES:
            raise ModelError("the weights pass 2 GiB, the most that MACE can address. Store them at a lower precision.")
        self.chunks.append(array.view(np.uint8).data)
        return offset


def read_beside(graph_file: Path) -> memoryview:
    """Returns the bytes of the weight file that belongs to a graph file."""
    return wire.mapped(graph_file.with_suffix(".data"))


def constants(net: Message, weights: memoryview) -> Arrays:
    """Returns a net's tensors by name, as views of the weight file in their stored types."""
    own = share_of(net, weights)
    return {tensor.name: view(tensor, own) for tensor in net.tensors}


def share_of(net: Message, weights: memoryview) -> memoryview:
    """Returns the part of the weight file that a net's offsets count from."""
    end = net.data_offset + net.data_size if net.data_size else len(weights)
    if not 0 <= net.data_offset <= end <= len(weights):
        raise ModelError(f"the weight file has {len(weights)} bytes and the graph needs {end}, so it is truncated")
    return weights[net.data_offset : end]


def view(tensor: Message, weights: memoryview) -> Array:
    """Returns one tensor, within its net's share of the weight file."""
    if tensor.data_type not in DTYPES:
        raise ModelError(f"tensor {tensor.name!r} has data type {tensor.data_type}, which ordinary MACE builds lack")
    if min(tensor.dims, default=0) < 0 or tensor.data_size != math.prod(tensor.dims):
        raise ModelError(f"tensor {tensor.name!r} has dims {list(tensor.dims)} but {tensor.data_size} elements")
    dtype = DTYPES[tensor.data_type]
    if not 0 <= tensor.offset <= len(weights) - tensor.data_size * dtype.itemsize:
        raise ModelError(f"tensor {tensor.name!r} lies outside the weight file, which is truncated or another model's")
    return np.frombuffer(weights, dtype, tensor.data_size, tensor.offset).reshape(tuple(tensor.dims))
