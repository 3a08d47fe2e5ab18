"""An LSTM unrolled into few operators, since LiteRT's own keeps its state between runs and XNNPACK does not take it."""

from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import check_iterations, cut, dense, flatten, split_evenly, squeeze, unsqueeze


def unrolled_lstm(
    g: Builder, x: Value, weight: Value, recurrence: Value, bias: Value, hidden: Value, cell: Value
) -> list[Value]:
    """Multiplies the inputs of all the steps at once, and each step's state by one matrix for all four gates."""
    weight, recurrence, bias, hidden, cell = (squeeze(g, v, [0]) for v in (weight, recurrence, bias, hidden, cell))
    (steps, batch, _), size = x.dims, cell.dims[1]
    check_iterations(steps)
    fed = dense(g, x, weight, g.Add(*split_evenly(g, bias, 0, 2)))
    fed = flatten(g, g.Transpose(fed, perm=(1, 0, 2)))
    history = []
    for step in range(steps):
        gates = g.Add(cut(g, fed, 1, step * 4 * size, (step + 1) * 4 * size), dense(g, hidden, recurrence))
        admit, emit, keep = split_evenly(g, g.Sigmoid(cut(g, gates, 1, 0, 3 * size)), 1, 3)
        cell = g.Add(g.Mul(keep, cell), g.Mul(admit, g.Tanh(cut(g, gates, 1, 3 * size, 4 * size))))
        hidden = g.Mul(emit, g.Tanh(cell))
        history.append(hidden)
    joined = g.Reshape(g.Concat(*history, axis=1), shape=(batch, steps, 1, size))
    return [g.Transpose(joined, perm=(1, 2, 0, 3)), unsqueeze(g, hidden, [0]), unsqueeze(g, cell, [0])]
