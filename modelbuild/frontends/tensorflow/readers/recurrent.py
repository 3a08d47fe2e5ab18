"""The LSTM and GRU kernels of `tf.contrib.rnn`, built as TensorFlow's basic cells are."""

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.products import matmul
from modelbuild.frontends.tensorflow.readers.table import integer, reads
from modelbuild.graph import Builder, Value, decompositions


def _gates(g: Builder, x: Value, hidden: Value, weight: Value, bias: Value, count: int) -> list[Value]:
    return list(decompositions.split_evenly(g, g.Add(matmul(g, g.Concat(x, hidden, axis=1), weight), bias), 1, count))


@reads("LSTMBlockCell")
def lstm_step(
    g: Builder,
    x: Value,
    cell: Value,
    hidden: Value,
    weight: Value,
    admit_peephole: Value,
    keep_peephole: Value,
    emit_peephole: Value,
    bias: Value,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Value]:
    def gate(logits: Value, state: Value, peephole: Value) -> Value:
        return g.Sigmoid(g.Add(logits, g.Mul(state, peephole)) if use_peephole else logits)

    admit, candidate, keep, emit = _gates(g, x, hidden, weight, bias, 4)
    admit, keep = gate(admit, cell, admit_peephole), gate(g.Add(keep, forget_bias), cell, keep_peephole)
    candidate = g.Tanh(candidate)
    cell = g.Add(g.Mul(cell, keep), g.Mul(admit, candidate))
    cell = g.Clip(cell, low=-cell_clip, high=cell_clip) if cell_clip > 0 else cell
    emit, squashed = gate(emit, cell, emit_peephole), g.Tanh(cell)
    return [admit, cell, keep, emit, candidate, squashed, g.Mul(squashed, emit)]


@reads("BlockLSTM")
def lstm(
    g: Builder,
    length: Value,
    x: Value,
    cell: Value,
    hidden: Value,
    *weights: Value,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Value]:
    require(integer(length) == x.dims[0], f"the sequences have {integer(length)} steps, expected all {x.dims[0]}")
    steps = []
    for row in decompositions.unstack(g, x, 0):
        step = lstm_step(
            g, row, cell, hidden, *weights, forget_bias=forget_bias, cell_clip=cell_clip, use_peephole=use_peephole
        )
        cell, hidden = step[1], step[-1]
        steps.append(step)
    return [decompositions.stack(g, series, 0) for series in zip(*steps, strict=True)]


@reads("GRUBlockCell")
def gru_step(
    g: Builder, x: Value, hidden: Value, gate_weight: Value, weight: Value, gate_bias: Value, bias: Value
) -> list[Value]:
    reset, keep = map(g.Sigmoid, _gates(g, x, hidden, gate_weight, gate_bias, 2))
    (candidate,) = map(g.Tanh, _gates(g, x, g.Mul(reset, hidden), weight, bias, 1))
    return [reset, keep, candidate, g.Add(g.Mul(keep, hidden), g.Mul(g.Sub(1.0, keep), candidate))]
