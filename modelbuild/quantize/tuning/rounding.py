"""Adaptive rounding: each weight makes up for the errors of those before it, as far as their inputs move together.

This is the error feedback of GPTQ, in its LDL form. The correlation of a layer's inputs is taken to be a product of one
across channels and one along each axis of the kernel, so that it is small enough for a lock. It does not depend on the
scale of any channel, and so holds whatever gains equalisation chooses.
"""

import base64
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Graph, Node
from modelbuild.quantize.exact import ratio
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.placement import name_of
from modelbuild.quantize.tensor_statistics import TensorStatistics

_BLOCK = 128  # channels that make up for each other
_UNIT = 64  # a share of 1, in the int8 that stores it
_DAMPING = 0.02  # of each variance, since other inputs are not quite as predictable as the samples
_LEVELS = 64  # to a standard deviation. Sums of whole numbers are exact, in whatever order BLAS adds them
_MOST_ROWS = 1 << 14  # from one sample


class Feedback(NamedTuple):
    """Holds the share of each weight's error that each later weight takes on, in units of their inputs' deviations."""

    factors: Sequence[Array]  # strictly upper triangular: for each block of channels, then for each axis of the kernel

    def text(self) -> str:
        shares = np.concatenate([factor[_upper(factor.shape)] for factor in self.factors])
        return base64.b64encode(np.rint(shares * _UNIT).clip(-127, 127).astype(np.int8).tobytes()).decode()

    @classmethod
    def parse(cls, text: str, layer: WeightedLayer) -> Self | None:
        """Returns None if the text is not for a layer of this shape."""
        masks = list(map(_upper, _shapes(layer)))
        ends = np.cumsum([np.count_nonzero(mask) for mask in masks])
        try:
            shares = np.frombuffer(base64.b64decode(text), np.int8) / _UNIT
        except ValueError:
            return None
        if shares.size != ends[-1]:
            return None
        factors = [np.zeros(mask.shape) for mask in masks]
        for factor, mask, part in zip(factors, masks, np.split(shares, ends[:-1]), strict=True):
            factor[mask] = part
        return cls(factors)

    def rounded(self, exact: Array, deviation: Array, low: int, high: int) -> Array:
        """Rounds weights of `[groups, outputs, inputs, taps]` to whole numbers from `low` to `high`."""
        across, *along = self.factors
        groups, blocks, size, _ = across.shape
        within: Array = np.eye(1 if along else exact.shape[3])
        for factor in along:
            within = np.kron(within, factor + np.eye(len(factor)))

        def by_block(array: Array) -> Array:
            """Returns `[inputs, taps, groups, blocks, outputs]`, so that each step works on adjacent numbers."""
            padded = np.pad(array, [(0, 0), (0, 0), (0, blocks * size - array.shape[2]), (0, 0)])
            return padded.reshape(groups, array.shape[1], blocks, size, -1).transpose(3, 4, 0, 2, 1).copy()

        weights, deviations = by_block(exact), by_block(deviation)
        shares = across.transpose(2, 3, 0, 1)[:, :, None, :, :, None] * ratio(deviations[:, None], deviations)
        passed_on = np.zeros(weights.shape)
        for channel, kernels in enumerate(weights):
            errors = np.zeros(kernels.shape)
            for tap, wanted in enumerate(kernels):
                chosen = np.rint(wanted + passed_on[channel, tap] + errors[tap]).clip(low, high)
                errors += within[tap, :, None, None, None] * (wanted - chosen)
                kernels[tap] = chosen
            passed_on[channel + 1 :] += shares[channel, channel + 1 :] * errors
        padded = weights.transpose(2, 4, 3, 0, 1).reshape(groups, exact.shape[1], blocks * size, -1)
        return padded[:, :, : exact.shape[2]]


