"""Writing `.nn` files."""

import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from modelbuild.base.errors import ModelError
from modelbuild.base.limits import MAX_FILE_BYTES
from modelbuild.formats.row_major import flat_bytes
from modelbuild.targets.barracuda.model import (
    METADATA_VERSION,
    TYPED_VERSION,
    WEIGHT_ALIGNMENT,
    BarracudaModel,
    Dataset,
    Layer,
)

Item = TypeVar("Item")

_ITEM_SIZE = 4  # no release reads it, and Unity writes 4 for half precision too


def write(model: BarracudaModel) -> Iterator[bytes | memoryview]:
    """Returns the file in pieces. Each weight is laid out only when it is reached."""
    dtype = np.dtype("<f2" if model.half else "<f4")
    weights = [dataset.values for layer in model.layers for dataset in layer.datasets]
    if (size := sum(values.size for values in weights) * dtype.itemsize) > MAX_FILE_BYTES:
        raise ModelError(f"the weights take {size:,} bytes, and Barracuda loads less than 2 GiB. Use a smaller model.")
    head = _head(model)
    if model.version == TYPED_VERSION:
        head += struct.pack("<i", model.half)
        head += bytes(WEIGHT_ALIGNMENT - len(head) % WEIGHT_ALIGNMENT)  # a whole block where none is needed
    return chain([head], (flat_bytes(values.astype(dtype, copy=False)).data for values in weights), [_trailer(model)])


def _head(model: BarracudaModel) -> bytes:
    written = 0

    def slot(dataset: Dataset) -> bytes:
        nonlocal written
        place = struct.pack("<qii", written, _ITEM_SIZE, dataset.values.size)
        written += dataset.values.size
        return _text(dataset.name) + _integers(dataset.values.shape) + place

    return b"".join(
        [
            struct.pack("<q", model.version),
            _each(model.inputs, lambda name: _text(name) + _integers(model.inputs[name])),
            _each(model.outputs, _text),
            _each(model.memories, lambda memory: _integers(memory.shape) + _text(memory.input) + _text(memory.output)),
            _each(model.layers, lambda layer: _layer(layer) + _each(layer.datasets, slot)),
        ]
    )


def _layer(layer: Layer) -> bytes:
    unused = ()
    return b"".join(
        [
            _text(layer.name),
            struct.pack("<ii", layer.type, layer.activation),
            *map(_integers, (unused, unused, layer.pad, layer.stride, layer.pool)),
            struct.pack("<iff", layer.axis, layer.alpha, layer.beta),
            _integers(unused),
            _each(layer.inputs, _text),
        ]
    )


def _trailer(model: BarracudaModel) -> bytes:
    metadata = _each(model.metadata.items(), _texts) if model.version >= METADATA_VERSION else b""
    return _texts(model.provenance) + _each(model.warnings, _texts) + metadata


def _each(items: Collection[Item], encode: Callable[[Item], bytes]) -> bytes:
    return struct.pack("<i", len(items)) + b"".join(map(encode, items))


def _integers(values: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(values) + 1}i", len(values), *values)


def _text(text: str) -> bytes:
    return struct.pack("<i", len(text.encode("utf-16-le")) // 2) + text.encode()


def _texts(texts: Sequence[str]) -> bytes:
    return b"".join(map(_text, texts))
