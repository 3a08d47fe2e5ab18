"""Graphs and inputs with wrapping integers, infinities, NaN and long sums, for any target."""

import numpy as np

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder, Source, decompositions

SPECIAL = np.array([0, -0.0, 1, -1, 0.5, -2.5, 6, 7, 3e7, -3e7, np.inf, -np.inf, np.nan], np.float32)
NARROW = ["uint8", "int8", "uint16", "int16"]


def typed_graph(body, **inputs):
    """The graph of `body(g, *inputs)`, whose inputs are shaped and typed like these arrays. Its output is y."""
    g = Builder()
    g.output(body(g, *(g.input(name, array.shape, array.dtype) for name, array in inputs.items())), "y")
    for node in g.finish():
        node.sources = (Source(node.result.label, node.op_type),)
    return g.graph


def in_numpy(graph, feeds):
    """A graph's outputs by constant folding, which knows every integer type, unlike onnxruntime."""
    g = Builder()
    values = {value: g.constant(feeds[value.label]) for value in graph.feeds}
    for node in graph:
        values.update(zip(node.results, g.repeat(node, *(values.get(v, v) for v in node.operands)), strict=True))
    return {value.label: values[value].array for value in graph.fetches}


def _pick(r, options):
    return options[r.integers(len(options))]


def _grown(r, inputs, steps, length):
    g = Builder()
    values = [g.input(name, array.shape, array.dtype) for name, array in inputs.items()]
    while len(values) < len(inputs) + length:
        try:
            value = _pick(r, steps)(g, r, values[-1], _pick(r, values))
        except ModelError:
            continue  # the step does not fit these shapes or types
        if value not in values:
            values.append(value)
    g.output(values[-1], "y")
    return g.finish(), inputs


def random_integer_graph(seed, length=5, largest=2**19):
    """A graph of integer arithmetic and casts, and inputs for it. A target may refuse it as passing 2^24.

    The default for the `largest` input leaves room for sums of them.
    """
    r = np.random.default_rng(seed)

    def drawn(element):
        bounds = np.iinfo(element)
        ends = max(bounds.min, -largest), min(bounds.max, largest)
        return np.where(r.random((3, 4)) < 0.2, r.choice(ends, (3, 4)), r.integers(*ends, (3, 4))).astype(element)

    return _grown(r, {name: drawn(_pick(r, [*NARROW, "int32", "int64"])) for name in "ab"}, _INTEGER_STEPS, length)


def _like(g, other, x):
    return g.Cast(other, to=x.element)


def _remainder(g, x, divisor):
    return g.Sub(x, g.Mul(g.Div(x, divisor), divisor))


_INTEGER_STEPS = [
    *[lambda g, r, x, other: g.Cast(x, to=_pick(r, [*NARROW, "int32", "int64"]))] * 2,
    *[lambda g, r, x, other: g.apply(_pick(r, ["Add", "Sub", "Mul", "Min", "Max"]), x, _like(g, other, x))[0]] * 3,
    lambda g, r, x, other: g.apply(_pick(r, ["Add", "Sub", "Mul", "Div"]), x, int(r.integers(2, 120)))[0],
    lambda g, r, x, other: g.apply(_pick(r, ["Neg", "Abs", "Sign"]), x)[0],
    lambda g, r, x, other: _remainder(g, x, int(r.integers(2, 120))),
    lambda g, r, x, other: g.ReduceSum(x, axes=[r.integers(2)]),
    lambda g, r, x, other: g.Where(_compared(g, r, x, _like(g, other, x)), x, _like(g, other, x)),
    lambda g, r, x, other: g.Gather(x, [0, -1, 0], axis=0),
    lambda g, r, x, other: decompositions.cut(g, g.Concat(x, _like(g, other, x), axis=1), 1, 2, 6),
    lambda g, r, x, other: g.CumSum(x, axis=0),
]


