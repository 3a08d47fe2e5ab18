"""One view of every operator that multiplies channels by constant weights."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.frozen import frozen
from modelbuild.base.parallel import in_parallel
from modelbuild.graph import Node, Value
from modelbuild.lowering.quantization_config import WEIGHTED
from modelbuild.quantize.exact import along
from modelbuild.quantize.tensor_statistics import TensorStatistics

_BLOCK = 1 << 17  # weights
_FEWEST_SHARED = 8  # blocks. With fewer, handing them to other threads takes longer than it saves


@frozen
class WeightedLayer:
    """A node whose weights are seen as `[groups, outputs, inputs, taps]`, with outputs and inputs counted per group."""

    node: Node

    @classmethod
    def of(cls, node: Node) -> Self | None:
        """Returns the view of a convolution or a dense layer, and None for any other node."""
        if node.op_type not in WEIGHTED or node.operands[0].is_constant or not node.result.is_float:
            return None
        fixed = all(operand.is_constant for operand in node.operands[1:])
        return cls(node) if fixed and (node.op_type != "MatMul" or node.operands[1].rank == 2) else None

    @classmethod
    def or_scaling(cls, node: Node) -> Self | None:
        """Also takes a product with a constant for each channel, which is a depthwise layer of one tap."""
        if node.op_type not in ("Mul", "BatchNormalization"):
            return cls.of(node)
        x, *parameters = node.operands
        fixed = x.is_float and not x.is_constant and x.rank > 1 and all(value.is_constant for value in parameters)
        return cls(node) if fixed and (node.op_type != "Mul" or parameters[0].dims == along(1, x.dims)) else None

    @property
    def input(self) -> Value:
        return self.node.operands[0]

    @property
    def weight(self) -> Value:
        return self.node.operands[1]

    @property
    def bias(self) -> Value | None:
        return self.node.operands[2] if len(self.node.operands) > 2 else None

    @property
    def groups(self) -> int:
        return int(self.node.attrs.get("group", 1)) if self.node.op_type in WEIGHTED else self.weight.size

    @property
    def input_channels(self) -> Shape:
        """The shape of an array with an entry for each channel of the input."""
        return self._channels(self.input)

    @property
    def output_channels(self) -> Shape:
        return self._channels(self.node.result)

    @property
    def output_axis(self) -> int | None:
        """The weight's axis of output channels, if it has just one."""
        if not self._inputs_first:
            return 0
        return 1 if self.groups == 1 else None

    @cached_property
    def matrix(self) -> Array:
        outputs, inputs = (math.prod(dims) // self.groups for dims in (self.output_channels, self.input_channels))
        if self._inputs_first:
            return self.weight.array.reshape(self.groups, inputs, outputs, -1).swapaxes(1, 2)
        return self.weight.array.reshape(self.groups, outputs, inputs, -1)

    def in_blocks(self, function: Callable[..., Sequence[Array]], *arrays: Array) -> list[Array]:
        """Calls `function(matrix, *arrays)` for a few outputs at a time, on every core, and joins each of its results.

        Its temporaries then fit the processor's cache. The arrays broadcast against the matrix.
        """
        if self.matrix.size <= _BLOCK:
            return list(function(self.matrix, *arrays))
        outputs = self.matrix.shape[1]
        step = math.ceil(outputs / math.ceil(self.matrix.size / _BLOCK))

        def block(start: int) -> Sequence[Array]:
            return function(*(x[:, start : start + step] if x.shape[1] > 1 else x for x in (self.matrix, *arrays)))

        starts = range(0, outputs, step)
        results = in_parallel(block, starts) if len(starts) >= _FEWEST_SHARED else map(block, starts)
        return [np.concatenate(parts, 1) for parts in zip(*results, strict=True)]

    def stored(self, matrix: Array) -> Array:
        """Returns a matrix in the layout of the node's weight."""
        return (matrix.swapaxes(1, 2) if self._inputs_first else matrix).reshape(self.weight.dims)

    def by_input(self, arrays: Array) -> Array:
        """Lays out an array over the input's channels to broadcast against the matrix."""
        return np.broadcast_to(arrays, self.input_channels).reshape(self.groups, 1, -1, 1)

    def by_output(self, arrays: Array) -> Array:
        return np.broadcast_to(arrays, self.output_channels).reshape(self.groups, -1, 1, 1)

    def seen(self, entry: TensorStatistics) -> TensorStatistics:
        """Lays out the input's statistics to broadcast against the matrix."""
        return TensorStatistics(*map(self.by_input, entry.pooled(self.input_channels)))

    def coverage(self) -> Array:
        """Returns, for each tap, the share of the results in which it meets the input, and not padding."""
        attrs, shares = self.node.attrs, np.ones(1)
        for axis, stride in enumerate(attrs.get("strides", ())):
            size, results = self.input.dims[2 + axis], self.node.result.dims[2 + axis]
            steps, limit = (size, results) if self._inputs_first else (results, size)
            taps = np.arange(self.weight.dims[2 + axis]) * attrs["dilations"][axis] - attrs["pads"][axis]
            positions = taps[:, None] + stride * np.arange(steps)
            shares = np.outer(shares, np.count_nonzero((positions >= 0) & (positions < limit), 1) / results).ravel()
        return shares

    @property
    def _inputs_first(self) -> bool:
        return self.node.op_type in ("ConvTranspose", "MatMul")

    def _channels(self, value: Value) -> Shape:
        return along(value.rank - 1 if self.node.op_type == "MatMul" else 1, value.dims)
