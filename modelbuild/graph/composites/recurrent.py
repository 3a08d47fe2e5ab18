"""One step of an LSTM or a GRU, on `[batch, features]`.

Each gate is a dense layer of its own, so that targets can fuse its activation into it.
"""

from modelbuild.graph import decompositions
from modelbuild.graph.builder import Builder
from modelbuild.graph.composite import composite
from modelbuild.graph.structure import Value


def _gates(g: Builder, count: int, weight: Value, bias: Value) -> list[tuple[Value, Value]]:
    return list(
        zip(
            decompositions.split_evenly(g, weight, 0, count),
            decompositions.split_evenly(g, bias, 0, count),
            strict=True,
        )
    )


@composite("LSTMCell")
def lstm_cell(g: Builder, x: Value, hidden: Value, cell: Value, weight: Value, bias: Value) -> tuple[Value, Value]:
    """The next hidden and cell states. `weight` is `[4 * size, features + size]`, in ONNX's gate order i, o, f, c."""
    joined = g.Concat(x, hidden, axis=1)
    admit, emit, keep, candidate = (decompositions.dense(g, joined, *gate) for gate in _gates(g, 4, weight, bias))
    cell = g.Add(g.Mul(g.Sigmoid(keep), cell), g.Mul(g.Sigmoid(admit), g.Tanh(candidate)))
    return g.Mul(g.Sigmoid(emit), g.Tanh(cell)), cell


@composite("GRUCell")
def gru_cell(g: Builder, x: Value, hidden: Value, weight: Value, bias: Value) -> Value:
    """The next state, with the reset before the product. `weight` is `[3 * size, features + size]`: z, r, h."""
    keep_gate, reset_gate, candidate_gate = _gates(g, 3, weight, bias)
    joined = g.Concat(x, hidden, axis=1)
    keep, reset = (g.Sigmoid(decompositions.dense(g, joined, *gate)) for gate in (keep_gate, reset_gate))
    candidate = g.Tanh(decompositions.dense(g, g.Concat(x, g.Mul(reset, hidden), axis=1), *candidate_gate))
    return g.Add(candidate, g.Mul(keep, g.Sub(hidden, candidate)))
