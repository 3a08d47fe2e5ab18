"""Activations and arithmetic on float and int32 tensors."""

from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.formats.mace.format import DataFormat, DataType, Eltwise
from modelbuild.runtime.kernels import activations
from modelbuild.targets.netdef.simulator import extremes
from modelbuild.targets.netdef.simulator.context import Floats, KernelContext, kernel

NUMBERS = (DataType.FLOAT, DataType.INT32)


def _divide(a: Array, b: Array) -> Array:
    quotient: Array = a / b
    return quotient if a.dtype.kind == "f" else np.trunc(quotient)


_BINARY: Mapping[int, Callable[[Array, Array], Array]] = {
    Eltwise.SUM: np.add,
    Eltwise.SUB: np.subtract,
    Eltwise.PROD: np.multiply,
    Eltwise.DIV: _divide,
    Eltwise.SQR_DIFF: lambda a, b: np.square(a - b),
    Eltwise.POW: np.float_power,  # C's pow, where np.power takes a square root for 0.5
    Eltwise.EQUAL: np.equal,
    Eltwise.NOT_EQUAL: np.not_equal,
    Eltwise.FLOOR_DIV: lambda a, b: np.floor(_divide(a, b)),
}
_EXTREMES: Mapping[int, np.ufunc] = {Eltwise.MIN: np.fmin, Eltwise.MAX: np.fmax}
_UNARY: Mapping[int, Callable[[Array], Array]] = {
    Eltwise.NEG: np.negative,
    Eltwise.ABS: np.abs,
    Eltwise.SIGN: lambda x: np.sign(np.nan_to_num(x)),
}


def activate(
    op: KernelContext,
    x: Array,
    *,
    activation: str = "NOOP",
    max_limit: float = 0.0,
    activation_coefficient: float = 0.0,
    hardsigmoid_alpha: float = 0.0,
    hardsigmoid_beta: float = 0.0,
) -> Array:
    """Applies the activation that the operator's arguments ask for."""
    functions: dict[str, Callable[[], Array]] = {
        "NOOP": lambda: x,
        "RELU": lambda: extremes.clamped(op, x, np.inf),
        "RELUX": lambda: extremes.clamped(op, x, max_limit),
        "LEAKYRELU": lambda: activations.leaky_relu(x, activation_coefficient),
        "ELU": lambda: np.where(x < 0, (np.exp(x) - 1) * activation_coefficient, x),
        "TANH": lambda: np.tanh(x),
        "SIGMOID": lambda: activations.sigmoid(x),
    }
    if op.version != "1.0" and not op.on_gpu:
        functions["HARDSIGMOID"] = lambda: extremes.clamped(op, x * hardsigmoid_alpha + hardsigmoid_beta, 1)
    require(activation in functions, f"this kernel lacks the activation {activation}")
    return functions[activation]()


def finish(op: KernelContext, image: Array, bias: Array | None = None) -> Array:
    """Adds the bias to a channels-last result, and applies the fused activation."""
    if bias is not None:
        image = image + per_channel(bias, image)
    result: Array = op.call(activate, op.held(image))
    return result


def per_channel(vector: Array, image: Array) -> Array:
    require(vector.shape == image.shape[-1:], f"a vector has shape {list(vector.shape)}, expected [{image.shape[-1]}]")
    return vector


@kernel("Activation")
def standalone_activation(
    op: KernelContext, x: Array, alpha: Array | None = None, *, activation: str = "NOOP"
) -> Array:
    require(activation != "NOOP", "a NOOP activation leaves its output unwritten")
    if activation == "PRELU" and alpha is not None:
        image = op.image(x)
        return op.held(activations.leaky_relu(image, per_channel(alpha, image)))
    result: Array = op.call(activate, x)
    return result


@kernel("BiasAdd")
def bias_add(op: KernelContext, x: Array, bias: Array) -> Array:
    if op.remaps(x.ndim) or (x.ndim == 4 and op.tag == DataFormat.NCHW):
        return op.held(op.image(x) + per_channel(bias, op.image(x)))
    return np.asarray(x + per_channel(bias, x))


