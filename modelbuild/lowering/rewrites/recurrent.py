"""Recurrent layers, unrolled."""

from collections.abc import Callable, Sequence

from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import dense, split_evenly, squeeze, unsqueeze
from modelbuild.graph.recurrence import lstm_states, unrolled
from modelbuild.lowering.rewrites.standard import standard


@standard("LSTM")
def unrolled_lstm(
    g: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value,
    hidden: Value,
    cell: Value,
    lengths: Value | None = None,
    *,
    reverse: bool = False,
) -> list[Value]:
    weight, recurrence, bias = (squeeze(g, v, [0]) for v in (weight, recurrence, bias))
    joined, summed = g.Concat(weight, recurrence, axis=1), g.Add(*split_evenly(g, bias, 0, 2))

    def step(*operands: Value) -> Sequence[Value]:
        return g.apply("LSTMCell", *operands, joined, summed)

    return _results(g, *unrolled(g, step, x, [hidden, cell], lengths, reverse=reverse))


def _states_by_gates(g: Builder, gates: Value, cell: Value) -> Sequence[Value]:
    return lstm_states(g, split_evenly(g, gates, 1, 4), cell)


def lstm_cell_by_one_product(g: Builder, x: Value, hidden: Value, cell: Value, *weights: Value) -> Sequence[Value]:
    """Computes an LSTMCell with one product for all four gates."""
    return _states_by_gates(g, dense(g, g.Concat(x, hidden, axis=1), *weights), cell)


def lstm_with_inputs_at_once(
    g: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value,
    hidden: Value,
    cell: Value,
    lengths: Value | None = None,
    *,
    reverse: bool = False,
    states: Callable[[Builder, Value, Value], Sequence[Value]] = _states_by_gates,
) -> list[Value]:
    """Unrolls an LSTM after one product for the inputs of all its steps, which do not depend on the state.

    `states` computes the next hidden and cell states from the four gates, side by side, and the cell state.
    """
    weight, recurrence, bias = (squeeze(g, v, [0]) for v in (weight, recurrence, bias))
    shares = dense(g, x, weight, g.Add(*split_evenly(g, bias, 0, 2)))
    transposed = g.Transpose(recurrence, perm=(1, 0))

    def step(share: Value, hidden: Value, cell: Value) -> Sequence[Value]:
        return states(g, g.Add(share, g.MatMul(hidden, transposed)), cell)

    return _results(g, *unrolled(g, step, shares, [hidden, cell], lengths, reverse=reverse))


@standard("GRU")
def unrolled_gru(
    g: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value,
    hidden: Value,
    lengths: Value | None = None,
    *,
    linear_before_reset: bool,
    reverse: bool = False,
) -> list[Value]:
    weight, recurrence, bias = (squeeze(g, v, [0]) for v in (weight, recurrence, bias))
    input_bias, hidden_bias = split_evenly(g, bias, 0, 2)
    joined, summed = g.Concat(weight, recurrence, axis=1), g.Add(input_bias, hidden_bias)

    def step(frame: Value, state: Value) -> Sequence[Value]:
        if not linear_before_reset:
            return [g.GRUCell(frame, state, joined, summed)]
        inner = split_evenly(g, dense(g, state, recurrence, hidden_bias), 1, 3)
        outer = split_evenly(g, dense(g, frame, weight, input_bias), 1, 3)
        keep, reset = (g.Sigmoid(g.Add(outer[gate], inner[gate])) for gate in (0, 1))
        candidate = g.Tanh(g.Add(outer[2], g.Mul(reset, inner[2])))
        return [g.Add(candidate, g.Mul(keep, g.Sub(state, candidate)))]

    return _results(g, *unrolled(g, step, x, [hidden], lengths, reverse=reverse))


def _results(g: Builder, history: list[Value], states: list[Value]) -> list[Value]:
    """Returns Y and the last states in ONNX's shapes. Steps are joined batch first, where every runtime can join."""
    batch, size = history[0].dims
    steps = g.Reshape(g.Concat(*history, axis=1), shape=(batch, len(history), 1, size))
    return [g.Transpose(steps, perm=(1, 2, 0, 3)), *(unsqueeze(g, state, [0]) for state in states)]
