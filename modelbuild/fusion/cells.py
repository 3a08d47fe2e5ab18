"""Recurrent cells that were written out in dense layers and gates."""

import numpy as np

from modelbuild.fusion.forms import x
from modelbuild.graph import Builder, Node, Value, decompositions
from modelbuild.graph.patterns import Constant, Scalar, Wildcard, op
from modelbuild.graph.rules import Rule, fuses

hidden, cell = Wildcard("hidden"), Wildcard("cell")
weight, bias = Constant("weight"), Constant("bias")

_on_both = op.Gemm(op.Concat(x, hidden, axis=1), weight, bias)
_on_each = op.Add(op.Gemm(x, weight, bias), op.Gemm(hidden, Constant("recurrence"), Constant("more_bias")))


def _gates_in_order(g: Builder, stacked: Value, have: str, want: str) -> Value:
    size = stacked.dims[0] // len(have)
    return g.Gather(stacked, np.concatenate([np.arange(size) + size * have.index(gate) for gate in want]), axis=0)


def _lstm_cell(order: str) -> Rule:
    """Returns the rule for a cell whose input, forget, output and candidate gates are split off in this order."""
    split = op.Split(_on_both | _on_each | op.Add(_on_each, Constant("last_bias")), axis=1).named("split")
    admit, forget, emit, candidate = (split[order.index(gate)] for gate in "ifoc")
    keep = op.Sigmoid(forget | op.Add(forget, Scalar("forget_bias")))
    next_cell = op.Add(op.Mul(cell, keep), op.Mul(op.Sigmoid(admit), op.Tanh(candidate))).kept()

    @fuses(op.Mul(op.Tanh(next_cell), op.Sigmoid(emit)))
    def lstm_cell(
        g: Builder,
        x: Value,
        hidden: Value,
        cell: Value,
        weight: Value,
        bias: Value,
        split: Node,
        recurrence: Value | None = None,
        forget_bias: float = 0.0,
        **other_biases: Value,
    ) -> list[Value] | None:
        """Fuses Keras' cell, and TensorFlow's basic cell with its forget bias moved into the dense layer's."""
        if cell.is_constant:  # a first state, the same for the whole batch
            cell = decompositions.broadcast_to(g, cell, split.result.dims)
        if any(value.dims != cell.dims for value in (*split.results, hidden)) or x.dims[0] != hidden.dims[0]:
            return None
        if any(value.dims[-1:] != bias.dims or value.size != bias.size for value in other_biases.values()):
            return None
        if recurrence is not None:
            weight = g.Concat(weight, recurrence, axis=1)
        bias = g.Add(bias, np.repeat([forget_bias * (gate == "f") for gate in order], cell.dims[1]))
        for other in other_biases.values():
            bias = g.Add(bias, g.Reshape(other, shape=bias.dims))
        weight, bias = (_gates_in_order(g, stacked, order, "iofc") for stacked in (weight, bias))
        return list(g.apply("LSTMCell", x, hidden, cell, weight, bias))

    return lstm_cell


_gates = op.Split(op.Sigmoid(_on_both), axis=1).named("split")
_reset_input = op.Concat(x, op.Mul(_gates[0], hidden), axis=1)
_candidate = op.Tanh(op.Gemm(_reset_input, Constant("candidate_weight"), Constant("candidate_bias")))


@fuses(op.Add(op.Mul(_gates[1], hidden), op.Mul(op.Sub(1, _gates[1]), _candidate)))
def gru_cell(
    g: Builder,
    x: Value,
    hidden: Value,
    weight: Value,
    bias: Value,
    split: Node,
    candidate_weight: Value,
    candidate_bias: Value,
) -> Value | None:
    """Fuses TensorFlow's basic cell."""
    if [value.dims for value in split.results] != [hidden.dims] * 2 or candidate_bias.dims != hidden.dims[1:]:
        return None
    pairs = ((weight, candidate_weight), (bias, candidate_bias))
    weight, bias = (g.Concat(_gates_in_order(g, gates, "rz", "zr"), last, axis=0) for gates, last in pairs)
    return g.GRUCell(x, hidden, weight, bias)


RULES = (_lstm_cell("icfo"), _lstm_cell("ifco"), gru_cell)
