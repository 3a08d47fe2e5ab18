"""Constants as a file stores them: each once, as narrow as its encoding allows, and widened by ordinary operators.

This is for a target's last pass, since the builder would fold those operators away again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.formats.equal_arrays import EqualArrays
from modelbuild.graph import Builder, Encoding, Graph, Node, Value
from modelbuild.graph.builder import as_values
from modelbuild.lowering.narrow_weights import encoding_of

FEWEST_BYTES = 512  # in a smaller constant, the nodes that widen it would take more room than they save


class Stored:
    """Makes the values that stand for the constants of a graph, whose nodes must be rewritten in their order."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._is_qdq = any(node.op_type == "FakeQuantize" for node in graph)
        self._constants: EqualArrays[Value] = EqualArrays()
        self._decoded: dict[Value, Value] = {}

    def rewrite(self, rewritten: Callable[[Builder, Node], Any]) -> None:
        """Replaces each node that reads a large constant with what a function makes of it, unless that is None."""
        for node in list(self._graph):
            if any(map(self.is_free, node.operands)) and (
                results := rewritten(g := Builder(self._graph, after=node), node)
            ):
                for old, new in zip(node.results, as_values(results), strict=True):
                    g.replace(old, new)
                self._graph.prune([node])

    def is_free(self, value: Value) -> bool:
        """Tells whether a value is a large constant, other than a QDQ graph's weight, which has its own form."""
        return value.is_constant and value.array.nbytes >= FEWEST_BYTES and not (value.quant_params and self._is_qdq)

    def encoding(self, value: Value) -> Encoding | None:
        return encoding_of(value) if self.is_free(value) else None

    def array(self, g: Builder, array: Array) -> Value:
        """Returns a constant of any type, or the earlier one that it equals or transposes."""
        if array.nbytes < FEWEST_BYTES:
            return _constant(array)
        if found := self._constants.get(array):
            return found
        twin = self._constants.get(array.T) if array.ndim == 2 else None
        return self._constants.add(array, _unfolded(g, "Transpose", twin, perm=(1, 0)) if twin else _constant(array))

    def floats(self, g: Builder, array: Array) -> Value:
        """Returns a float constant, stored in float16 if that loses nothing."""
        with np.errstate(over="ignore"):
            halves = array.astype(np.float16)
        is_exact = array.nbytes >= FEWEST_BYTES and np.array_equal(halves, array)
        return _widened(g, self.array(g, halves if is_exact else array))

    def decoded(self, g: Builder, constant: Value, encoding: Encoding) -> Value:
        if constant not in self._decoded:
            self._decoded[constant] = self._decode(g, constant, encoding, None)
        return self._decoded[constant]

    def lookup(self, g: Builder, table: Value, indices: Value, *, axis: int) -> Value | None:
        """Returns a Gather that widens only the rows that it picks, so that the table stays narrow in memory too."""
        encoding = self.encoding(table)
        if encoding is None or axis or encoding.blocks[0] > 1 or table.rank < 2:
            return None
        return self._decode(g, table, encoding, indices)

    def _decode(self, g: Builder, constant: Value, encoding: Encoding, indices: Value | None) -> Value:
        shift = 8 * (encoding.element == "int4")  # so that 4-bit values are unsigned
        stored, zero_point = encoding.encode(constant.array), encoding.zero_point + shift
        # Counted from the last axis, which picking rows leaves in place.
        blocks = {back: block for back, block in enumerate(encoding.blocks, -constant.rank) if block > 1}

        def picked(whole: Value) -> Value:
            is_needed = indices is not None and whole.dims[0] == constant.dims[0]
            return g.Gather(whole, indices, axis=0) if is_needed else whole

        def widened(array: Array) -> Value:
            if encoding.bits > 4:
                return _widened(g, picked(self.array(g, array)))
            return _unpacked(g, _widened(g, picked(self.array(g, _packed(array)))), array.shape[-1])

        filling = [(0, -size % block) for size, block in zip(constant.dims, encoding.blocks, strict=True)]
        whole = widened(np.pad(stored + shift, filling) if blocks or shift else stored)
        floats = _in_blocks(g, whole, blocks)
        if zero_point.any() and zero_point.min() == zero_point.max():
            floats = g.Sub(floats, float(zero_point.max()))
        elif zero_point.any():
            floats = g.Sub(floats, _in_blocks(g, widened(zero_point), dict.fromkeys(blocks, 1)))
        if (encoding.scale != 1).any():
            floats = g.Mul(floats, _in_blocks(g, picked(self.floats(g, encoding.scale)), dict.fromkeys(blocks, 1)))
        axes, ends = [whole.rank + back for back in blocks], [constant.dims[back] for back in blocks]
        return g.Slice(g.Reshape(floats, shape=whole.dims), axes=axes, starts=[0] * len(axes), ends=ends)


def _unfolded(g: Builder, op: str, *operands: Value, **attrs: Any) -> Value:
    return g.restore(op, list(operands), attrs).result


def _constant(array: Array) -> Value:
    """Makes a constant that may be of a type that the core graph lacks."""
    value = Value(array.shape, array.dtype)
    value.content = array
    return value


def _widened(g: Builder, value: Value) -> Value:
    return value if value.element == np.float32 else _unfolded(g, "Cast", value, to="float32")


def _packed(nibbles: Array) -> Array:
    """Puts the first half of the last axis in the low four bits, and the second half in the high ones."""
    even = np.pad(nibbles.astype(np.uint8), [*[(0, 0)] * (nibbles.ndim - 1), (0, nibbles.shape[-1] % 2)])
    low, high = np.split(even, 2, -1)
    return np.asarray(low | high << 4)


def _unpacked(g: Builder, packed: Value, length: int) -> Value:
    """Undoes `_packed` in floats, which every runtime has operators for."""
    high = g.Floor(g.Mul(packed, 1 / 16))
    both = g.Concat(g.Sub(packed, g.Mul(high, 16.0)), high, axis=-1)
    return g.Slice(both, axes=[both.rank - 1], starts=[0], ends=[length])


def _in_blocks(g: Builder, x: Value, blocks: dict[int, int]) -> Value:
    """Splits each of some axes in two, of which the second has the size given."""
    parts = [
        (size // blocks[back], blocks[back]) if back in blocks else (size,) for back, size in enumerate(x.dims, -x.rank)
    ]
    return g.Reshape(x, shape=[size for part in parts for size in part]) if blocks else x
