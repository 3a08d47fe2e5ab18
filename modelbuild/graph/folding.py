"""Core operators on constants, in NumPy.

Whatever IEEE 754 does not fix to the last bit is computed in float64 and rounded once, so that constants have the
same bytes on every CPU. An operator that is absent here stays in the graph.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.structure import Value

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ModelError("an integer is divided by zero")
    return (a - np.fmod(a, b)) // b


def _slice(x: Array, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> Array:
    cuts = dict(zip(axes, map(slice, starts, ends, steps), strict=True))
    return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]


def _pad(x: Array, *, pads: Shape, mode: Any, value: float) -> Any:
    widths = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True))
    return np.pad(x, widths, constant_values=value) if mode == "constant" else np.pad(x, widths, mode)


def _extreme_index(find: Callable[..., Any], x: Array, *, axis: int, select_last_index: bool) -> Any:
    if select_last_index:
        return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=True)
    return find(x, axis, keepdims=True)


def _cumulative_sum(x: Array, *, axis: int, exclusive: bool, reverse: bool) -> Any:
    sums = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    return sums - x if exclusive else sums


def _log_softmax(x: Array, *, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _gelu(x: Array, *, approximate: str) -> Any:
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + _erf(x * math.sqrt(0.5))) / 2


_EXACT: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "ArgMax": partial(_extreme_index, np.argmax),
    "ArgMin": partial(_extreme_index, np.argmin),
    "Cast": lambda x, to: x.astype(to),
    "Ceil": np.ceil,
    "Clip": lambda x, low, high: np.clip(x, low, high),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Div": _divide,
    "Equal": np.equal,
    "FakeQuantize": lambda x, **attrs: activation_params(**attrs).fake_quantize(x),
    "Floor": np.floor,
    "Gather": lambda x, indices, axis: np.take(x, indices, axis),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "HardSigmoid": lambda x, alpha, beta: np.clip(x * alpha + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha: np.where(x < 0, x * alpha, x),
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pad": _pad,
    "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "Reciprocal": lambda x: 1 / x,
    "ReduceMax": lambda x, axes: x.max(axes, keepdims=True),
    "ReduceMin": lambda x, axes: x.min(axes, keepdims=True),
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": lambda x, shape: x.reshape(shape),
    "Round": np.rint,
    "Sign": np.sign,
    "Slice": _slice,
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Split": lambda x, axis, sizes: np.split(x, np.cumsum(sizes)[:-1], axis),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tile": lambda x, repeats: np.tile(x, repeats),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Where": np.where,
    "Xor": np.logical_xor,
}

_IN_FLOAT64: dict[str, Callable[..., Any]] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "CumSum": _cumulative_sum,
    "Elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "Erf": _erf,
    "Exp": np.exp,
    "Gelu": _gelu,
    "Gemm": lambda x, weight, bias: x @ weight.T + bias,
    "Log": np.log,
    "LogSoftmax": _log_softmax,
    "MatMul": np.matmul,
    "Pow": lambda a, b: a**b if (b >= 0).all() else a.astype(np.float64) ** b,
    "ReduceMean": lambda x, axes: x.mean(axes, keepdims=True),
    "ReduceProd": lambda x, axes: x.prod(axes, keepdims=True),
    "ReduceSum": lambda x, axes: x.sum(axes, keepdims=True),
    "Selu": lambda x, alpha, gamma: gamma * np.where(x < 0, alpha * np.expm1(x), x),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softmax": lambda x, axis: np.exp(_log_softmax(x, axis=axis)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Tan": np.tan,
    "Tanh": np.tanh,
}

FOLDABLE = frozenset(_EXACT.keys() | _IN_FLOAT64.keys())


def evaluate(op: str, arrays: list[Array], attrs: Mapping[str, Any]) -> list[Array]:
    """Returns the results of a foldable operator, which the caller rounds to their types."""
    if op in _IN_FLOAT64:
        arrays = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays]
    with np.errstate(all="ignore"):  # infinities and NaNs are results like any other
        results = (_EXACT.get(op) or _IN_FLOAT64[op])(*arrays, **attrs)
    return results if isinstance(results, list) else [results]


def activation_params(*, scale: float, zero_point: int, element: str = "uint8") -> QuantParams:
    """Returns the quantization parameters of a FakeQuantize node with these attributes."""
    return QuantParams(np.array(scale, np.float32), np.array(zero_point, element))


def params_after(op: str, x: Value, attrs: Mapping[str, Any]) -> QuantParams | None:
    """Returns a folded result's quantization parameters, where they follow from its first operand's."""
    if op == "FakeQuantize":
        return activation_params(**attrs)
    if x.quant_params is None:
        return None
    if op == "Transpose":
        return x.quant_params.transposed(attrs["perm"])
    if op == "Reshape":
        return x.quant_params.reshaped(x.dims, attrs["shape"])
    along = attrs.get("axes", (attrs.get("axis"),))
    keeps = op in ("Slice", "Split") and x.quant_params.axis not in along
    return x.quant_params if keeps or (op in ("Identity", "Gather", "Tile") and x.quant_params.axis is None) else None
