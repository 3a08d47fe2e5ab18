"""The fused recurrent layers. Each gives its outputs, then the final value of each of its variable tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from modelbuild.base.errors import require, require_choice
from modelbuild.base.frozen import frozen
from modelbuild.formats.tflite.model import Tensor
from modelbuild.frontends.tflite.readers.table import activated, reads
from modelbuild.frontends.tflite.tensors import is_quantized, params
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import (
    cut,
    dense,
    flip,
    reduce,
    split_evenly,
    squeeze,
    stack,
    standardize,
    unsqueeze,
    unstack,
)
from modelbuild.graph.shapes import shown

# From a sequence with its time first and the initial states, to the output sequence and the final states.
Layer: TypeAlias = Callable[[Value, Sequence[Value]], Sequence[Value]]
Operands: TypeAlias = Sequence[Value | None]

_LSTM_WEIGHTS = 17  # operands, for each direction
_NORM_EPSILON = 1e-8


@frozen
class _Lstm:
    """Represents one direction of an LSTM. Its gates are input, forget, cell and output, in that order."""

    g: Builder
    operands: Operands  # for each gate: weights, recurrent weights, peephole (the cell has none), bias; the projection
    norms: Operands  # the scale of each gate's layer normalization
    activation: str
    cell_clip: float
    proj_clip: float
    is_diagonal: bool = False  # whether each recurrent weight is only a diagonal

    def __call__(self, x: Value, states: Sequence[Value]) -> Sequence[Value]:
        g, (hidden, cell) = self.g, states
        # A step changes the cell by less than 1, so a clip that is far enough away never acts.
        reach = x.dims[0] + np.abs(cell.array).max() if cell.is_constant else np.inf
        extras = (*self.operands[8:11], *self.operands[15:], *self.norms)
        is_plain = self.operands[0] is not None and not any(extras) and not self.is_diagonal
        if is_plain and self.activation == "TANH" and (self.cell_clip <= 0 or reach <= self.cell_clip):
            return self._core_layer(x, hidden, cell)
        gates = [gate for gate in range(4) if gate or self.operands[0] is not None]
        weight, recurrence, bias = (self._stacked(first, gates) for first in (0, 4, 11))
        outputs = []
        for fed in unstack(g, dense(g, x, weight, None if any(self.norms) else bias), 0):
            if self.is_diagonal:
                recalled = g.Mul(g.Tile(hidden, repeats=(1, len(gates))), recurrence)
            else:
                recalled = dense(g, hidden, recurrence)
            sums = dict(zip(gates, split_evenly(g, g.Add(fed, recalled), 1, len(gates)), strict=True))
            hidden, cell = self._step(sums, cell)
            outputs.append(hidden)
        return stack(g, outputs, 0), hidden, cell

    def _core_layer(self, x: Value, hidden: Value, cell: Value) -> Sequence[Value]:
        g = self.g
        weight, recurrence, bias = (self._stacked(first, (0, 3, 1, 2)) for first in (0, 4, 11))
        operands = (weight, recurrence, g.Pad(bias, pads=(0, bias.size)), hidden, cell)
        y, *finals = g.apply("LSTM", x, *(unsqueeze(g, operand, [0]) for operand in operands))
        return squeeze(g, y, [1]), *(squeeze(g, final, [0]) for final in finals)

    def _stacked(self, first: int, gates: Sequence[int]) -> Value:
        return self.g.Concat(*_present([self.operands[first + gate] for gate in gates]), axis=0)

    def _step(self, sums: dict[int, Value], cell: Value) -> tuple[Value, Value]:
        g, (projection, projection_bias) = self.g, self.operands[15:]
        peepholes = (*self.operands[8:10], None, self.operands[10])

        def gate(index: int, seen: Value) -> Value:
            total, peephole = sums[index], peepholes[index]
            total = total if peephole is None else g.Add(total, g.Mul(seen, peephole))
            if any(self.norms):
                scale, shift = _present([self.norms[index], self.operands[11 + index]])
                total = g.Add(g.Mul(standardize(g, total, [1], _NORM_EPSILON), scale), shift)
            return activated(g, total, self.activation) if index == 2 else g.Sigmoid(total)

        keep = gate(1, cell)
        admit = gate(0, cell) if 0 in sums else g.Sub(1.0, keep)
        cell = _clipped(g, g.Add(g.Mul(keep, cell), g.Mul(admit, gate(2, cell))), self.cell_clip)
        hidden = g.Mul(gate(3, cell), activated(g, cell, self.activation))
        if projection is not None:
            hidden = _clipped(g, dense(g, hidden, projection, projection_bias), self.proj_clip)
        return hidden, cell


def _rnn(g: Builder, weights: Operands, activation: str, x: Value, states: Sequence[Value]) -> Sequence[Value]:
    (weight, recurrence, bias), (hidden,), outputs = _present(weights), states, []
    for fed in unstack(g, dense(g, x, weight, bias), 0):
        outputs.append(hidden := activated(g, g.Add(fed, dense(g, hidden, recurrence)), activation))
    return stack(g, outputs, 0), hidden


@reads("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    g: Builder,
    x: Value,
    *operands: Value | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool | None = None,
    kernel_type: str = "FULL",
    diagonal_recurrent_tensors: bool = False,
    output_tensors: Sequence[Tensor],
) -> Sequence[Value]:
    require_choice("kernel_type", kernel_type, ("FULL",))
    weights, states, norms = operands[:_LSTM_WEIGHTS], operands[_LSTM_WEIGHTS:][:2], operands[_LSTM_WEIGHTS:][2:]
    require(len(states) == 2, f"the node has {len(operands) + 1} inputs, expected 20 or 24")
    if is_quantized(final_cell := output_tensors[-1]):  # 16 bits, which saturate
        cell_clip = min(cell_clip if cell_clip > 0 else np.inf, float(params(final_cell).scale) * 2**15)
    layer = _Lstm(g, weights, norms, fused_activation_function, cell_clip, proj_clip, diagonal_recurrent_tensors)
    return _one_way(g, layer, x, states, time_major)


@reads("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    g: Builder,
    x: Value,
    *operands: Value | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    merge_outputs: bool,
    time_major: bool,
) -> Sequence[Value]:
    count = _LSTM_WEIGHTS
    require(
        len(operands) == 2 * count + 4, "an auxiliary input is not supported, and both directions need their states"
    )
    layers = [
        _Lstm(g, operands[first : first + count], (), fused_activation_function, cell_clip, proj_clip)
        for first in (0, count)
    ]
    return _both_ways(g, layers, x, (operands[-4:-2], operands[-2:]), time_major, merge_outputs)


@reads("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    g: Builder, x: Value, *operands: Value | None, fused_activation_function: str, time_major: bool | None = None
) -> Sequence[Value]:
    return _one_way(g, partial(_rnn, g, operands[:3], fused_activation_function), x, operands[3:], time_major)


@reads("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    g: Builder, x: Value, *operands: Value | None, fused_activation_function: str, merge_outputs: bool, time_major: bool
) -> Sequence[Value]:
    require(len(operands) == 8, "an auxiliary input is not supported, and both directions need their states")
    layers = [partial(_rnn, g, operands[first : first + 3], fused_activation_function) for first in (0, 4)]
    return _both_ways(g, layers, x, (operands[3:4], operands[7:]), time_major, merge_outputs)


@reads("SVDF")
def svdf(
    g: Builder,
    x: Value,
    feature_weight: Value,
    time_weight: Value,
    *rest: Value | None,
    rank: int,
    fused_activation_function: str,
) -> tuple[Value, Value]:
    """Filters the features, then the recent history of each filter, and sums each `rank` filters into one unit."""
    bias, (state,), (filters, memory), batch = rest[0], _present(rest[1:]), time_weight.dims, x.dims[0]
    newest = unsqueeze(g, dense(g, x, feature_weight), [2])
    history = g.Concat(cut(g, g.Reshape(state, shape=(batch, filters, memory)), 2, 1, memory), newest, axis=2)
    terms = g.Reshape(g.Mul(history, time_weight), shape=(batch, filters // rank, rank * memory))
    y = reduce(g, "ReduceSum", terms, [2], keepdims=False)
    y = y if bias is None else g.Add(y, bias)
    return activated(g, y, fused_activation_function), g.Reshape(history, shape=state.dims)


def _one_way(g: Builder, layer: Layer, x: Value, states: Operands, time_major: bool | None) -> Sequence[Value]:
    """Runs a layer over a sequence or, where `time_major` is None, for one step."""
    if time_major is None:
        y, *finals = _one_way(g, layer, unsqueeze(g, x, [0]), states, time_major=True)
        return squeeze(g, y, [0]), *finals
    require(x.rank == 3, f"the input has shape {shown(x.dims)}, expected a batch of sequences")
    perm, given = (0, 1, 2) if time_major else (1, 0, 2), _present(states)
    x = g.Transpose(x, perm=perm)
    for state in given:
        require(state.dims[:-1] == x.dims[1:2], f"a state of {shown(state.dims)} does not fit a batch of {x.dims[1]}")
    y, *finals = layer(x, given)
    return g.Transpose(y, perm=perm), *finals


def _both_ways(
    g: Builder, layers: Sequence[Layer], x: Value, states: Sequence[Operands], time_major: bool, merges: bool
) -> Sequence[Value]:
    time = int(not time_major)
    forward, *forward_finals = _one_way(g, layers[0], x, states[0], time_major)
    backward, *backward_finals = _one_way(g, layers[1], flip(g, x, time), states[1], time_major)
    outputs = [forward, flip(g, backward, time)]
    return [*([g.Concat(*outputs, axis=2)] if merges else outputs), *forward_finals, *backward_finals]


def _present(operands: Operands) -> list[Value]:
    require(all(operands), "the node lacks one of its weights or states")
    return [operand for operand in operands if operand is not None]


def _clipped(g: Builder, x: Value, bound: float) -> Value:
    return g.Clip(x, low=-bound, high=bound) if bound > 0 else x
