"""Seeded random graphs over the core operators: odd sizes, ranks 0 to 6, and a batch that may be free."""

import math
from contextlib import suppress

import numpy as np

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder, decompositions
from modelbuild.graph.shapes import fixed_size

_MOST_ELEMENTS = 4000


class Grower:
    """Each `step_` method adds an operator to a value, or raises ModelError where that does not fit."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.g = Builder()
        self.batch = self.pick([1, 2, -1, -1])
        self.values = []

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def integers(self, low, high, count):
        return self.random.integers(low, high + 1, count).tolist()

    def weights(self, *dims):
        return self.g.constant(self.random.normal(size=dims) / math.sqrt(math.prod(dims[1:]) or 1))

    def axis(self, x):
        if not x.rank:
            raise ModelError("a scalar has no axis")
        return int(self.random.integers(x.rank))

    def fixed_axis(self, x):
        axis = self.axis(x)
        fixed_size(x.dims, axis)
        return axis

    def input(self, dims):
        return self.g.input(f"x{len(self.g.graph.feeds)}", dims)

    def partner(self, x):
        """An earlier value, a new input or a constant, that broadcasts with `x`."""
        dims = [self.pick([size, size, 1]) for size in x.dims][self.pick([0, 0, 1, 2]) :]
        if self.random.random() < 0.3:
            return self.pick([value for value in self.values if value.dims == x.dims])
        if min(dims, default=0) < 0 or self.random.random() < 0.3:
            return self.input(dims) if dims[:1] == [-1] or min(dims, default=0) >= 0 else x
        return self.weights(*dims)

    def window(self, x, most=3):
        count = x.rank - 2
        if count not in (1, 2, 3):
            raise ModelError("it is no image")
        kernel = self.integers(1, most, count)
        dilations = self.integers(1, self.pick([1, 1, 3]), count)
        pads = [int(self.random.integers(size)) for size in kernel * 2]
        return kernel, {"strides": self.integers(1, self.pick([1, 3]), count), "pads": pads, "dilations": dilations}

    def groups(self, x):
        return self.pick([1, *(count for count in range(1, x.dims[1] + 1) if x.dims[1] % count == 0)])

    def step_conv(self, x):
        (kernel, window), group = self.window(x, most=5), self.groups(x)
        outputs = group * self.pick([1, 1, 2, 3])
        weight = self.weights(outputs, abs(x.dims[1]) // group, *kernel)
        return decompositions.conv(self.g, x, weight, self.weights(outputs), group=group, **window)

    def step_conv_transpose(self, x):
        (kernel, window), group, outputs = self.window(x), self.groups(x), self.pick([1, 2])
        extra = [int(self.random.integers(stride)) for stride in window["strides"]]
        operands = self.weights(abs(x.dims[1]), outputs, *kernel), self.weights(outputs * group)
        return decompositions.conv_transpose(self.g, x, *operands, group=group, output_padding=extra, **window)

    def step_pool(self, x):
        kernel, window = self.window(x)
        if min(x.dims[2:]) < 3:  # a dilated window could miss the input
            del window["dilations"]
        return decompositions.pool(self.g, self.pick(["MaxPool", "AveragePool"]), x, kernel_shape=kernel, **window)

    def step_image(self, x):
        if x.rank != 4 or min(x.dims[1:]) < 0:
            raise ModelError("it is no image")
        g, vectors = self.g, (self.weights(x.dims[1]), self.weights(x.dims[1]))
        size = self.pick([[2 * x.dims[2], 3 * x.dims[3]], self.integers(2, 9, 2)])
        return self.pick(
            [
                lambda: g.BatchNormalization(x, *vectors),
                lambda: g.InstanceNormalization(x, *vectors, epsilon=0.1),
                lambda: g.LRN(x, size=3, alpha=0.5, beta=0.75, bias=2.0),
                lambda: g.Resize(x, size=size, mode="linear", coordinates=self.pick(["half_pixel", "align_corners"])),
                lambda: g.Resize(x, size=size, mode="nearest", coordinates="asymmetric"),
                lambda: g.DepthToSpace(x, blocksize=2, mode=self.pick(["DCR", "CRD"])),
                lambda: g.SpaceToDepth(x, blocksize=2),
                lambda: g.ReduceMean(x, axes=[2, 3]),
            ]
        )()

    def step_activation(self, x):
        plain = ["Relu", "Sigmoid", "Tanh", "Swish", "Softplus", "Softsign", "HardSwish", "Erf", "Abs", "Neg", "Asinh"]
        op, attrs = self.pick(
            [(op, {}) for op in (*plain, "Gelu", "Selu")]
            + [("LeakyRelu", {"alpha": alpha}) for alpha in (-0.5, 0.1, 2.0)]
            + [("Elu", {"alpha": 0.7}), ("HardSigmoid", {"alpha": 0.3, "beta": 0.4})]
            + [("Clip", {"low": 0, "high": 6}), ("Clip", {"high": 0.5})]
        )
        return self.g.apply(op, x, **attrs)[0]

    def step_binary(self, x):
        op = self.pick(["Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "PRelu"])
        a, b = (x, self.partner(x))[:: self.pick([1, -1])]
        if op == "Div":
            b = self.g.Add(self.g.Abs(b), 1.0)
        if op == "Pow":
            a, b = self.g.Add(self.g.Sigmoid(a), 0.5), self.g.Tanh(b)
        return self.g.apply(op, a, b)[0]

    def step_where(self, x):
        """The condition comes from an input or a constant, so that no rounding can flip it."""
        free = self.pick([self.weights(*(abs(size) if size > 0 else 1 for size in x.dims[1:])), self.g.graph.feeds[0]])
        return self.g.Where(self.g.Greater(free, 0.1), *(x, self.partner(x))[:: self.pick([1, -1])])

    def step_reduce(self, x):
        op = self.pick(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd"])
        axes = sorted({self.axis(x) for _ in range(self.pick([1, 1, 2, 3]))})
        x = self.g.Tanh(x) if op == "ReduceProd" else x
        return decompositions.reduce(self.g, op, x, axes, keepdims=self.pick([True, False]))

    def step_along_axis(self, x):
        op = self.pick(["Softmax", "LogSoftmax", "CumSum"])
        return self.g.apply(op, x, axis=self.fixed_axis(x) if op == "CumSum" else self.axis(x))[0]

    def step_index(self, x):
        x = self.pick(self.g.graph.feeds)
        last = self.pick([False, False, True])
        (index,) = self.g.apply(self.pick(["ArgMax", "ArgMin"]), x, axis=self.fixed_axis(x), select_last_index=last)
        return self.g.Gather(self.weights(12, 2), self.g.Sub(index, 3), axis=0)

    def step_transpose(self, x):
        return self.g.Transpose(x, perm=self.random.permutation(x.rank))

    def step_reshape(self, x):
        dims, left = [], abs(x.size)
        for _ in range(self.pick([0, 1, 2, 3, 3, 4, 5])):
            dims.append(self.pick([size for size in range(1, 9) if left % size == 0]))
            left //= dims[-1]
        dims.append(left)
        dims[0] *= -1 if x.size < 0 else 1
        return self.g.Reshape(x, shape=dims)

    def step_slice(self, x):
        axes = sorted({self.axis(x), self.axis(x)})
        steps = [self.pick([1, 1, 2, 3, -1, -2]) for _ in axes]
        bounds = [(self.pick([0, 1, 2]), self.pick([-1, 99, 4]))[:: 1 if step > 0 else -1] for step in steps]
        return self.g.Slice(x, axes=axes, starts=[b[0] for b in bounds], ends=[b[1] for b in bounds], steps=steps)

    def step_gather(self, x):
        axis = self.axis(x)
        indices = self.random.integers(abs(x.dims[axis]), size=self.pick([(), (3,), (2, 2)]))
        return self.g.Gather(x, indices, axis=axis)

    def step_pad(self, x):
        pads = [self.pick([0, 0, 1, 2]) if size > 0 else 0 for size in x.dims * 2]
        return decompositions.pad(
            self.g, x, pads, self.pick(["constant", "reflect", "edge", "symmetric"]), self.pick([0, 1.5])
        )

    def step_tile(self, x):
        return self.g.Tile(x, repeats=[self.pick([1, 1, 2, 3]) for _ in x.dims])

    def step_concat(self, x):
        other = self.pick([value for value in self.values if value.dims == x.dims])
        parts = [x, other, *([self.weights(*x.dims)] if x.size > 0 else [])]
        return self.g.Concat(*parts, axis=self.axis(x))

    def step_dense(self, x):
        return decompositions.dense(self.g, x, self.weights(5, abs(math.prod(x.dims[-1:]))), self.weights(5))

    def step_matmul(self, x):
        if x.rank < 2:
            raise ModelError("it is no matrix")
        stack = [self.pick([size, 1]) if size > 0 else 1 for size in x.dims[:-2]]
        rows, columns = map(abs, x.dims[-2:])
        return self.pick(
            [
                lambda: self.g.MatMul(x, decompositions.move_axis(self.g, self.g.Tanh(x), -1, -2)),
                lambda: self.g.MatMul(x, self.weights(*stack, columns, 3)),
                lambda: self.g.MatMul(self.weights(*stack, 2, rows), x),
                lambda: self.g.MatMul(x, self.input([columns, 2])),
            ]
        )()


def varied_graph(seed, steps=6):
    grower = Grower(seed)
    rank = grower.pick([1, 2, 3, 4, 4, 4, 4, 5, 6])
    values = grower.values
    values.append(grower.input([grower.batch, *grower.integers(1, 8 if rank < 5 else 4, rank - 1)]))
    moves = [getattr(grower, name) for name in dir(grower) if name.startswith("step_")]
    while len(values) <= steps:
        with suppress(ModelError):
            value = grower.pick(moves)(grower.pick(values[-2:]))
            if 0 < abs(value.size) <= _MOST_ELEMENTS and not value.is_constant:
                values.append(value)
    for index, value in enumerate(values[1:]):
        if not value.consumers or grower.random.random() < 0.2:
            grower.g.output(value, f"y{index}")
    return grower.g.finish()
