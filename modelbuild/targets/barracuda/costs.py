"""The estimated time of a layer on Barracuda 3.0's Burst back end. `docs/performance.md` says how it was fitted."""

import math
from collections.abc import Mapping, Sequence

from modelbuild.base.arrays import Shape
from modelbuild.targets.barracuda.model import PADS, Layer, Type

UNIT = "nanoseconds"

ARITHMETIC = (Type.Add, Type.Sub, Type.Mul, Type.Div, Type.Pow, Type.Min, Type.Max)

_NANOSECONDS = {
    "layer": 5000.0,
    "job": 230.0,  # a Concat schedules one for each input
    "block": 2.3,  # one call that copies a run of elements
    "copied": 0.15,  # an element of such a run
    "streamed": 0.7,  # an element of a loop over whole tensors
    "function": 12.0,  # an exponential, a root or the like
    "indexed": 36.0,  # an index that is split into eight coordinates
    "padded": 17.0,  # an element of a pad layer's result
    "reference": 24.0,  # an element that the reference back end reads or writes
    "window": 5.7,  # a pixel that a pool or a depthwise convolution reads
    "windowed": 0.57,  # a channel of that pixel
    "compared": 2.0,  # the same, in a MaxPool
    "pass": 2.3,  # an element of a product's result, which a convolution adds to once for each cell of its kernel
    "tiled": 0.28,  # a multiply-add in a whole tile of a product
    "untiled": 0.74,  # a multiply-add in the columns that are left over
    "thin": 2.0,  # a multiply-add in a product with too few rows for a tile
}
_TILE_ROWS, _TILE_COLUMNS = 3, 24
_FEWEST_COLUMNS = 12  # fewer are no faster, since the operands are still copied into a whole tile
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
    if kind is Type.MatMul:
        *stack, columns = result[:-1] if tuple(layer.pool) == (4, 4) else result
        return _product(math.prod(stack), math.prod(inputs[0]) // math.prod(stack), columns)
    if kind is Type.Conv2D:
        cells = math.prod(kernel[:-2])
        gathered = {"block": pixels, "copied": pixels * kernel[-2]} if cells > 1 else {}
        return {name: n * cells for name, n in (_product(pixels, *kernel[-2:]) | gathered).items()}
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


def _product(rows: int, depth: int, columns: int) -> dict[str, float]:
    if rows < _TILE_ROWS:
        return {"thin": rows * depth * columns}
    spare = columns % _TILE_COLUMNS
    padded, narrow = columns + -columns % _TILE_COLUMNS, spare and max(spare, _FEWEST_COLUMNS)
    return {"pass": rows * padded, "tiled": rows * depth * (columns - spare), "untiled": rows * depth * narrow}
