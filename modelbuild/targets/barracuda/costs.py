"""The estimated time of a layer on Barracuda 3.0's Burst back end. `docs/performance.md` says how it was fitted."""

import math
from collections.abc import Mapping, Sequence

from modelbuild.base.arrays import Shape
from modelbuild.targets.barracuda.model import PADS, Layer, Type

UNIT = "nanoseconds"
WORTHWHILE = 0.8  # of an earlier form's cost; the estimates are too rough to act on a smaller gain

ARITHMETIC = (Type.Add, Type.Sub, Type.Mul, Type.Div, Type.Pow, Type.Min, Type.Max)

_NANOSECONDS = {
    "layer": 4400.0,
    "job": 290.0,  # a Concat schedules one for each input
    "block": 2.3,  # one call that copies a run of elements
    "copied": 0.12,  # an element of such a run
    "streamed": 0.72,  # an element of a loop over whole tensors
    "function": 11.0,  # an exponential, a root or the like
    "indexed": 42.0,  # an index that is split into eight coordinates
    "padded": 16.0,  # an element of a pad layer's result
    "reference": 37.0,  # an element that the reference back end reads or writes
    "window": 8.0,  # a pixel that a pool or a depthwise convolution reads
    "windowed": 0.58,  # a channel of that pixel
    "compared": 3.5,  # the same, in a MaxPool
    "tiled": 0.22,  # a multiply-add in a product, whose sizes are filled up to whole tiles and blocks
    "pass": 1.3,  # an element of the result, which is loaded and stored for each block of the depth
    "staged": 0.47,  # an element that is cleared or copied, to pad a block at the edge of a matrix
    "stacked": 0.48,  # a multiply-add in a stack of products
}
_TILE_COLUMNS, _TILE_ROWS = 24, 3
_SQUARE = 16
_STREAMED = (
    *(Type.Activation, Type.ScaleBias, Type.GlobalAvgPool2D, Type.GlobalMaxPool2D),
    *(Type.ReduceMax, Type.ReduceMean, Type.ReduceSum),
)
_PLAIN_FUNCTIONS = ("Relu", "Relu6", "LeakyRelu", "Clip", "HardSigmoid", "Abs", "Neg", "Floor", "Ceil", "Round")
_INDEXED = (*ARITHMETIC, Type.Gather, Type.Tile, Type.Transpose, Type.StridedSlice, Type.Where)
_BILINEAR_READS = 2.3  # as dear as this many plain ones


def cost(layer: Layer, inputs: Sequence[Shape], result: Shape) -> int:
    """Estimates a layer's time from the shapes of its inputs and its result."""
    return _time(_work(layer, inputs, result))


def product_cost(rows: int, depth: int, columns: int) -> int:
    """Estimates the time of one layer that multiplies two matrices."""
    return _time(_product(rows, depth, columns))


def conv_cost(cells: int, pixels: int, depth: int, columns: int) -> int:
    """Estimates the time of a Conv2D from the number of cells in its kernel, and the product for each."""
    return _time(_conv(cells, pixels, depth, columns))


def split_cost(parts: int, rows: int, depth: int) -> int:
    """Estimates the time to slice so many equal parts out of each row, and to give each an activation."""
    return parts * _time({"layer": 1, "indexed": rows, "copied": rows * depth})


def sum_cost(parts: int, pixels: int, depth: int) -> int:
    """Estimates the time to pick so many equal parts out of each pixel, and to add them up."""
    size = pixels * depth
    return parts * _time({"layer": 4, "window": pixels, "windowed": size, "streamed": size, "copied": 2 * parts * size})


