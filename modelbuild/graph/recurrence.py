"""Unrolling a recurrent layer, and the arithmetic of an LSTM's step."""

from collections.abc import Callable, Iterable, Sequence

from modelbuild.graph.builder import Builder
from modelbuild.graph.decompositions import squeeze, unsqueeze, unstack
from modelbuild.graph.structure import Value


def unrolled(
    g: Builder,
    step: Callable[..., Sequence[Value]],
    x: Value,
    initial: Sequence[Value],
    lengths: Value | None = None,
    *,
    reverse: bool = False,
) -> tuple[list[Value], list[Value]]:
    """Returns the first state after each frame, and the last states. `step(frame, *states)` gives the next states.

    Time comes first in `x`, the states keep ONNX's leading axis, and `lengths` means what it does to the core LSTM.
    """
    states: Sequence[Value] = [squeeze(g, state, [0]) for state in initial]
    frames, order = unstack(g, x, 0), -1 if reverse else 1
    ends = None if lengths is None else unsqueeze(g, lengths, [1])
    history = []
    for time, frame in list(enumerate(frames))[::order]:
        updated = step(frame, *states)
        if ends is None:
            history.append(updated[0])
            states = updated
        else:
            going = g.Greater(ends, time)
            history.append(g.Where(going, updated[0], 0.0))
            states = [g.Where(going, new, old) for new, old in zip(updated, states, strict=True)]
    if ends is not None:
        states = [g.Where(g.Greater(ends, 0), state, 0.0) for state in states]
    return history[::order], list(states)


def lstm_states(g: Builder, gates: Iterable[Value], cell: Value) -> tuple[Value, Value]:
    """Returns an LSTM's next hidden and cell states, from the gates i, o, f and c before their activations."""
    admit, emit, keep, candidate = gates
    cell = g.Add(g.Mul(g.Sigmoid(keep), cell), g.Mul(g.Sigmoid(admit), g.Tanh(candidate)))
    return g.Mul(g.Sigmoid(emit), g.Tanh(cell)), cell
