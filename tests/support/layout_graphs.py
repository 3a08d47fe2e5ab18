"""Seeded networks of the operators that a target's cost model has several forms for, at sizes where each can win."""

import math

import numpy as np

from modelbuild import ModelError
from modelbuild.graph import Builder, decompositions


def _pick(r, choices):
    return choices[r.integers(len(choices))]


def _conv(g, r, x, outputs=None, group=1):
    outputs, kernel = outputs or _pick(r, [3, 8, 24, 36, 64, 128]), [_pick(r, [1, 1, 2, 3, 5]) for _ in range(2)]
    shape = (outputs, x.dims[1] // group, *kernel)
    filters = r.normal(size=shape) / math.sqrt(math.prod(shape[1:]))
    pads = [r.integers(size) for size in kernel * 2]
    strides = [_pick(r, [1, 1, 1, 2]) for _ in range(2)]
    return g.Conv(x, filters, r.normal(size=outputs) / 4, pads=pads, strides=strides, group=group)


def _depthwise(g, r, x):
    return _conv(g, r, x, x.dims[1], x.dims[1])


def _transposed_conv(g, r, x):
    outputs, kernel, stride = _pick(r, [1, 3, 16]), r.integers(1, 7, 2).tolist(), r.integers(1, 5)
    filters = r.normal(size=(x.dims[1], outputs, *kernel)) / math.sqrt(x.dims[1])
    pads, extra = [r.integers(size + 1) for size in kernel * 2], r.integers(stride, size=2).tolist()
    return g.ConvTranspose(x, filters, r.normal(size=outputs), strides=[stride] * 2, pads=pads, output_padding=extra)


def _slice(g, r, x):
    axes = sorted(r.choice([1, 2, 3], r.integers(1, 3), replace=False).tolist())
    starts = [_pick(r, [0, 0, 1, r.integers(x.dims[axis])]) for axis in axes]
    ends = [_pick(r, [x.dims[axis], x.dims[axis], r.integers(x.dims[axis]) + 1]) for axis in axes]
    return g.Slice(x, axes=axes, starts=starts, ends=ends, steps=[_pick(r, [1, 1, 2, 2, 3]) for _ in axes])


def _split(g, r, x):
    parts = list(decompositions.split_evenly(g, x, 1, _pick(r, [2, 2, 3, 4])))
    return _pick(r, [parts[-1], g.Mul(parts[0], g.Sigmoid(parts[1])), g.Concat(*parts[::-1], axis=1)])


def _shuffle_unit(g, r, x):
    if r.integers(2):
        kept, changed = (decompositions.cut(g, x, 1, start, x.dims[1], 2) for start in (0, 1))
    else:
        kept, changed = decompositions.split_evenly(g, g.ChannelShuffle(x, group=2), 1, 2)
    depth = changed.dims[1]
    mixed = g.Conv(changed, r.normal(size=(depth, depth, 1, 1)) / math.sqrt(depth), np.zeros(depth))
    return g.Concat(kept, g.Relu(mixed), axis=1)


def _gather(g, r, x):
    axis = r.integers(1, 4)
    size = x.dims[axis]
    orders = [r.integers(size, size=size), np.arange(3 * size) // 3, np.arange(size)[::-1], np.arange(size + 3) % size]
    return g.Gather(x, _pick(r, orders), axis=axis)


def _broadcast(g, r, x):
    axes = r.choice([1, 2, 3], r.integers(1, 4), replace=False).tolist()
    shape = [1, *(1 if axis in axes else x.dims[axis] for axis in (1, 2, 3))]
    other = _pick(r, [g.constant(r.uniform(0.5, 2, shape)), g.Add(g.Sigmoid(g.ReduceMean(x, axes=axes)), 0.5)])
    op = _pick(r, ["Add", "Sub", "Mul", "Div", "Max"])
    return g.apply(op, *((x, other) if op == "Div" or r.integers(2) else (other, x)))[0]


def _resize(g, r, x):
    size = [old * _pick(r, [1, 2, 2, 3]) + (r.random() < 0.2) for old in x.dims[2:]]
    mode, coordinates = _pick(r, [("nearest", "asymmetric"), ("linear", "half_pixel"), ("linear", "asymmetric")])
    return g.Resize(x, size=size, mode=mode, coordinates=coordinates)


_STEPS = [
    *(_conv, _conv, _depthwise, _transposed_conv, _slice, _slice, _split, _shuffle_unit, _gather, _broadcast, _resize),
    lambda g, r, x: g.DepthToSpace(x, blocksize=_pick(r, [2, 2, 3, 4]), mode="DCR"),
    lambda g, r, x: g.Pad(x, pads=[0, *r.integers(3, size=3), 0, *r.integers(3, size=3)], value=r.integers(2)),
    lambda g, r, x: g.Transpose(x, perm=(0, 1, 3, 2)),
    lambda g, r, x: g.Tile(x, repeats=[1, *r.choice([1, 1, 2, 11], 3)]),
    lambda g, r, x: g.MaxPool(x, kernel_shape=(3, 3), pads=(1, 1, 1, 1)),
]


def random_graph(seed, *, batch=1, length=5):
    r, g = np.random.default_rng(seed), Builder()
    sizes = [_pick(r, [1, 5, 8, 12, 17, 24]) for _ in range(2)]
    x = _conv(g, r, g.input("x", (batch, _pick(r, [1, 3, 16]), sizes[0] + 4, sizes[1] + 4)))
    while length:
        try:
            y = _pick(r, _STEPS)(g, r, x)
        except ModelError:  # the step does not fit this shape
            continue
        if y is not x and 0 < abs(y.size) <= 80_000:
            x, length = y, length - 1
    g.output(x, "y")
    return g.finish()
