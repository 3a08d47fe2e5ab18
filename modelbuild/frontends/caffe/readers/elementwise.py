"""Activations and arithmetic."""

import math
from functools import reduce

from modelbuild.base.errors import require, require_choice
from modelbuild.frontends.caffe.readers.table import Repeated, learnt, reads, several
from modelbuild.graph import Builder, Value

_PLAIN = {"AbsVal": "Abs", "BNLL": "Softplus", "Sigmoid": "Sigmoid", "TanH": "Tanh"}
_OPERATIONS = {"PROD": "Mul", 0: "Mul", "SUM": "Add", 1: "Add", "MAX": "Max", 2: "Max"}


def _linear(g: Builder, x: Value, scale: float, shift: float = 0.0) -> Value:
    x = x if scale == 1 else g.Mul(x, float(scale))
    return g.Add(x, float(shift)) if shift else x


@reads(*_PLAIN)
def plain(g: Builder, x: Value, *, op: str) -> Value:
    return g.apply(_PLAIN[op], x)[0]


@reads("ReLU")
def relu(g: Builder, x: Value, *, negative_slope: float = 0.0) -> Value:
    return g.LeakyRelu(x, alpha=negative_slope) if negative_slope else g.Relu(x)


@reads("ReLU6")
def relu6(g: Builder, x: Value) -> Value:
    return g.Clip(x, low=0, high=6)


@reads("Clip")
def clip(g: Builder, x: Value, *, min: float, max: float) -> Value:
    return g.Clip(x, low=min, high=max)


@reads("PReLU")
def prelu(g: Builder, x: Value, *blobs: Value, channel_shared: bool = False) -> Value:
    return g.PRelu(x, *learnt(g, blobs, () if channel_shared else (x.dims[1], *[1] * (x.rank - 2))))


@reads("ELU")
def elu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Elu(x, alpha=alpha)


@reads("Swish")
def swish(g: Builder, x: Value, *, beta: float = 1.0) -> Value:
    return g.Mul(x, g.Sigmoid(_linear(g, x, beta)))


@reads("Threshold")
def threshold(g: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    return g.Cast(g.Greater(x, float(threshold)), to=x.element)


@reads("Power")
def power(g: Builder, x: Value, *, power: float = 1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    base = _linear(g, x, scale, shift)
    return base if power == 1 else g.Pow(base, float(power))


@reads("Exp")
def exp(g: Builder, x: Value, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    """Computes `base ** (scale * x + shift)`. A base of -1 means e."""
    factor = 1.0 if base == -1 else math.log(base)
    return g.Exp(_linear(g, x, scale * factor, shift * factor))


@reads("Log")
def log(g: Builder, x: Value, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    return _linear(g, g.Log(_linear(g, x, scale, shift)), 1.0 if base == -1 else 1 / math.log(base))


@reads("Dropout")
def dropout(g: Builder, x: Value, *, dropout_ratio: float = 0.5, scale_train: bool = True) -> Value:
    """Passes its input on, but scales it where Faster R-CNN's fork puts that off until the TEST phase."""
    return x if scale_train else _linear(g, x, 1 - dropout_ratio)


@reads("Eltwise", "Add")
def eltwise(
    g: Builder,
    *bottoms: Value,
    operation: str | int = "SUM",
    coeff: Repeated[float] = (),
    stable_prod_grad: bool = True,
) -> Value:
    require_choice("operation", operation, _OPERATIONS)
    require(len({bottom.dims for bottom in bottoms}) == 1, f"the bottoms differ in shape: {list(bottoms)}")
    factors = several(coeff) if coeff != () and _OPERATIONS[operation] == "Add" else (1,) * len(bottoms)
    require(len(factors) == len(bottoms), f"coeff has {len(factors)} entries, expected {len(bottoms)}, one per bottom")
    if factors == (1, -1):
        return g.Sub(*bottoms)
    terms = [_linear(g, bottom, factor) for bottom, factor in zip(bottoms, factors, strict=True)]
    return reduce(getattr(g, _OPERATIONS[operation]), terms)


@reads("Axpy")
def axpy(g: Builder, scale: Value, x: Value, y: Value) -> Value:
    """Reads SENet's layer, with a scale for each image and channel."""
    return g.Add(g.Mul(x, g.Reshape(scale, shape=scale.dims + (1,) * (x.rank - scale.rank))), y)


@reads("Softmax")
def softmax(g: Builder, x: Value, *, axis: int = 1) -> Value:
    return g.Softmax(x, axis=axis)