@kernel("AddN")
def add_n(op: KernelContext, *terms: Array) -> Array:
    require(len({term.shape for term in terms}) == 1, f"the shapes are {[x.shape for x in terms]}, expected just one")
    return reduce(np.add, terms)


@kernel("Eltwise", "ScalarMath", takes=NUMBERS)
def eltwise(
    op: KernelContext,
    a: Array,
    b: Array | None = None,
    *,
    type: int,
    coeff: Floats = (),
    scalar_input: float = 1.0,
    scalar_input_index: int = 1,
) -> Array:
    if type in _UNARY:
        return _UNARY[type](a)
    if type == Eltwise.CLIP:
        require(len(coeff) == 2 and coeff[0] < coeff[1], f"CLIP has the bounds {coeff}, expected a lower and a higher")
        return np.fmax(coeff[0], np.fmin(coeff[1], a))
    require(type in _BINARY or type in _EXTREMES, f"there is no element-wise type {type}")
    if type in (Eltwise.EQUAL, Eltwise.NOT_EQUAL):
        require(op.output_types == [DataType.INT32], f"output_type is {op.output_types}, expected int32")
    swapped = b is not None and _second_leads(op, a, b)
    a, b = (a, np.array(scalar_input).astype(a.dtype)) if b is None else _aligned(op, a, b)
    if type in _EXTREMES:
        return extremes.pairwise(op, _EXTREMES[type], *((b, a) if swapped else (a, b)))
    if scalar_input_index == 0:
        a, b = b, a
    if type == Eltwise.DIV and op.on_gpu:  # relaxed math leaves a division by 0 undefined
        b = np.where(b == 0, np.nan, b)
    if coeff and type == Eltwise.SUM:
        a, b = a * coeff[0], b * coeff[1]
    return _BINARY[type](a, b)


def _second_leads(op: KernelContext, a: Array, b: Array) -> bool:
    """Tells whether the CPU's MIN and MAX get `b` first. The larger leads, except in the kernel for any broadcast."""
    if (a.ndim, a.size) < (b.ndim, b.size):
        return not _second_leads(op, b, a)
    if op.remaps(a.ndim):
        return b.ndim == 4 and b.size < a.size
    return b.size > 1 and b.shape != a.shape[a.ndim - b.ndim :]


def _aligned(op: KernelContext, a: Array, b: Array) -> tuple[Array, Array]:
    """Returns the operands, shaped so that NumPy broadcasts them as MACE does."""
    if (a.ndim, a.size) < (b.ndim, b.size):
        b, a = _aligned(op, b, a)
    elif op.remaps(a.ndim):
        require(b.ndim in (0, 4) or b.shape == a.shape[1:2], f"an operand is {b.shape}, expected [C] or rank 0 or 4")
        b = b.reshape(-1, 1, 1) if b.ndim == 1 else b
        require(np.broadcast_shapes(a.shape, b.shape) == a.shape, "with has_data_format, only one operand broadcasts")
    elif a.ndim == 4:
        require(b.ndim not in (2, 3), f"MACE aligns {b.shape} with the leading axes of {a.shape}, unlike NumPy")
    return a, b


@kernel("Cast", takes=NUMBERS)
def cast(op: KernelContext, x: Array) -> Array:
    if op.output_types == [DataType.INT32] and x.dtype.kind == "f":  # ARM saturates, and makes 0 of NaN
        return np.clip(np.nan_to_num(x.astype(np.float64)), -(2**31), 2**31 - 1)
    return x  # every result is converted to its output type


@kernel("Select")
def select(op: KernelContext, condition: Array, a: Array, b: Array) -> Array:
    require(condition.dtype == np.uint8, f"the condition is {condition.dtype}, expected bytes of 0 or 1")
    require(condition.max() <= 1, f"the condition holds {condition.max()}, expected bytes of 0 or 1")
    require(a.shape == b.shape, f"the branches have shapes {a.shape} and {b.shape}, expected the same")
    require(a.shape[: condition.ndim] == condition.shape, f"the condition's {condition.shape} must start {a.shape}")
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)
