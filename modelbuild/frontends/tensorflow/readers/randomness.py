"""Random draws, and the dropout masks made of them that keep everything once their rate is bound to 0."""

import math

from modelbuild.frontends.tensorflow.readers.sources import fill
from modelbuild.frontends.tensorflow.readers.table import filled_like, integer, reads
from modelbuild.graph import Builder, Value, core_type

_SEEDS = 2**24  # ONNX keeps a seed in a float32


@reads("RandomStandardNormal", "RandomUniform")
def random(g: Builder, dims: Value, *, op: str, seed: int = 0, seed2: int = 0) -> Value:
    draw = g.RandomUniformLike if op == "RandomUniform" else g.RandomNormalLike
    return draw(fill(g, dims, g.constant(0.0)), seed=_one_seed(seed, seed2))


@reads("Multinomial")
def multinomial(
    g: Builder, logits: Value, count: Value, *, output_dtype: str = "int64", seed: int = 0, seed2: int = 0
) -> Value:
    drawn = g.Multinomial(logits, sample_size=integer(count), seed=_one_seed(seed, seed2))
    return g.Cast(drawn, to=core_type(output_dtype))


def _one_seed(graph_seed: int, node_seed: int) -> int:
    """Merges the two seeds. No other runtime draws TensorFlow's numbers, so only whether they repeat carries over."""
    return (31 * graph_seed + node_seed) % (_SEEDS - 1) + 1 if graph_seed or node_seed else 0


@reads("Floor")
def floor(g: Builder, x: Value) -> Value:
    """Rounds down, and folds TensorFlow 1's dropout mask, `floor(keep_prob + uniform)`."""
    low, high = _uniform_bounds(x)
    return filled_like(g, math.floor(low), x) if high <= low // 1 + 1 else g.Floor(x)


@reads("GreaterEqual")
def at_least(g: Builder, x: Value, bound: Value) -> Value:
    """Compares two tensors, and folds TensorFlow 2's dropout mask, `uniform >= rate`."""
    mask = g.GreaterOrEqual(x, bound)
    is_certain = bound.scalar is not None and math.isfinite(low := _uniform_bounds(x)[0]) and bound.scalar <= low
    return filled_like(g, True, mask) if is_certain else mask


def _uniform_bounds(x: Value) -> tuple[float, float]:
    """Returns `[low, high)` for a uniform draw that was only scaled and shifted; for anything else, infinite bounds."""
    scale, shift = 1.0, 0.0
    while step := x.made_by("Add", "Mul"):
        x, other = sorted(step.operands, key=lambda operand: operand.is_constant)
        if other.scalar is None or (step.op_type == "Mul" and other.scalar <= 0):
            return -math.inf, math.inf
        scale, shift = (scale * other.scalar, shift) if step.op_type == "Mul" else (scale, shift + scale * other.scalar)
    return (shift, shift + scale) if x.made_by("RandomUniformLike") else (-math.inf, math.inf)
