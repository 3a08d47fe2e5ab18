"""An estimate of the arm64 instructions that MACE's float CPU kernels run, for the emitter and for `inspect`.

Each function counts the steps of a kernel, from the shapes alone. `cost_rates` has the instructions for each step.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from modelbuild.base.arrays import Shape
from modelbuild.base.op_table import OpTable
from modelbuild.formats.mace.format import Eltwise, Pooling
from modelbuild.targets.netdef.cost_rates import RATES

UNIT = "arm64 instructions"

Steps: TypeAlias = Iterator[tuple[str, float]]  # the name of a rate, and how often it is paid

# The undilated kernels and strides that have their own NEON code, and how many output channels it makes at once.
_TUNED: Mapping[tuple[Shape, int], tuple[str, int]] = {
    ((3, 3), 1): ("3x3", 2),
    ((3, 3), 2): ("3x3 stride 2", 1),
    ((5, 5), 1): ("5x5", 4),
    ((7, 7), 1): ("7x7", 4),
    **dict.fromkeys([((7, 7), 2), ((7, 7), 3)], ("7x7 strided", 4)),
    **dict.fromkeys([((1, 7), 1), ((7, 1), 1)], ("line of 7", 4)),
    **dict.fromkeys([((1, 15), 1), ((15, 1), 1)], ("line of 15", 1)),
}


class Call(NamedTuple):
    """An operator, with its shapes as the kernel sees them, so that an image is NCHW."""

    type: str
    inputs: Sequence[Shape]
    outputs: Sequence[Shape]
    arguments: Mapping[str, Any]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.outputs))

    @property
    def axis(self) -> int:
        """The first axis along which the result differs from the input."""
        return next(
            (axis for axis, (a, b) in enumerate(zip(self.inputs[0], self.outputs[0], strict=False)) if a != b), 0
        )

    def pair(self, name: str, default: int) -> Shape:
        return tuple(self.arguments.get(name, (default, default)))


_STEPS: OpTable[str, Callable[[Call], Steps]] = OpTable()


def instructions(call: Call) -> int:
    return round(sum(RATES[name] * times for name, times in steps(call)))


def steps(call: Call) -> Steps:
    yield "operator", 1
    yield from _STEPS.get(call.type, _by_element)(call)
    if (activation := call.arguments.get("activation")) is not None:
        yield activation if activation in RATES else "RELU", call.size


def _by_element(call: Call) -> Steps:
    yield call.type if call.type in RATES else "other element", max(call.size, math.prod(call.inputs[0]))


@_STEPS.register("Reshape", "Squeeze", "ExpandDims", "Identity", "Activation")
def _no_pass_of_its_own(call: Call) -> Steps:
    yield from ()


def _rounded_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _product(rows: int, columns: int, depth: int, times: int) -> Steps:
    """Counts matrix products, which go in blocks of 8 by 8."""
    rows, columns, depth = _rounded_up(rows, 8), _rounded_up(columns, 8), _rounded_up(depth, 4)
    yield "product", times
    yield "product multiply-add", times * rows * columns * depth
    yield "product operand", times * columns * depth
    yield "product result", times * rows * columns


def _bias(call: Call) -> Steps:
    if len(call.inputs) > 2:
        yield "bias", call.size
        yield "plane", math.prod(call.outputs[0][:2])


@_STEPS.register("MatMul")
def _matmul(call: Call) -> Steps:
    *batch, rows, columns = call.outputs[0]
    depth = call.inputs[0][-2 if call.arguments.get("transpose_a") else -1]
    if (rows == 1 and call.arguments.get("transpose_b")) or (columns == 1 and not call.arguments.get("transpose_a")):
        yield "vector multiply-add", call.size * depth
    else:
        yield from _product(rows, columns, depth, math.prod(batch))
        yield "product operand", math.prod(batch) * rows * depth


@_STEPS.register("FullyConnected")
def _fully_connected(call: Call) -> Steps:
    yield "vector multiply-add", call.outputs[0][0] * math.prod(call.inputs[1])


@_STEPS.register("Conv2D")
def _conv(call: Call) -> Steps:
    (batch, inputs, *sizes), (_, outputs, height, width) = call.inputs[0], call.outputs[0]
    kernel, strides = call.inputs[1][2:], call.pair("strides", 1)
    form = (kernel, strides[0]) if strides[0] == strides[1] and call.pair("dilations", 1) == (1, 1) else ((), 0)
    yield "convolution", 1
    yield from _bias(call)
    if form == ((1, 1), 1):
        yield from _product(outputs, height * width, inputs, batch)
        return
    if any(call.pair("padding_values", 1)) or width % 4:
        yield "padded row", batch * inputs * sizes[0]
    if form == ((3, 3), 1) and min(inputs, outputs) >= 8:
        side = 6 if min(sizes) > 16 else 2
        tiles = math.ceil(height / side) * math.ceil(width / side)
        yield from _product(outputs, tiles, inputs, batch * (side + 2) ** 2)
        yield f"Winograd {side} tile", batch * tiles * (inputs + outputs / 2)  # the way back is about half as long
        return
    name, together = _TUNED.get(form, ("general", 4))
    taps = batch * height * _rounded_up(width, 4) * inputs * math.prod(kernel)
    passes = outputs // together
    yield name, taps * passes * together
    if outputs % together:
        yield f"{name} leftover", taps * (outputs % together)
    if name == "general":
        yield "general row", taps // kernel[1] * (passes + outputs % together)


@_STEPS.register("DepthwiseConv2d")
def _depthwise(call: Call) -> Steps:
    kernel, strides, (batch, channels, *sizes) = call.inputs[1][2:], call.pair("strides", 1), call.outputs[0]
    yield "convolution", 1
    yield from _bias(call)
    if kernel != (3, 3) or strides not in ((1, 1), (2, 2)) or call.pair("dilations", 1) != (1, 1):
        yield "depthwise scalar result", call.size
        yield "depthwise scalar row", call.size * kernel[0]
        yield "depthwise scalar tap", call.size * math.prod(kernel)
        return
    # NEON takes four columns at a time, and two rows at stride 1, but no window that touches the padding.
    rows, columns = (
        max(size - math.ceil(total // 2 / strides[0]) - math.ceil((total - total // 2) / strides[0]), 0)
        for size, total in zip(sizes, call.pair("padding_values", 2), strict=True)
    )
    inner = batch * channels * (rows - rows % 2 if strides[0] == 1 else rows) * (columns - columns % 4)
    yield f"depthwise stride {strides[0]}", inner
    yield "depthwise edge", call.size - inner
    yield "depthwise row", batch * channels * sizes[0]


@_STEPS.register("Deconv2D", "DepthwiseDeconv2d")
def _deconv(call: Call) -> Steps:
    x, weight = call.inputs[:2]
    tuned = weight[2:] in ((2, 2), (3, 3), (4, 4)) and call.pair("strides", 1) in ((1, 1), (2, 2))
    yield "convolution", 1
    yield "transposed tuned" if tuned else "transposed general", math.prod(x) * math.prod(weight) // weight[1]


@_STEPS.register("Pooling")
def _pool(call: Call) -> Steps:
    kind = "max pool" if call.arguments.get("pooling_type") == Pooling.MAX else "average pool"
    yield f"{kind} result", call.size
    yield f"{kind} tap", call.size * math.prod(call.pair("kernels", 1))


@_STEPS.register("Reduce")
def _reduce(call: Call) -> Steps:
    yield "reduced axis", len(call.arguments.get("axis", ()))
    yield "reduced", math.prod(call.inputs[0])


@_STEPS.register("Eltwise")
def _eltwise(call: Call) -> Steps:
    large, small = sorted([*call.inputs, ()][:2], key=lambda shape: (len(shape), math.prod(shape)), reverse=True)
    by_channel = call.arguments.get("has_data_format") and len(large) == 4 and len(small) == 1
    if call.arguments.get("type") == Eltwise.POW:
        yield "power", call.size
    if by_channel:
        yield "plane", math.prod(large[:2])
    elif math.prod(small) > 1 and small != large[len(large) - len(small) :]:
        yield "broadcast axis", call.size * len(large)
    elif math.prod(small) > 1:
        yield "plane", call.size // math.prod(small)
    yield "Eltwise", call.size


@_STEPS.register("Slice", "Split", "Concat", "Gather", "Pad")
def _copy(call: Call) -> Steps:
    """Counts the operators that call memcpy for each unbroken run of elements."""
    x, axis = call.inputs[0], call.axis
    if call.type == "Gather":
        runs = call.size // math.prod(x[call.arguments.get("axis", 0) :][1:])
    elif call.type == "Pad":
        runs = math.prod(x[:-1])
    else:
        runs = math.prod(x[:axis]) * (len(call.inputs) if call.type == "Concat" else len(call.outputs))
    yield "padded run" if call.type == "Pad" else "run", runs
    yield "padded" if call.type == "Pad" else "copied", call.size


@_STEPS.register("Tile")
def _tile(call: Call) -> Steps:
    x, y = call.inputs[0], call.outputs[0]
    for axis in range(call.axis, len(x)):  # a pass for each, from the last
        yield "run", math.prod(x[:axis]) * y[axis] // x[axis]
        yield "copied", 2 * math.prod(x[:axis]) * math.prod(y[axis:])


@_STEPS.register("StridedSlice")
def _strided_slice(call: Call) -> Steps:
    x, y = call.inputs[0], call.outputs[0]
    yield "copied" if x[0] > y[0] and x[1:] == y[1:] else "StridedSlice", call.size


@_STEPS.register("Transpose")
def _transpose(call: Call) -> Steps:
    x = call.inputs[0]
    if len(x) == 2:
        yield "transposed row", x[0] * math.ceil(x[1] / 32)
    yield "transposed matrix" if len(x) == 2 else "Transpose", call.size
