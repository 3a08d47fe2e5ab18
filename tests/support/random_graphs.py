"""Seeded random graphs of convolutions, pads, reshapes, transposes, broadcasts and joins."""

import math

import numpy as np

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder, decompositions
from modelbuild.graph.shapes import with_size

_STEPS = []
_MOST_ELEMENTS = 4000


def random_graph(seed, *, free_batch=False, length=8):
    """A graph with one image input, `x`, and one or two outputs."""
    r, g = np.random.default_rng(seed), Builder()
    batch = -1 if free_batch else r.choice([1, 1, 2])
    values = [g.input("x", (batch, r.choice([1, 3, 4, 6, 8]), r.integers(4, 10), r.integers(4, 10)))]
    while len(values) <= length:
        x = values[-1] if r.random() < 0.85 else _pick(r, values)
        try:
            y = _pick(r, _STEPS)(g, r, x, values)
        except ModelError:
            continue  # the step does not fit this shape
        if y is not None and y not in values and 0 < abs(y.size) <= _MOST_ELEMENTS:
            values.append(g.name(y, f"t{len(values)}"))
    g.output(values[-1], "y")
    if r.random() < 0.3:
        g.output(_pick(r, values[1:-1]), "side")
    return g.finish()


def _step(weight=1):
    def register(step):
        _STEPS.extend([step] * weight)
        return step

    return register


def _pick(r, options):
    return options[r.integers(len(options))]


def _fixed_axis(r, x):
    return _pick(r, [axis for axis, size in enumerate(x.dims) if size > 0])


def _filters(g, r, *dims):
    return g.constant(r.normal(size=dims) / math.sqrt(math.prod(dims[1:])))


def _is_image(x):
    return x.rank == 4 and min(x.dims[1:]) > 0


@_step(4)
def _conv(g, r, x, _):
    if not _is_image(x):
        return None
    group = _pick(r, [1, 1, x.dims[1], math.gcd(x.dims[1], 2)])
    outputs = group * r.integers(1, 3) if group > 1 else r.integers(1, 9)
    weight = _filters(g, r, outputs, x.dims[1] // group, *r.integers(1, 4, 2))
    strides, dilations = r.choice([1, 1, 2], (2, 2))
    return g.Conv(
        x, weight, r.normal(size=outputs), strides=strides, dilations=dilations, pads=r.integers(0, 3, 4), group=group
    )


@_step()
def _conv_transpose(g, r, x, _):
    if not _is_image(x):
        return None
    group, outputs, strides = _pick(r, [1, 1, x.dims[1], math.gcd(x.dims[1], 2)]), r.integers(1, 3), r.integers(1, 3, 2)
    weight, bias = _filters(g, r, x.dims[1], outputs, *r.integers(1, 4, 2)), r.normal(size=outputs * group)
    return g.ConvTranspose(
        x, weight, bias, strides=strides, pads=r.integers(0, 2, 4), output_padding=r.integers(0, strides), group=group
    )


@_step(2)
def _pool(g, r, x, _):
    if not _is_image(x):
        return None
    kernel = r.integers(2, 4, 2)
    pads = r.integers(0, [*kernel, *kernel])
    return g.apply(
        _pick(r, ["MaxPool", "AveragePool"]), x, kernel_shape=kernel, strides=r.integers(1, 3, 2), pads=pads
    )[0]


@_step()
def _resize(g, r, x, _):
    coordinates = _pick(r, ["half_pixel", "asymmetric", "align_corners"])
    size = [size * 2 for size in x.dims[2:]]
    return (
        g.Resize(x, size=size, mode=_pick(r, ["nearest", "linear"]), coordinates=coordinates) if _is_image(x) else None
    )


@_step()
def _batch_norm(g, r, x, _):
    return g.BatchNormalization(x, *r.normal(size=(2, x.dims[1]))) if _is_image(x) else None


@_step(2)
def _activation(g, r, x, _):
    op, attrs = _pick(r, [("Relu", {}), ("Tanh", {}), ("LeakyRelu", {"alpha": 0.1}), ("Clip", {"low": 0, "high": 1.5})])
    return g.apply(op, x, **attrs)[0]


@_step(2)
def _pad(g, r, x, _):
    pads = [r.integers(0, 3) * (size > 0 and r.random() < 0.5) for size in x.dims * 2]
    mode = _pick(r, ["constant", "constant", "reflect", "edge"])
    return g.Pad(x, pads=pads, mode=mode, value=_pick(r, [0, 0, 0.5]))


@_step(3)
def _transpose(g, r, x, _):
    return g.Transpose(x, perm=[0, *(1 + r.permutation(x.rank - 1))] if r.random() < 0.8 else r.permutation(x.rank))


@_step(3)
def _reshape(g, r, x, _):
    dims, axis = list(x.dims), r.integers(x.rank)
    if r.random() < 0.5 and x.rank > 2:
        dims[axis : axis + 2] = [math.prod(dims[axis : axis + 2])]
    elif x.rank < 6:
        factor = _pick(r, [factor for factor in (1, 2, 3, 4) if dims[axis] % factor == 0])
        dims[axis : axis + 1] = [dims[axis] // factor, factor]
    return g.Reshape(x, shape=dims)


@_step(3)
def _arithmetic(g, r, x, values):
    dims = [size if size > 0 and r.random() < 0.4 else 1 for size in x.dims][r.integers(x.rank + 1) :]
    other = _pick(r, [g.constant(r.normal(size=dims)), g.ReduceMean(x, axes=[_fixed_axis(r, x)]), _pick(r, values)])
    return g.apply(_pick(r, ["Add", "Sub", "Mul", "Max"]), *([x, other] if r.random() < 0.6 else [other, x]))[0]


@_step(2)
def _join(g, r, x, values):
    return g.Concat(x, _pick(r, [*values, g.Neg(x)]), axis=_fixed_axis(r, x))


@_step(2)
def _cut(g, r, x, _):
    axis = _fixed_axis(r, x)
    size = x.dims[axis]
    return _pick(
        r,
        [
            lambda: decompositions.cut(g, x, axis, r.integers(size), size, r.integers(1, 3)),
            lambda: decompositions.flip(g, x, axis),
            lambda: g.apply("Split", x, axis=axis, sizes=[size // 2, size - size // 2])[1],
            lambda: g.Gather(x, r.integers(0, size, 3), axis=axis),
            lambda: g.Tile(x, repeats=with_size((1,) * x.rank, axis, 2)),
        ],
    )()


@_step()
def _along_an_axis(g, r, x, _):
    axis = _fixed_axis(r, x)
    return g.Softmax(x, axis=axis) if r.random() < 0.5 else g.ReduceMax(x, axes=[axis, _fixed_axis(r, x)])


@_step()
def _dense(g, r, x, _):
    x = decompositions.flatten(g, x) if r.random() < 0.6 else x
    return g.MatMul(x, g.Transpose(_filters(g, r, 5, x.dims[-1]), perm=(1, 0))) if x.dims[-1] > 0 else None
