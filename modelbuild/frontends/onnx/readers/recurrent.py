"""LSTM, GRU and RNN. Each direction becomes the core graph's layer or, with options that it lacks, its steps."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from modelbuild.base.errors import require, require_choice
from modelbuild.base.frozen import frozen
from modelbuild.frontends.onnx.readers.table import reads
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import broadcast_to, cut, dense, flip, split_evenly, squeeze, unsqueeze
from modelbuild.graph.recurrence import unrolled
from modelbuild.graph.shapes import shown

GateFunction: TypeAlias = Callable[[Value], Value]

_USUAL = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("Affine", "HardSigmoid", "ScaledTanh"), ("alpha", "beta")),
}


@frozen
class _Layer:
    """Represents one direction of a layer. The tensors keep ONNX's leading axis, of size 1."""

    g: Builder
    weight: Value
    recurrence: Value
    bias: Value
    peepholes: Value | None
    activations: Sequence[GateFunction]
    clip: float | None
    input_forget: bool
    linear_before_reset: bool

    def gates(self, x: Value, *, recurrent: bool = False) -> list[Value]:
        """Computes what the input, or the state, adds to each gate."""
        g, count = self.g, self.recurrence.dims[1] // self.recurrence.dims[2]
        weights = split_evenly(g, squeeze(g, self.recurrence if recurrent else self.weight, [0]), 0, count)
        biases = split_evenly(g, squeeze(g, self.bias, [0]), 0, 2 * count)[count * recurrent :]
        return [dense(g, x, weight, bias) for weight, bias in zip(weights, biases, strict=False)]

    def activate(self, index: int, *terms: Value) -> Value:
        total = reduce(self.g.Add, terms)
        return self.activations[index](self.g.Clip(total, low=-self.clip, high=self.clip) if self.clip else total)


def _rnn_step(layer: _Layer, x: Value, hidden: Value) -> Sequence[Value]:
    return [layer.activate(0, *layer.gates(x), *layer.gates(hidden, recurrent=True))]


def _gru_step(layer: _Layer, x: Value, hidden: Value) -> Sequence[Value]:
    g, fed, recalled = layer.g, layer.gates(x), layer.gates(hidden, recurrent=True)
    keep, reset = layer.activate(0, fed[0], recalled[0]), layer.activate(0, fed[1], recalled[1])
    if layer.linear_before_reset:
        candidate = layer.activate(1, fed[2], g.Mul(reset, recalled[2]))
    else:
        candidate = layer.activate(1, fed[2], layer.gates(g.Mul(reset, hidden), recurrent=True)[2])
    return [g.Add(candidate, g.Mul(keep, g.Sub(hidden, candidate)))]


def _lstm_step(layer: _Layer, x: Value, hidden: Value, cell: Value) -> Sequence[Value]:
    g, terms = layer.g, list(zip(layer.gates(x), layer.gates(hidden, recurrent=True), strict=True))
    peepholes = [] if layer.peepholes is None else split_evenly(g, layer.peepholes, 1, 3)

    def gate(index: int, seen: Value) -> Value:
        return layer.activate(0, *terms[index], *(g.Mul(seen, weight) for weight in peepholes[index : index + 1]))

    admit = gate(0, cell)
    keep = g.Sub(1.0, admit) if layer.input_forget else gate(2, cell)
    cell = g.Add(g.Mul(keep, cell), g.Mul(admit, layer.activate(1, *terms[3])))
    return [g.Mul(gate(1, cell), layer.activations[2](cell)), cell]


_STEPS: dict[str, Callable[..., Sequence[Value]]] = {"LSTM": _lstm_step, "GRU": _gru_step, "RNN": _rnn_step}


@reads(*_STEPS)
def recurrent(
    g: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    op: str,
) -> list[Value]:
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    count, rows, size = recurrence.dims
    fits = count == len(backwards) and hidden_size in (0, size)
    require(fits, f"the recurrence weights {recurrence} do not fit {direction=} and {hidden_size=}")

    def time_first(tensor: Value) -> Value:
        return g.Transpose(tensor, perm=(1, 0, 2)) if layout else tensor

    x = time_first(x)
    steps, batch, _ = x.dims
    lengths = None if lengths is None or lengths.scalar == steps else _checked(g, lengths, steps, batch)
    states = [
        broadcast_to(g, g.constant(0.0), (count, batch, size)) if state is None else time_first(state)
        for state in ([hidden, cell] if op == "LSTM" else [hidden])
    ]
    bias = g.constant(np.zeros((count, 2 * rows))) if bias is None else bias
    peepholes = None if peepholes is None or peepholes.scalar == 0 else peepholes
    names = [name.lower() for name in activations or _USUAL[op] * count]
    functions = list(_activations(g, names, {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}))
    is_usual = names == [name.lower() for name in _USUAL[op] * count] and op != "RNN"

    def one_way(index: int, backward: bool) -> Sequence[Value]:
        def own(tensor: Value) -> Value:
            return cut(g, tensor, 0, index, index + 1)

        flips, reverse = backward and lengths is None, backward and lengths is not None
        fed = flip(g, x, 0) if flips else x
        initial = [own(state) for state in states]
        if is_usual and peepholes is None and not clip and not input_forget:
            options = {"linear_before_reset": linear_before_reset} if op == "GRU" else {}
            operands = [own(weight), own(recurrence), own(bias), *initial, *([] if lengths is None else [lengths])]
            y, *last = g.apply(op, fed, *operands, reverse=reverse, **options)
        else:
            layer = _Layer(
                g,
                own(weight),
                own(recurrence),
                own(bias),
                peepholes=None if peepholes is None else own(peepholes),
                activations=functions[index * len(_USUAL[op]) :],
                clip=clip,
                input_forget=bool(input_forget),
                linear_before_reset=bool(linear_before_reset),
            )
            history, ends = unrolled(g, partial(_STEPS[op], layer), fed, initial, lengths, reverse=reverse)
            y = g.Concat(*(unsqueeze(g, state, [0, 1]) for state in history), axis=0)
            last = [unsqueeze(g, state, [0]) for state in ends]
        return [flip(g, y, 0) if flips else y, *last]

    outputs, *finals = zip(*map(one_way, range(count), backwards), strict=True)
    y = g.Concat(*outputs, axis=1)
    y = g.Transpose(y, perm=(2, 0, 1, 3)) if layout else y
    return [y, *(time_first(g.Concat(*final, axis=0)) for final in finals)]


def _activations(g: Builder, names: Sequence[str], parameters: dict[str, Iterator[float]]) -> Iterator[GateFunction]:
    """Yields the activations. Each takes the next alpha and beta, if it has any."""
    known = {op.lower(): op for op in _PARAMETERS}
    for name in names:
        require_choice("activation", name, known)
        given = {key: next(parameters[key], None) for key in _PARAMETERS[known[name]]}
        yield partial(_activate, g, known[name], {key: value for key, value in given.items() if value is not None})


def _activate(g: Builder, op: str, attributes: dict[str, Any], x: Value) -> Any:
    return reads.read(g, op, [x], attributes)[0]


def _checked(g: Builder, lengths: Value, steps: int, batch: int) -> Value:
    require(lengths.dims == (batch,), f"the lengths have shape {shown(lengths.dims)}, expected {shown([batch])}")
    fits = not lengths.is_constant or ((lengths.array >= 0) & (lengths.array <= steps)).all()
    require(fits, f"a sequence's length is outside 0 to {steps}")
    return g.Cast(lengths, to=np.int32)