class Correlations:
    """Gathers how the inputs of a layer move together."""

    def __init__(self, layer: WeightedLayer, x: TensorStatistics) -> None:
        self._layer, x = layer, x.pooled(layer.input_channels)
        self._centre = 0 if layer.bias is None else x.mean  # a bias mends the error on the mean
        self._gain = ratio(np.array(_LEVELS), deviation_of(layer, x))
        self._sums = [np.zeros(shape) for shape in _shapes(layer)]

    def add(self, tensor: Array) -> None:
        layer, (across, *along) = self._layer, self._sums
        x = np.rint((tensor - self._centre) * self._gain).clip(-(2**12), 2**12)
        groups, blocks, size, _ = across.shape
        rows = _thinned(np.moveaxis(x, -1 if layer.node.op_type == "MatMul" else 1, -1).reshape(-1, self._gain.size))
        rows = np.pad(rows.reshape(len(rows), groups, -1), [(0, 0), (0, 0), (0, -layer.matrix.shape[2] % size)])
        columns = np.ascontiguousarray(rows.reshape(-1, groups, blocks, size).transpose(1, 2, 3, 0))
        across += columns @ columns.swapaxes(2, 3)
        for axis, (sums, dilation) in enumerate(zip(along, layer.node.attrs.get("dilations", ()), strict=False), 2):
            if (reach := (len(sums) - 1) * dilation + 1) <= x.shape[axis]:
                windows = sliding_window_view(x, reach, axis)[..., ::dilation].reshape(-1, len(sums))
                sums += windows.T @ windows

    def feedback(self) -> Feedback:
        return Feedback(list(map(_regressed, self._sums)))


def deviation_of(layer: WeightedLayer, x: TensorStatistics) -> Array:
    """Returns the size of that part of each input which no bias can make up for."""
    return np.asarray(np.sqrt(x.power if layer.bias is None else x.variance))


def keyed_layers(graph: Graph) -> Iterator[tuple[str, WeightedLayer]]:
    """Yields each layer under the name of its source node. Lowering may have made several of that one."""
    seen: Counter[str] = Counter()
    for layer in filter(None, map(WeightedLayer.of, graph)):
        seen[name := name_of(layer.node)] += 1
        yield f"{name} {seen[name]}", layer


def feedback_by_node(graph: Graph, stored: Mapping[str, str]) -> dict[Node, Feedback]:
    parsed = ((layer.node, Feedback.parse(stored[key], layer)) for key, layer in keyed_layers(graph) if key in stored)
    return {node: feedback for node, feedback in parsed if feedback}


def _shapes(layer: WeightedLayer) -> list[Shape]:
    """Returns the shapes of a layer's factors. The taps of a transposed convolution mostly go to different results."""
    inputs = layer.matrix.shape[2]
    blocks = math.ceil(inputs / _BLOCK)
    size = math.ceil(inputs / blocks)
    kernel = layer.weight.dims[2:] if layer.node.op_type == "Conv" else ()
    return [(layer.groups, blocks, size, size), *((taps, taps) for taps in kernel)]


def _upper(shape: Shape) -> Array:
    return np.triu(np.ones(shape, bool), 1)


def _thinned(rows: Array) -> Array:
    return rows[:: math.ceil(len(rows) / _MOST_ROWS) | 1]  # an odd stride, which meets every column of most images


def _regressed(sums: Array) -> Array:
    """Returns the U of `sums = (I + U) D (I + U)'`, by eliminating the inputs from the last to the first."""
    size = sums.shape[-1]
    variances = np.diagonal(sums, 0, -2, -1)
    left = sums + np.eye(size) * (_DAMPING * variances.max(-1, keepdims=True)[..., None] + 1)
    shares = np.zeros(sums.shape)
    for last in range(size - 1, 0, -1):
        shares[..., :last, last] = left[..., :last, last] / left[..., last, last, None]
        left[..., :last, :last] -= shares[..., :last, last, None] * left[..., None, last, :last]
    return shares
