"""Activations that have attributes. Those in onnxruntime's own domain come from models that it has optimised."""

import math

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.onnx.readers.table import number, reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import fixed_size, normal_axis, with_size


@reads("LeakyRelu")
def leaky_relu(g: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return g.LeakyRelu(x, alpha=alpha)


@reads("Elu")
def elu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Elu(x, alpha=alpha)


@reads("Celu")
def celu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Elu(x, alpha=1.0) if alpha == 1 else g.Mul(g.Elu(g.Div(x, alpha), alpha=1.0), alpha)


@reads("Selu")
def selu(g: Builder, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return g.Selu(x, alpha=alpha, gamma=gamma)


@reads("HardSigmoid")
def hard_sigmoid(g: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.HardSigmoid(x, alpha=alpha, beta=beta)


@reads("ThresholdedRelu")
def thresholded_relu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Where(g.Greater(x, alpha), x, 0.0)


@reads("ScaledTanh")
def scaled_tanh(g: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return g.Mul(g.Tanh(g.Mul(x, beta)), alpha)


@reads("Affine")
def affine(g: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return g.Add(g.Mul(x, alpha), beta)


@reads("Swish")
def swish(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Swish(x) if alpha == 1 else g.Mul(x, g.Sigmoid(g.Mul(x, alpha)))


@reads("com.microsoft.QuickGelu")
def quick_gelu(g: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(g, x, alpha=alpha)


@reads("Gelu", "com.microsoft.Gelu")
def gelu(g: Builder, x: Value, *, approximate: str = "none") -> Value:
    return g.Gelu(x, approximate=approximate)


@reads("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def biased_gelu(g: Builder, x: Value, bias: Value | None = None, *, op: str) -> Value:
    return g.Gelu(x if bias is None else g.Add(x, bias), approximate="tanh" if op.endswith("FastGelu") else "none")


@reads("Softmax", "LogSoftmax", "Hardmax")
def softmax(g: Builder, x: Value, *, axis: int | None = None, op: str, opset: int) -> Value:
    """Works along one axis. Before opset 13, all the axes from `axis` on count as one."""
    axis = normal_axis((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
    wide = [axis] if opset >= 13 else [index for index in range(axis, x.rank) if x.dims[index] != 1] or [axis]
    joined = x if len(wide) == 1 else g.Reshape(x, shape=(*x.dims[: wide[0]], math.prod(x.dims[wide[0] :])))
    result = _hardmax(g, joined, wide[0]) if op == "Hardmax" else g.apply(op, joined, axis=wide[0])[0]
    return g.Reshape(result, shape=x.dims)


def _hardmax(g: Builder, x: Value, axis: int) -> Value:
    positions = np.arange(fixed_size(x.dims, axis)).reshape(with_size((1,) * x.rank, axis, -1))
    return g.Cast(g.Equal(g.ArgMax(x, axis=axis), positions), to=x.element)


@reads("Dropout")
def dropout(
    g: Builder,
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
    output_count: int,
) -> list[Value]:
    """Passes its input on, since outside training nothing is dropped, whatever the rate."""
    drops = training is not None and number(training) and (rate is None or number(rate))
    require(not drops, "the node is in training mode. Export in evaluation mode")
    return [x, decompositions.broadcast_to(g, g.constant(True), x.dims)] if output_count > 1 else [x]
