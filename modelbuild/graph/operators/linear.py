"""Matrix products, and the recurrent layers made of them."""

from modelbuild.base.errors import require
from modelbuild.graph.shapes import broadcast, fixed_size, shown
from modelbuild.graph.structure import Value
from modelbuild.graph.table import Signature, defines, gives


@defines("Gemm")
def gemm(x: Value, weight: Value, bias: Value) -> Signature:
    """Computes `x @ weight.T + bias` from `[rows, in]`, a constant `[out, in]` and a constant `[out]`."""
    fits = x.rank == weight.rank == 2 and x.dims[1] == weight.dims[1] and bias.dims == weight.dims[:1]
    require(fits, lambda: f"a weight of {shown(weight.dims)} and a bias of {shown(bias.dims)} do not fit {x}")
    return gives((x.dims[0], weight.dims[0]), x.element)


@defines("MatMul")
def matmul(a: Value, b: Value) -> Signature:
    """Takes operands of rank 2 or more."""
    fits = min(a.rank, b.rank) >= 2 and a.dims[-1] == b.dims[-2] and a.element == b.element
    require(fits, lambda: f"{a.element}{shown(a.dims)} and {b.element}{shown(b.dims)} do not multiply")
    return gives((*broadcast(a.dims[:-2], b.dims[:-2]), a.dims[-2], b.dims[-1]), a.element)


@defines("LSTM")
def lstm(
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value,
    hidden: Value,
    cell: Value,
    lengths: Value | None = None,
    *,
    reverse: bool = False,
) -> Signature:
    """Runs in one direction, time first, with ONNX's shapes, gate order and default activations. Gives Y, Y_h and Y_c.

    With `lengths`, Y is zero past the end of each sequence, and so are the last states of an empty one. Only then may
    it run in `reverse`, from each sequence's own end.
    """
    return _recurrent(4, x, weight, recurrence, bias, [hidden, cell], lengths, reverse)


@defines("GRU")
def gru(
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value,
    hidden: Value,
    lengths: Value | None = None,
    *,
    linear_before_reset: bool,
    reverse: bool = False,
) -> Signature:
    """Follows LSTM's conventions, and gives Y and Y_h."""
    results, attrs = _recurrent(3, x, weight, recurrence, bias, [hidden], lengths, reverse)
    return Signature(results, {"linear_before_reset": bool(linear_before_reset), **attrs})


def _recurrent(
    gates: int,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value,
    states: list[Value],
    lengths: Value | None,
    reverse: bool,
) -> Signature:
    require(x.rank == recurrence.rank == 3, f"the input has shape {shown(x.dims)}, expected [steps, batch, features]")
    steps, batch, features, size = fixed_size(x.dims, 0), x.dims[1], x.dims[2], recurrence.dims[2]
    wanted = [
        (1, gates * size, features),
        (1, gates * size, size),
        (1, 2 * gates * size),
        *[(1, batch, size)] * len(states),
    ]
    for operand, dims in zip([weight, recurrence, bias, *states], wanted, strict=True):
        require(operand.dims == dims, f"an operand has shape {shown(operand.dims)}, expected {shown(dims)}")
    if lengths is not None:
        fits = lengths.element == "int32" and lengths.dims == (batch,)
        require(fits, lambda: f"the lengths are {lengths.element}{shown(lengths.dims)}, expected int32{shown([batch])}")
    require(lengths is not None or not reverse, "a layer runs in reverse only with lengths")
    results = [((steps, 1, batch, size), x.element), *((state.dims, x.element) for state in states)]
    return Signature(results, {"reverse": True} if reverse else {})  # left out otherwise, as stored locks have it
