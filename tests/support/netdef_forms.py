"""Random single layers, for each operator that NetDef has several forms of."""

import numpy as np

from tests.support.graphs import graph_of, weights


def mixed(g, x):
    """A layer's result, which unlike an input is taken to be finite."""
    return g.Conv(x, weights(x.dims[1], x.dims[1], 1, 1), weights(x.dims[1]))


def _image(random, most):
    return (
        int(random.choice([1, 1, 2])),
        *(int(random.integers(*bounds)) for bounds in [(2, most), (9, most), (9, most)]),
    )


def _window(random, kernels):
    kernel = kernels[random.integers(len(kernels))]
    strides = [(1, 1), (1, 1), (1, 1), (2, 2), (2, 2), (2, 1), (1, 3), (4, 4)][random.integers(8)]
    dilations = (
        (2, int(random.integers(1, 4))) if strides == (1, 1) and max(kernel) < 4 and random.random() < 0.3 else (1, 1)
    )
    centred = [size // 2 for size in kernel * 2]
    pads = [centred, centred, [0] * 4, [int(random.integers(size)) for size in kernel * 2]][random.integers(4)]
    return kernel, {"strides": strides, "dilations": dilations, "pads": pads}


def _conv(random, most, *, depthwise):
    dims = _image(random, most)
    kernel, window = _window(
        random, [(1, 1), (2, 2), (3, 3), (3, 3), (3, 3), (5, 5), (7, 7), (1, 7), (7, 1), (4, 9), (8, 3)]
    )
    group = dims[1] if depthwise else 1
    outputs = group * int(random.choice([1, 1, 1, 2])) if depthwise else int(random.integers(1, most))
    filters = weights(outputs, dims[1] // group, *kernel)
    return graph_of(lambda g, x: g.Relu(g.Conv(mixed(g, x), filters, weights(outputs), group=group, **window)), x=dims)


def _max_pool(random, most):
    kernel, window = _window(random, [(2, 2), (3, 3), (1, 4), (5, 2)])
    return graph_of(lambda g, x: g.MaxPool(mixed(g, x), kernel_shape=kernel, **window), x=_image(random, most))


def _resize(random, most):
    size = tuple(random.integers(4, 2 * most, 2).tolist())
    attrs = {"size": size, "mode": "nearest", "coordinates": "asymmetric", "rounding": "floor"}
    return graph_of(lambda g, x: g.Resize(x, **attrs), x=_image(random, most))


def _on_any_tensor(random, most, body):
    """The tensor is an image that a pool has made, or a plain one of rank 2 to 4."""
    rank, is_image = (4, True) if random.random() < 0.5 else (int(random.integers(2, 5)), False)
    dims = _image(random, most)[-rank:]

    def held(g, x):
        return g.AveragePool(x, kernel_shape=(1, 2), pads=(0, 0, 0, 1)) if is_image else x

    return graph_of(lambda g, x: body(g, held(g, x)), x=dims)


def _slice(random, most):
    def body(g, x):
        axes = sorted(random.choice(np.flatnonzero(np.array(x.dims) > 1), 2, replace=False).tolist())
        starts = [int(random.integers(x.dims[axis] // 2)) for axis in axes]
        ends = [int(random.integers(x.dims[axis] // 2, x.dims[axis])) + 1 for axis in axes]
        return g.Slice(x, axes=axes, starts=starts, ends=ends, steps=random.choice([1, 1, 2, 3], 2).tolist())

    return _on_any_tensor(random, most, body)


def _split(random, most):
    def body(g, x):
        axis = int(random.choice(np.flatnonzero(np.array(x.dims) > 2)))
        return g.apply("Split", x, axis=axis, sizes=(1, x.dims[axis] - 1))

    return _on_any_tensor(random, most, body)


def _arithmetic(op):
    def make(random, most):
        def body(g, x):
            axes = [axis for axis in range(x.rank) if random.random() < 0.6] or [x.rank - 1]
            operands = [x, g.Add(g.ReduceMax(g.Abs(x), axes=axes), 1)]
            if op == "Div":
                operands[0] = g.Add(g.Abs(x), 1)
            return g.apply(op, *operands[:: random.choice([1, -1])])[0]

        return _on_any_tensor(random, most, body)

    return make


_MAKERS = {
    "Conv": lambda random, most: _conv(random, most, depthwise=random.random() < 0.55),
    "MaxPool": _max_pool,
    "Resize": _resize,
    "Slice": _slice,
    "Split": _split,
    **{op: _arithmetic(op) for op in ("Add", "Sub", "Mul", "Div")},
}


def random_layer(op, seed, most=14):
    """A graph round one such operator, with channels and sides below `most`."""
    return _MAKERS[op](np.random.default_rng(seed), most)
