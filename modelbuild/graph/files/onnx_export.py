"""How to export each core operator whose attributes are not simply ONNX's own."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.frozen import frozen
from modelbuild.base.op_table import F, OpTable
from modelbuild.formats.onnx.elements import element_type
from modelbuild.graph.operators.reductions import REDUCTIONS
from modelbuild.graph.shapes import with_size
from modelbuild.graph.structure import Node, Value


@frozen
class Computed:
    """Represents an input that a node of its own computes."""

    op: str
    onnx_form: "OnnxForm"


OnnxInput: TypeAlias = Value | Array | Computed | None


class OnnxForm(NamedTuple):
    inputs: list[OnnxInput]
    attributes: dict[str, Any]
    op: str = ""  # where it is not the node's own


_EXPORTERS: OpTable[str, Callable[..., OnnxForm]] = OpTable()
# The opset in which an operator took its present form, and the exporter for the opsets before that.
_EARLIER: OpTable[str, tuple[int, Callable[..., OnnxForm]]] = OpTable()


def onnx_form(node: Node, opset: int) -> OnnxForm:
    """Returns a node's ONNX inputs and attributes, at opset 13 or later."""
    since, earlier = _EARLIER.get(node.op_type, (0, _form))
    exporter: Callable[..., OnnxForm] = earlier if opset < since else _EXPORTERS.get(node.op_type, _form)
    return exporter(*node.operands, **node.attrs)


def _before(opset: int, *ops: str) -> Callable[[F], F]:
    return _EARLIER.register(*ops, entry=lambda exporter: (opset, exporter))


def _form(*inputs: OnnxInput, **attributes: Any) -> OnnxForm:
    return OnnxForm(list(inputs), attributes)


def _int64(values: Any) -> Array:
    return np.array(values, np.int64)


@_EXPORTERS.register("Cast")
def _cast(x: Value, *, to: str) -> OnnxForm:
    return _form(x, to=element_type(np.dtype(to)))


@_EXPORTERS.register("Clip")
def _clip(x: Value, *, low: float, high: float) -> OnnxForm:
    sides = ((low, -math.inf), (high, math.inf))
    return _form(x, *(None if bound == unbounded else np.array(bound, np.float32) for bound, unbounded in sides))


@_EXPORTERS.register("Conv", "ConvTranspose")
def _conv(x: Value, weight: Value, bias: Value, **attrs: Any) -> OnnxForm:
    return _form(x, weight, bias, kernel_shape=weight.dims[2:], **attrs)


@_EXPORTERS.register("AveragePool")
def _average_pool(x: Value, *, dilations: Shape, **attrs: Any) -> OnnxForm:
    return _form(x, **attrs, **({"dilations": dilations} if max(dilations) > 1 else {}))  # new in opset 19


@_EXPORTERS.register("BatchNormalization")
def _batch_normalization(x: Value, scale: Value, shift: Value) -> OnnxForm:
    return _form(x, scale, shift, np.zeros(scale.dims, np.float32), np.ones(scale.dims, np.float32), epsilon=0.0)


@_EXPORTERS.register("Resize")
def _resize(
    x: Value,
    *,
    size: Shape,
    mode: str,
    coordinates: str,
    rounding: str,
    scales: tuple[float, ...],
    cubic_a: float,
    exclude_outside: bool,
) -> OnnxForm:
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        attributes["nearest_mode"] = rounding
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": cubic_a, "exclude_outside": exclude_outside}
    ratios = [new / old for old, new in zip(x.dims[2:], size, strict=True)]
    if scales or all(ratio.is_integer() for ratio in ratios):
        return _form(x, None, np.array([1, 1, *(scales or ratios)], np.float32), **attributes)
    if x.dims[0] > 0:
        return _form(x, None, None, _int64([*x.dims[:2], *size]), **attributes)
    leading = Computed("Slice", _form(Computed("Shape", _form(x)), _int64([0]), _int64([2])))
    return _form(x, None, None, Computed("Concat", _form(leading, _int64(size), axis=0)), **attributes)