def square_blocks(rows: int, depth: int, columns: int) -> int:
    """Counts the blocks of a product on a phone, or of one in a stack of products."""
    return math.prod(-(-size // _SQUARE) for size in (rows, depth, columns))


def _time(work: Mapping[str, float]) -> int:
    return round(_NANOSECONDS["layer"] + sum(_NANOSECONDS[step] * count for step, count in work.items()))


def _work(layer: Layer, inputs: Sequence[Shape], result: Shape) -> dict[str, float]:
    """Counts each kind of step that a layer takes."""
    kind, size = layer.type, math.prod(result)
    pixels, read = math.prod(result[:-1]), max(map(math.prod, inputs), default=0)
    kernel = layer.datasets[0].values.shape if layer.datasets else ()
    if kind in (Type.Load, Type.Nop):
        return {}
    if kind in (Type.Reshape, Type.Flatten):
        return {"copied": size}
    if kind is Type.Concat:
        blocks = math.prod(result[: _concat_axis(inputs[0], result)])
        return {"job": len(inputs), "block": len(inputs) * blocks, "copied": size}
    if kind is Type.StridedSlice and layer.stride[-1] == 1:
        return {"indexed": pixels, "block": pixels, "copied": size}
    if kind is Type.Activation and layer.kind not in _PLAIN_FUNCTIONS:
        return {"function": size}
    if kind in _STREAMED or (kind in ARITHMETIC and _is_aligned(inputs, result)):
        return {"streamed": read}
    if kind in _INDEXED:
        return {"indexed": size}
    if kind in PADS:
        return {"padded": size}
    if kind in (Type.Dense, Type.Dense3):
        return _product(pixels, math.prod(kernel[:-1]), result[-1])
    if kind is Type.MatMul and tuple(layer.pool) == (4, 4):
        return {"stacked": result[0] * result[3] * square_blocks(result[1], inputs[0][2], result[2]) * _SQUARE**3}
    if kind is Type.MatMul:
        return _product(pixels, math.prod(inputs[0]) // pixels, result[-1])
    if kind is Type.Conv2D:
        cells = math.prod(kernel[:-2])
        is_product = cells == 1 and inputs[0][:-1] == result[:-1]
        return _product(pixels, *kernel[-2:]) if is_product else _conv(cells, pixels, *kernel[-2:])
    if kind in (Type.DepthwiseConv2D, Type.MaxPool2D, Type.AvgPool2D):
        cells = math.prod(kernel[:-2] or layer.pool)
        return {"window": pixels * cells, "compared" if kind is Type.MaxPool2D else "windowed": size * cells}
    if kind is Type.Conv2DTrans:
        return {"reference": size + math.prod(inputs[0][:-1]) * math.prod(kernel)}
    is_bilinear = kind in (Type.Upsample2D, Type.Resample2D) and layer.axis > 0
    return {"reference": size * _BILINEAR_READS if is_bilinear else max(size, read)}


def _concat_axis(part: Shape, whole: Shape) -> int:
    return next((axis for axis, (own, total) in enumerate(zip(part, whole, strict=False)) if own != total), 0)


def _is_aligned(inputs: Sequence[Shape], result: Shape) -> bool:
    """Tells whether arithmetic needs no coordinates: the operands have one shape, or a later one is a single number."""
    return inputs[0] == result and all(shape == result or math.prod(shape) == 1 for shape in inputs[1:])


def _conv(cells: int, pixels: int, depth: int, columns: int) -> dict[str, float]:
    """Counts a convolution's steps. For each cell of the kernel, it copies the image and adds a product."""
    steps = _product(pixels, depth, columns) | {"job": 2, "copied": pixels * depth}
    return {step: count * cells for step, count in steps.items()} | {"block": pixels}


def _product(rows: int, depth: int, columns: int) -> dict[str, float]:
    """Counts a product's steps on a desktop, where the sizes of its blocks depend on the rows and the depth."""
    if not rows * depth * columns:  # as only a damaged file has it
        return {}
    height, width, length = (64, 96, 32) if rows > 1200 else (32, 768, 32) if rows > 576 else (32, 384, 16)
    nearest_power = 1 << (depth * 4 // 3).bit_length() - 1
    height, length = min(height, rows), min(length, depth)
    width = min(width, max(nearest_power // _TILE_COLUMNS, 1) * _TILE_COLUMNS)
    down, deep, across = -(-rows // height), -(-depth // length), -(-columns // width)
    sweeps = down * deep * (columns + -columns % _TILE_COLUMNS)
    return {
        "tiled": sweeps * (height + -height % _TILE_ROWS) * length,
        "pass": sweeps * height,
        "staged": _staged(rows, depth, height, length) * across
        + _staged(depth, columns, length, width) * down
        + _staged(rows, columns, height, width, copies=2),
    }


def _staged(rows: int, columns: int, height: int, width: int, *, copies: int = 1) -> int:
    """Counts the steps that clear each block at the edge of a matrix, and copy its elements."""
    inner = (rows - rows % height) * (columns - columns % width)
    return (rows + -rows % height) * (columns + -columns % width) - inner + copies * (rows * columns - inner)
