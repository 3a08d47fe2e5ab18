"""The element types that LiteRT's kernels take, and how the others are computed."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from modelbuild.base.arrays import Shape, dtype_name
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.intervals import is_narrow
from modelbuild.graph.operators.elementwise import COMPARISONS
from modelbuild.graph.shapes import fixed_size
from modelbuild.graph.table import OPERATORS, RANDOM, OperatorKind
from modelbuild.lowering.legalization import Action, standard_rewrite
from modelbuild.lowering.rewrites import pools, products, resizing
from modelbuild.targets.litert.spec import Options

_ANY_TYPE = frozenset({"Identity", "Reshape", "Not", "And", "Or", "Xor", *RANDOM})
_MOVEMENT = frozenset({"Transpose", "Slice", "Concat", "Gather", "Tile"})
# A GPU's floats may have 16 bits, which would round an index above 2,048.
_IN_INT32_ON_GPU = frozenset({"Add", "Sub", "Mul", "Where", "Slice", "Transpose", "Concat", *COMPARISONS})
_BYTES = ("bool", "uint8", "int8")
_INDEX_TYPES = ("int32", "int64")


def images_of_integers(node: Node) -> Action:
    """Rewrites a spatial operator on integers. Its kernel would take them for quantized values, or not at all."""
    x, op = node.operands[0], node.op_type
    if x.is_float or OPERATORS[op].kind is not OperatorKind.SPATIAL or OPERATORS[op].body:
        return None
    if is_narrow(x.element):
        return partial(_computed_as, "float32")
    by_moving: dict[str, Action] = {"MaxPool": pools.max_by_slices, "Resize": resizing.resize_by_gather}
    return by_moving.get(op) or standard_rewrite(op) or f"LiteRT has no {op} of {x.element}"


def integer_matmul(a: Value, b: Value) -> Action:
    return products.matmul_by_sum if products.fits_cell_by_cell(a, b) else f"LiteRT has no MatMul of {a.element}"


def action_for(options: Options, node: Node) -> Action:
    """Rewrites a node whose kernel lacks its type. The GPU holds every integer as int32."""
    op, data = node.op_type, node.operands[-1 if node.op_type == "Where" else 0]
    element = dtype_name(data.element)
    if op not in ("Identity", "Reshape") and any(v.element == "uint64" for v in (*node.operands, *node.results)):
        return "LiteRT has no kernels for uint64"
    if op == "Cast":
        return _cast(options, data, node.result)
    if op == "Gather" and node.operands[1].element.name not in _INDEX_TYPES:
        return lambda g, x, indices, **_: g.again(x, g.Cast(indices, to="int32"))
    if data.is_float or op in _ANY_TYPE:
        return None
    if options.gpu:
        return None if op in _IN_INT32_ON_GPU and element != "bool" else partial(_computed_as, "float32")
    if element not in _INDEX_TYPES:
        is_moved = op in _MOVEMENT and element in _BYTES
        return None if is_moved else partial(_computed_as, "int64" if element == "uint32" else "int32")
    return _of_wide_integers(op, element)


def _of_wide_integers(op: str, element: str) -> Action:
    if op in ("Abs", "Sign", "Split"):
        return standard_rewrite(op)
    if op == "ReduceMean":
        return _mean_by_sum
    if op in ("ArgMax", "ArgMin") and element == "int64":
        return _index_of_extreme
    return "LiteRT raises int64 only to a constant power" if op == "Pow" and element == "int64" else None


def _cast(options: Options, x: Value, y: Value) -> Action:
    kinds = {x.element.kind, y.element.kind}
    if options.gpu:
        return partial(_cast_through, "float32") if "b" in kinds and "f" not in kinds else None
    # From a float, x86 keeps the low bits of a narrow integer and Arm saturates.
    return partial(_cast_through, "int32") if x.is_float and is_narrow(y.element) else None


def _cast_through(element: str, g: Builder, x: Value, *, to: str) -> Value:
    return g.Cast(g.Cast(x, to=element), to=to)


def _computed_as(element: str, g: Builder, *operands: Value, **_: Any) -> Sequence[Value]:
    """Applies the operator to a wider type. The way back truncates and wraps round as the narrow type would."""
    node = g.replacing
    kept = {"Where": 0, "Gather": 1}.get(node.op_type)
    results = g.repeat(node, *(v if at == kept else g.Cast(v, to=element) for at, v in enumerate(operands)))
    return [g.Cast(new, to=old.element) for old, new in zip(node.results, results, strict=True)]


def _mean_by_sum(g: Builder, x: Value, *, axes: Shape) -> Value:
    return g.Div(g.ReduceSum(x, axes=axes), math.prod(fixed_size(x.dims, axis) for axis in axes))


def _index_of_extreme(g: Builder, x: Value, *, axis: int, **_: bool) -> Value:
    (extreme,) = g.apply(g.replacing.op_type.replace("Arg", "Reduce"), x, axes=[axis])
    return g.ArgMax(g.Cast(g.Equal(x, extreme), to="int32"), axis=axis)
