"""Recurrent layers, unrolled."""

from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import dense, split_evenly, squeeze, unsqueeze, unstack
from modelbuild.lowering.rewrites.standard import standard


@standard("LSTM")
def unrolled_lstm(
    g: Builder, x: Value, weight: Value, recurrence: Value, bias: Value, hidden: Value, cell: Value
) -> list[Value]:
    weight, recurrence, bias, hidden, cell = (squeeze(g, v, [0]) for v in (weight, recurrence, bias, hidden, cell))
    joined, summed = g.Concat(weight, recurrence, axis=1), g.Add(*split_evenly(g, bias, 0, 2))
    history = []
    for step in unstack(g, x, 0):
        hidden, cell = g.apply("LSTMCell", step, hidden, cell, joined, summed)
        history.append(hidden)
    return _results(g, history, hidden, cell)


@standard("GRU")
def unrolled_gru(
    g: Builder, x: Value, weight: Value, recurrence: Value, bias: Value, hidden: Value, *, linear_before_reset: bool
) -> list[Value]:
    weight, recurrence, bias, hidden = (squeeze(g, v, [0]) for v in (weight, recurrence, bias, hidden))
    input_bias, hidden_bias = split_evenly(g, bias, 0, 2)
    joined, summed = g.Concat(weight, recurrence, axis=1), g.Add(input_bias, hidden_bias)
    history = []
    for step in unstack(g, x, 0):
        if linear_before_reset:
            inner = split_evenly(g, dense(g, hidden, recurrence, hidden_bias), 1, 3)
            outer = split_evenly(g, dense(g, step, weight, input_bias), 1, 3)
            keep, reset = (g.Sigmoid(g.Add(outer[gate], inner[gate])) for gate in (0, 1))
            candidate = g.Tanh(g.Add(outer[2], g.Mul(reset, inner[2])))
            hidden = g.Add(candidate, g.Mul(keep, g.Sub(hidden, candidate)))
        else:
            hidden = g.GRUCell(step, hidden, joined, summed)
        history.append(hidden)
    return _results(g, history, hidden)


def _results(g: Builder, history: list[Value], *states: Value) -> list[Value]:
    """Returns Y and the last states in ONNX's shapes. Steps are joined batch first, where every runtime can join."""
    batch, size = history[0].dims
    steps = g.Reshape(g.Concat(*history, axis=1), shape=(batch, len(history), 1, size))
    return [g.Transpose(steps, perm=(1, 2, 0, 3)), *(unsqueeze(g, state, [0]) for state in states)]