@_EXPORTERS.register("AntialiasedResize")
def _antialiased_resize(x: Value, **attrs: Any) -> OnnxForm:
    inputs, attributes, _ = _resize(x, **attrs)
    return OnnxForm(inputs, attributes | {"antialias": 1, "exclude_outside": attrs["exclude_outside"]}, "Resize")


@_before(20, "GridSample")
def _planar_grid_sample(x: Value, grid: Value, *, mode: str, **attrs: Any) -> OnnxForm:
    return _form(x, grid, mode=mode if mode == "nearest" else f"bi{mode}", **attrs)


@_EXPORTERS.register("RoiAlign")
def _roi_align(*operands: Value, half_pixel: bool, **attrs: Any) -> OnnxForm:
    coordinates = "half_pixel" if half_pixel else "output_half_pixel"
    return _unaligned_roi_align(*operands, **attrs, coordinate_transformation_mode=coordinates)


@_before(16, "RoiAlign")
def _unaligned_roi_align(*operands: Value, size: Shape, half_pixel: bool = False, **attrs: Any) -> OnnxForm:
    return _form(*operands, output_height=size[0], output_width=size[1], **attrs)


@_EXPORTERS.register("Col2Im")
def _col2im(x: Value, *, size: Shape, kernel_shape: Shape, **window: Shape) -> OnnxForm:
    return _form(x, _int64(size), _int64(kernel_shape), **window)


@_EXPORTERS.register("MaxPoolWithIndices")
def _max_pool_with_indices(x: Value, **window: Shape) -> OnnxForm:
    return OnnxForm([x], window, "MaxPool")


@_EXPORTERS.register("MaxUnpool")
def _max_unpool(x: Value, indices: Value, *, size: Shape, **_: Shape) -> OnnxForm:
    return _form(x, indices, _int64([*x.dims[:2], *size]), kernel_shape=(1,) * len(size))


@_EXPORTERS.register("TopK")
def _top_k(x: Value, *, k: int, **attrs: Any) -> OnnxForm:
    return _form(x, _int64([k]), **attrs)


@_EXPORTERS.register("NonMaxSuppression")
def _suppression(
    boxes: Value, scores: Value, *, max_boxes: int, iou_threshold: float, score_threshold: float
) -> OnnxForm:
    thresholds = (np.array([threshold], np.float32) for threshold in (iou_threshold, score_threshold))
    kept = Computed("NonMaxSuppression", _form(boxes, scores, _int64([max_boxes]), *thresholds))
    return _padded(kept, 2, math.prod(scores.dims[:2]) * max_boxes, -1)


@_EXPORTERS.register("NonZero")
def _non_zero(mask: Value) -> OnnxForm:
    return _padded(Computed("Squeeze", _form(Computed("NonZero", _form(mask)), _int64([0]))), 1, mask.size, 0)


def _padded(rows: Computed, rank: int, count: int, filler: int) -> OnnxForm:
    """Pads integers, whose first size depends on the data, to `count` rows."""
    longer = Computed("Pad", _form(rows, _int64(with_size((0,) * 2 * rank, rank, count)), _int64(filler)))
    return OnnxForm([longer, _int64([0]), _int64([count]), _int64([0])], {}, "Slice")


@_EXPORTERS.register("Reshape")
def _reshape(x: Value, *, shape: Shape) -> OnnxForm:
    return _form(x, _int64([max(size, -1) for size in shape]))


@_EXPORTERS.register("Split")
def _split(x: Value, *, axis: int, sizes: Shape) -> OnnxForm:
    return _form(x, _int64(sizes), axis=axis)


