"""What an opset can say and onnxruntime's CPU kernels compute rightly, with default optimisations."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from operator import add
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.base.mentions import mention
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.operators.elementwise import COMPARISONS
from modelbuild.graph.operators.reductions import REDUCTIONS
from modelbuild.graph.table import OPERATORS, RANDOM
from modelbuild.lowering.legalization import Action, LegalizationRules, Rewrite, lower, standard_rewrite
from modelbuild.lowering.rewrites import movement, patches, pools, resizing, volumes

INTRODUCED = {"HardSwish": 14, "LayerNormalization": 17, "Col2Im": 18, "Gelu": 20}
# For the operators that keep their standard rewrite until then, the first opset in which onnxruntime runs a node.
_NATIVE_FROM: dict[str, Callable[..., float]] = {
    "AntialiasedResize": lambda x, *, coordinates, **_: 19 if coordinates == "half_pixel_symmetric" else 18,
    "DeformConv": lambda x, *_, **__: 19 if x.rank == 4 else math.inf,
    "GridSample": lambda x, grid, *, mode, **_: (
        16 if x.rank == 4 else 20 if x.rank == 5 and mode != "cubic" else math.inf
    ),
    "MaxPoolWithIndices": lambda x, *, kernel_shape, pads, **_: math.inf if _pads_past(kernel_shape, pads) else 8,
    "RoiAlign": lambda *_, half_pixel, **__: 16 if half_pixel else 10,
    "ScatterElements": lambda *_, reduction, **__: {"none": 11, "add": 16, "mul": 16}.get(reduction, 18),
}
_LAST_OPSET_WITH_RANDOM_KERNELS = 21
_LAST_OPSET_WITH_ROI_ALIGN_KERNEL = 21

# The operators whose kernels take no integers but int32 and int64.
_WIDE_ONLY = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Abs", "Neg", "Sign", "Where", "MatMul", "CumSum", "Pad"}
    | {"ArgMax", "ArgMin", "TopK", *COMPARISONS, *REDUCTIONS}
)
# The operators whose kernels take no integers, and what stands in for them there.
_FLOAT_ONLY: dict[str, Rewrite] = {
    "DepthToSpace": movement.depth_to_space_by_transpose,
    "SpaceToDepth": movement.space_to_depth_by_transpose,
    "MaxPool": pools.max_by_slices,
    "MaxPoolWithIndices": patches.indices_by_arg_max,
    "Resize": resizing.resize_by_gather,
}


def legalize_for_onnxruntime(graph: Graph, opset: int, *guards: Callable[[Node], Action], runtime: str = "") -> Graph:
    """Legalizes a graph. `guards` are the further rules of another runtime that must load the same file."""
    return lower(graph, _rules(opset, guards), runtime=runtime or f"ONNX at opset {opset}")


def first_opset(node: Node) -> float:
    """Returns the first opset in which a node need not be split, which is infinite if it always must."""
    first = _NATIVE_FROM.get(node.op_type)
    return first(*node.operands, **node.attrs) if first else INTRODUCED.get(node.op_type, 0)


@cache
def _rules(opset: int, guards: tuple[Callable[[Node], Action], ...]) -> LegalizationRules:
    rules = LegalizationRules()
    rules.take(*(op for op, operator in OPERATORS.items() if not operator.body))
    rules.guard(_integer_types)
    for guard in guards:
        rules.guard(guard)
    rules.guard(_zeros_before_pool)

    @rules.guard
    def too_early(node: Node) -> Action:
        return standard_rewrite(node.op_type) if opset < first_opset(node) else None

    @rules.of(*RANDOM)
    def random(*_: Value, **__: Any) -> Action:
        last = _LAST_OPSET_WITH_RANDOM_KERNELS
        return None if opset <= last else f"onnxruntime draws random numbers only up to {mention('opset', last)}"

    @rules.of("AveragePool")
    def average_pool(x: Value, *, kernel_shape: Shape, pads: Shape, dilations: Shape, **_: Any) -> Action:
        if max(dilations) == 1 or (opset >= 19 and not _pads_past(kernel_shape, pads)):
            return None
        return pools.average_by_conv if x.rank == 4 else volumes.pool_by_planes

    @rules.of("MaxPool")
    def max_pool(x: Value, *, kernel_shape: Shape, pads: Shape, **_: Any) -> Action:
        return pools.max_pads_to_pad if _pads_past(kernel_shape, pads) else None

    @rules.of("Resize")
    def resize(x: Value, *, coordinates: str, **_: Any) -> Action:
        return resizing.resize_by_gather if coordinates == "half_pixel_symmetric" and opset < 19 else None

    @rules.of("RoiAlign")
    def roi_align(*_: Value, **__: Any) -> Action:
        return standard_rewrite("RoiAlign") if opset > _LAST_OPSET_WITH_ROI_ALIGN_KERNEL else None

    @rules.of("LRN")
    def lrn(x: Value, *, size: int, alpha: float, beta: float, **_: Any) -> Action:
        return None if size % 2 and alpha > 0 and beta > 0 else standard_rewrite("LRN")

    return rules


def _pads_past(kernel: Shape, pads: Shape) -> bool:
    """Returns whether a pad reaches the kernel's size, which onnxruntime refuses whatever the dilation."""
    return any(pad >= size for pad, size in zip(pads, kernel * 2, strict=True))


def _integer_types(node: Node) -> Action:
    data = node.operands[-1]
    if data.is_float:
        return None
    is_narrow = data.element.name not in ("int32", "int64")
    return _widened if is_narrow and node.op_type in _WIDE_ONLY else _FLOAT_ONLY.get(node.op_type)


def _zeros_before_pool(node: Node) -> Action:
    """Keeps onnxruntime 1.22 from merging a Pad of zeros into a pool where that changes or breaks the pool."""
    if node.op_type != "Pad" or (node.attrs["mode"], node.attrs["value"]) != ("constant", 0):
        return None
    pads, rank = node.attrs["pads"], node.result.rank
    spatial = (*pads[2:rank], *pads[rank + 2 :])

    def is_misread(pool: Node) -> bool:
        merged = tuple(map(add, spatial, pool.attrs["pads"]))
        return pool.op_type == "MaxPool" or _pads_past(pool.attrs["kernel_shape"], merged)

    following = [pool for pool in node.result.consumers if pool.op_type in ("MaxPool", "AveragePool")]
    return movement.pad_by_concat if any(map(is_misread, following)) else None


def _widened(g: Builder, *operands: Value, **_: Any) -> Sequence[Value]:
    """Applies the same operator on wider integers. The way back wraps round as the narrow arithmetic would."""
    node = g.replacing
    kept = operands[:1] if node.op_type == "Where" else ()
    wide = "int32" if operands[-1].element.itemsize < 4 else "int64"
    results = g.repeat(node, *kept, *(g.Cast(operand, to=wide) for operand in operands[len(kept) :]))
    return [g.Cast(new, to=old.element) for old, new in zip(node.results, results, strict=True)]
