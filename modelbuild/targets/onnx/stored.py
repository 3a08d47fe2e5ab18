"""Constants as an Onnx file stores them: each once, and as narrow as its encoding allows.

Ordinary operators widen them again. onnxruntime and Sentis fold those as the model loads, so a run pays nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.formats.equal_arrays import EqualArrays
from modelbuild.graph import Builder, Encoding, Value
from modelbuild.graph.shapes import with_size

Rows = Callable[[Value], Value]  # picks entries along the first axis

FEWEST_BYTES = 512  # in a smaller constant, the nodes that widen it would take more room than they save


class Stored:
    """Makes the values that stand for a file's constants. Each is used only after the node that it was made for."""

    def __init__(self) -> None:
        self._constants: EqualArrays[Value] = EqualArrays()
        self._widened: dict[Value, Value] = {}

    def array(self, g: Builder, array: Array) -> Value:
        """Returns a constant of any type, or the earlier one that it equals or transposes."""
        if array.nbytes < FEWEST_BYTES:
            return _constant(array)
        if found := self._constants.get(array):
            return found
        twin = self._constants.get(array.T) if array.ndim == 2 else None
        return self._constants.add(array, unfolded(g, "Transpose", twin, perm=(1, 0)) if twin else _constant(array))

    def floats(self, g: Builder, array: Array) -> Value:
        """Returns a float constant, stored in float16 if that loses nothing."""
        with np.errstate(over="ignore"):
            halves = array.astype(np.float16)
        is_exact = array.nbytes >= FEWEST_BYTES and np.array_equal(halves, array)
        return _widened(g, self.array(g, halves if is_exact else array))

    def decoded(self, g: Builder, constant: Value, encoding: Encoding) -> Value:
        if constant not in self._widened:
            self._widened[constant] = self.rows(g, constant, encoding, lambda whole: whole)
        return self._widened[constant]

    def rows(self, g: Builder, constant: Value, encoding: Encoding, pick: Rows) -> Value:
        """Widens only the rows that are picked, so that a table stays narrow in memory too."""
        shift = 8 * (encoding.element == "int4")  # so that nibbles are unsigned
        stored, zero_point = encoding.encode(constant.array), encoding.zero_point + shift

        def narrow(array: Array) -> Value:
            picked = pick if len(array) > 1 or array is stored else lambda whole: whole
            if encoding.bits > 4:
                return _widened(g, picked(self.array(g, array)))
            nibbles = _packed(array + shift if array is stored else array)
            return _unpacked(g, _widened(g, picked(self.array(g, nibbles))), array.shape[-1])

        def spread(entries: Value) -> Value:
            return _repeated(g, entries, encoding.blocks, floats.dims)

        floats = narrow(stored)
        if zero_point.any():
            is_uniform = zero_point.min() == zero_point.max()
            origin = g.constant(zero_point.max(), np.float32) if is_uniform else spread(narrow(zero_point))
            floats = unfolded(g, "Sub", floats, origin)
        if (encoding.scale != 1).any():
            scale = self.floats(g, encoding.scale)
            floats = unfolded(g, "Mul", floats, spread(pick(scale) if scale.dims[0] > 1 else scale))
        return floats


def unfolded(g: Builder, op: str, *operands: Value, **attrs: Any) -> Value:
    """Applies an operator in the file, though its operands are constants."""
    return g.restore(op, list(operands), attrs).result


def _constant(array: Array) -> Value:
    value = Value(array.shape, array.dtype)
    value.content = array
    return value


def _widened(g: Builder, value: Value) -> Value:
    return value if value.element == np.float32 else unfolded(g, "Cast", value, to="float32")


def _packed(nibbles: Array) -> Array:
    """Puts the first half of the last axis in the low four bits, and the second half in the high ones."""
    even = np.pad(nibbles.astype(np.uint8), [*[(0, 0)] * (nibbles.ndim - 1), (0, nibbles.shape[-1] % 2)])
    low, high = np.split(even, 2, -1)
    return np.asarray(low | high << 4)


def _unpacked(g: Builder, packed: Value, length: int) -> Value:
    """Undoes `_packed`, in floats, which every opset and runtime has operators for."""
    high = g.Floor(g.Mul(packed, 1 / 16))
    both = g.Concat(g.Sub(packed, g.Mul(high, 16.0)), high, axis=-1)
    return g.Slice(both, axes=[both.rank - 1], starts=[0], ends=[length])


def _repeated(g: Builder, entries: Value, blocks: Shape, dims: Shape) -> Value:
    """Repeats scales or zero points within their blocks. Axes are counted from the last, which picking rows keeps."""
    for back, block in enumerate(blocks, start=-len(blocks)):
        if block > 1:
            axis, shape = entries.rank + back, entries.dims
            apart = unfolded(g, "Reshape", entries, shape=(*shape[: axis + 1], 1, *shape[axis + 1 :]))
            copies = g.Tile(apart, repeats=with_size((1,) * apart.rank, axis + 1, block))
            whole = g.Reshape(copies, shape=with_size(shape, axis, shape[axis] * block))
            entries = g.Slice(whole, axes=[axis], starts=[0], ends=[dims[back]])
    return entries