@_EXPORTERS.register("Slice")
def _slice(x: Value, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> OnnxForm:
    return _form(x, *map(_int64, (starts, ends, axes, steps)))


@_EXPORTERS.register("ScatterElements")
def _scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int, reduction: str) -> OnnxForm:
    attributes = {"reduction": None if reduction == "none" else reduction}
    depth = 1 + max(at for at, size in enumerate(indices.dims) if size != 1 or at == axis)
    # onnxruntime's ScatterND copies whole rows, but its threads lose updates when they reduce into the same one.
    if (
        (reduction == "none" or _are_distinct(indices, axis, x.dims[axis]))
        and x.size > 0
        and math.prod(x.dims[depth:]) > 1
    ):
        tuples = _index_tuples(indices, updates.dims[:depth], axis)
        return OnnxForm([x, tuples, updates], attributes, "ScatterND")
    wide = indices if indices.element.itemsize >= 4 else Computed("Cast", _cast(indices, to="int64"))
    spread = wide if indices.dims == updates.dims else Computed("Expand", _form(wide, _shape_of(updates)))
    return _form(x, spread, updates, axis=axis, **attributes)


def _are_distinct(indices: Value, axis: int, size: int) -> bool:
    """Tells whether it is certain that no two indices along the axis name the same position."""
    if not indices.is_constant:
        return indices.dims[axis] == 1
    return bool(np.diff(np.sort(indices.array.astype(np.int64) % size, axis), axis=axis).all())


def _index_tuples(indices: Value, rows: Shape, axis: int) -> OnnxInput:
    """Returns the position of each of these rows of the updates, with its index in place of that along the axis."""
    wide = indices if indices.element == np.int64 else Computed("Cast", _cast(indices, to="int64"))
    column = Computed("Reshape", _form(wide, _int64([*indices.dims[: len(rows)], 1])))
    if len(rows) == 1:
        return column
    is_axis = _int64(np.arange(len(rows)) == axis)
    others = np.moveaxis(np.indices(rows), 0, -1).take([0], axis) * (1 - is_axis)
    return Computed("Add", _form(Computed("Mul", _form(column, is_axis)), others))


def _shape_of(x: Value) -> OnnxInput:
    return Computed("Shape", _form(x)) if x.size < 0 else _int64(x.dims)


@_EXPORTERS.register("Pad")
def _pad(x: Value, *, pads: Shape, mode: str, value: float) -> OnnxForm:
    return _form(x, _int64(pads), np.array(value, x.element) if value else None, mode=mode)


@_EXPORTERS.register("Tile")
def _tile(x: Value, *, repeats: Shape) -> OnnxForm:
    return _form(x, _int64(repeats))


@_EXPORTERS.register(*REDUCTIONS)
def _reduction(x: Value, *, axes: Shape) -> OnnxForm:
    return _form(x, _int64(axes))


_before(18, *(op for op in REDUCTIONS if op != "ReduceSum"))(_form)


@_EXPORTERS.register("CumSum")
def _cumulative_sum(x: Value, *, axis: int, **attrs: bool) -> OnnxForm:
    return _form(x, _int64(axis), **attrs)


@_EXPORTERS.register("Gemm")
def _gemm(*operands: Value) -> OnnxForm:
    return _form(*operands, transB=1)


@_EXPORTERS.register("LSTM", "GRU")
def _recurrent(
    x: Value, weight: Value, recurrence: Value, bias: Value, *rest: Value, reverse: bool = False, **attrs: bool
) -> OnnxForm:
    *states, lengths = (*rest, None) if rest[-1].is_float else rest
    options = {"hidden_size": recurrence.dims[2], "direction": "reverse" if reverse else None}
    return _form(x, weight, recurrence, bias, lengths, *states, **options, **attrs)


@_EXPORTERS.register("RandomNormalLike", "RandomUniformLike")
def _random(like: Value, *, seed: int, **attrs: float) -> OnnxForm:
    return _form(like, dtype=element_type(np.dtype(np.float32)), **attrs, **_seeded(seed))


@_EXPORTERS.register("Multinomial")
def _multinomial(logits: Value, *, sample_size: int, seed: int) -> OnnxForm:
    return _form(logits, dtype=element_type(np.dtype(np.int64)), sample_size=sample_size, **_seeded(seed))


def _seeded(seed: int) -> dict[str, float]:
    return {"seed": float(seed)} if seed else {}