def random_non_finite_graph(seed, length=4):
    """A graph that makes, tests for and hides infinities and NaN, and finite inputs that lead to them."""
    r = np.random.default_rng(seed)
    dims = _pick(r, [(5, 7), (2, 3, 5), (1, 3, 5, 3)])
    inputs = {name: r.choice(np.float32([0, 0, 1, -1, 0.5, -2, 4]), dims) for name in "ab"}
    return _grown(r, inputs, _NON_FINITE_STEPS, length)


def _compared(g, r, a, b):
    return g.apply(_pick(r, ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"]), a, b)[0]


def _first_row(g, x):
    return decompositions.cut(g, x, x.rank - 2, 0, 1)


_NON_FINITE_STEPS = [
    lambda g, r, x, other: g.Div(x, other),
    lambda g, r, x, other: g.apply(_pick(r, ["Log", "Reciprocal"]), x)[0],
    lambda g, r, x, other: g.Sqrt(x),
    lambda g, r, x, other: g.apply(_pick(r, ["Relu", "Sign", "Neg", "Abs", "Floor"]), x)[0],
    lambda g, r, x, other: g.Clip(x, low=_pick(r, [0, -1]), high=6),
    lambda g, r, x, other: g.apply(_pick(r, ["Min", "Max"]), x, _pick(r, [other, _first_row(g, other), 0.5]))[0],
    lambda g, r, x, other: g.apply(_pick(r, ["Min", "Max", "Mul"]), _first_row(g, other), x)[0],
    lambda g, r, x, other: g.Where(_compared(g, r, other, 0.0), x, _pick(r, [other, -np.inf, 0.0])),
    lambda g, r, x, other: g.Where(_compared(g, r, x, other), other, x),
    lambda g, r, x, other: g.Where(g.Equal(x, x), x, 3.0),
    lambda g, r, x, other: g.Where(g.Equal(g.Abs(x), np.inf), 9.0, x),
    lambda g, r, x, other: g.Cast(g.Cast(x, to="bool"), to="float32"),
]


def _masked(g, x):
    return g.Where(g.Greater(x, 0.5), x, -np.inf)


def _image(*dims):
    return np.random.default_rng(0).normal(size=dims).astype(np.float32)


def _letterboxed(*dims):
    image = np.full(dims, 0.7, np.float32)
    image[..., : dims[-1] // 8] += _image(*dims)[..., : dims[-1] // 8] / 10
    return image


def _after_conv(g, x):
    return g.Conv(x, np.eye(x.dims[1]).reshape(x.dims[1], -1, 1, 1), np.zeros(x.dims[1]))


def _standardized(x):
    x = x.astype(np.float64)
    return (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 1e-5)


def _pooled(x):
    return np.where(x > 0.5, x, -np.inf).reshape(1, -1, 3, 2, 3, 2).max((3, 5))


def _example(body, wanted=None, **inputs):
    def make():
        graph = typed_graph(body, **inputs)
        with np.errstate(divide="ignore"):
            return graph, inputs, {"y": wanted(*inputs.values())} if wanted else in_numpy(graph, inputs)

    return make


_PAIRS = dict(zip("ab", np.meshgrid(SPECIAL, SPECIAL), strict=True))

# Each gives a graph, its inputs and the right outputs.
EXAMPLES = {
    "select": _example(lambda g, a, b: g.Where(g.Less(a, 1.0), a, b), **_PAIRS),
    "at_least": _example(lambda g, a, b: g.GreaterOrEqual(a, b), **_PAIRS),
    "minimum": _example(lambda g, a, b: g.Min(a, b), **_PAIRS),
    "to_bool": _example(lambda g, x: g.Cast(x, to="bool"), x=SPECIAL),
    "relu6_of_huge": _example(lambda g, x: g.Clip(x, low=0, high=6), x=SPECIAL[:-1]),
    "guarded_root": _example(lambda g, x: g.Where(g.Greater(x, 0), g.Sqrt(x), x), x=_image(1, 3, 4, 5)),
    "rows_masked_whole": _example(
        lambda g, x: g.Where(g.Equal(*[g.Softmax(_masked(g, x), axis=1)] * 2), g.Softmax(_masked(g, x), axis=1), 2.0),
        x=_image(12, 3),
    ),
    "maximum_of_masked": _example(
        lambda g, x: g.ReduceMax(g.Div(-1.0, g.Relu(_after_conv(g, x))), axes=[1]),
        lambda x: np.where(x > 0, -1 / x, -np.inf).max(1, keepdims=True),
        x=_image(1, 4, 6, 6),
    ),
    "logarithm_of_zero": _example(
        lambda g, x: g.Log(g.Relu(_after_conv(g, x))), lambda x: np.log(np.maximum(x, 0)), x=_image(1, 4, 6, 6)
    ),
    "pool_of_masked": _example(
        lambda g, x: g.MaxPool(_masked(g, x), kernel_shape=(2, 2), strides=(2, 2)), _pooled, x=_image(1, 4, 6, 6)
    ),
    "finite_where": _example(
        lambda g, x: g.Where(g.Greater(_after_conv(g, x), 0), _after_conv(g, x), -2.0),
        lambda x: np.where(x > 0, x, -2),
        x=_image(1, 4, 6, 6),
    ),
    "long_mean": _example(lambda g, x: g.ReduceMean(x, axes=[2, 3]), x=_letterboxed(1, 1, 512, 512)),
    "long_mean_after_conv": _example(
        lambda g, x: g.ReduceMean(_after_conv(g, x), axes=[2, 3]),
        lambda x: x.mean((2, 3), np.float64, keepdims=True),
        x=_letterboxed(1, 1, 512, 512),
    ),
    "sum_of_prime_length": _example(lambda g, x: g.ReduceSum(x, axes=[1]), x=_letterboxed(2, 200003)),
    "long_softmax": _example(lambda g, x: g.Softmax(x, axis=1), x=_letterboxed(1, 400000)),
    "large_instance_norm": _example(
        lambda g, x: g.InstanceNormalization(x, np.ones(1), np.zeros(1), epsilon=1e-5),
        _standardized,
        x=_letterboxed(1, 1, 512, 512),
    ),
    "large_pool": _example(
        lambda g, x: g.AveragePool(x, kernel_shape=(400, 400), strides=(400, 400)),
        lambda x: x.reshape(1, 1, 1, 400, 2, 400).mean((3, 5), np.float64),
        x=_letterboxed(1, 1, 400, 800),
    ),
    "long_integer_sum": _example(
        lambda g, x: g.Cast(g.ReduceSum(g.Cast(x, to="int64"), axes=[0, 1]), to="float32"),
        x=np.full((600, 600), 251, np.uint8),
    ),
    "integer_mean": _example(
        lambda g, x: g.ReduceMean(x, axes=[0, 1]), x=np.arange(6000, dtype=np.int32).reshape(60, 100)
    ),
    "large_truncation": _example(
        lambda g, x: g.Cast(g.Cast(x, to="int64"), to="float32"), x=np.float32([-7e9, -2.5, 0.9, 3e9])
    ),
    "small_asinh": _example(lambda g, x: g.Asinh(x), x=_image(9) * np.float32(1e-6)),
    "small_atanh": _example(lambda g, x: g.Atanh(x), x=_image(9) * np.float32(1e-6)),
    "rank_5_copy": _example(lambda g, x: x, x=_image(1, 2, 3, 4, 5)),
    "low_byte": _example(lambda g, x: g.Cast(x, to="uint8"), x=np.int32([15362759, -1, 256, 255, -(2**24)])),
    "signed_byte": _example(lambda g, x: g.Cast(x, to="int8"), x=np.uint8([0, 127, 128, 255])),
    "frame_difference": _example(lambda g, a, b: g.Sub(a, b), a=np.uint8([0, 9, 255]), b=np.uint8([1, 3, 0])),
    "int16_product": _example(
        lambda g, a, b: g.Mul(a, b), a=np.int16([32767, -32768, 12345]), b=np.int16([32767, 32767, -23457])
    ),
}
