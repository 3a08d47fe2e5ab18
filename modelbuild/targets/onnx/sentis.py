"""Keeping a graph to what Unity's Sentis imports as it is meant.

Its importer stops at an operator that it lacks, but only warns of an attribute that it lacks, and then computes
something else. `portability` finds the same forms in a written file.
"""

from collections.abc import Callable
from typing import Any

from modelbuild.base.arrays import Shape
from modelbuild.base.mentions import mention
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.intervals import is_narrow
from modelbuild.graph.selection import LOWEST
from modelbuild.lowering.legalization import Action, standard_rewrite
from modelbuild.lowering.rewrites import convolutions, patches, pools, products, ranking, resizing, volumes
from modelbuild.targets.onnx.runtime_limits import SENTIS_MAX_RANK

_OTHERS = f"Other runtimes take {mention('opset', 17)}"
_MOST_SEPARATE_GROUPS = 4  # with more, one Conv over the spread input costs less than a layer for each group


def action_for(node: Node) -> Action:
    """Judges a node before the opset's own rules do."""
    if (rank := max(value.rank for value in (*node.operands, *node.results))) > SENTIS_MAX_RANK:
        return f"a tensor has rank {rank}, and Sentis takes at most {SENTIS_MAX_RANK}. {_OTHERS}"
    rule = _RULES.get(node.op_type)
    return rule(*node.operands, **node.attrs) if rule else None


def _unequal_to_zero(g: Builder, x: Value, **_: Any) -> Value:
    """Casts to bool. Sentis has no booleans, and casts to an integer instead: 0.5 becomes false, and 2.5 becomes 2."""
    return g.Not(g.Equal(x, 0))


def _conv_transpose(x: Value, weight: Value, bias: Value, *, dilations: Shape, group: int, **_: Any) -> Action:
    is_dilated = max(dilations) > 1
    if x.rank == 4 and weight.is_constant and (is_dilated or group > _MOST_SEPARATE_GROUPS):
        return convolutions.transposed_to_conv
    if not is_dilated:
        return convolutions.groups_to_slices if group > 1 else None
    return volumes.transposed_by_planes if weight.is_constant else patches.conv_transpose_by_matmul


def _max_pool(x: Value, *, dilations: Shape, **_: Any) -> Action:
    if max(dilations) == 1:
        return None
    return pools.max_of_floats_by_slices if x.rank == 4 else volumes.pool_by_planes


def _matmul(a: Value, b: Value) -> Action:
    if a.is_float:
        return None
    if not products.fits_cell_by_cell(a, b):
        return "Sentis has no product of integer matrices, and these two are too large to multiply cell by cell"
    return products.matmul_by_sum


def _suppression(*_: Value, score_threshold: float, **__: Any) -> Action:
    # Sentis also keeps a box whose score equals the threshold.
    return None if score_threshold == LOWEST else ranking.suppression_above_lowest


def _top_k(x: Value, **_: Any) -> Action:
    if x.is_float:
        return None
    widening = x.made_by("Cast")  # which onnxruntime's own rule has put before 8- and 16-bit integers
    is_small = widening is not None and is_narrow(widening.operands[0].element)
    return _top_k_of_floats if is_small else f"Sentis ranks only floats. {_OTHERS}"


def _top_k_of_floats(g: Builder, x: Value, **_: Any) -> tuple[Value, Value]:
    values, indices = g.repeat(g.replacing, g.Cast(x, to="float32"))
    return g.Cast(values, to=x.element), indices


def _mean_by_sum(g: Builder, x: Value, *, axes: Shape) -> Value:
    ones = g.Cast(g.Equal(x, x), to=x.element)  # counted, since an axis may be the dynamic batch
    return g.Div(g.ReduceSum(x, axes=axes), g.ReduceSum(ones, axes=axes))


_RULES: dict[str, Callable[..., Action]] = {
    "Cast": lambda x, *, to: _unequal_to_zero if to == "bool" else None,
    "ConvTranspose": _conv_transpose,
    "FakeQuantize": lambda *_, **__: standard_rewrite("FakeQuantize"),
    "GRU": lambda *_, **__: standard_rewrite("GRU"),
    "LSTM": lambda *operands, **_: None if operands[-1].is_float else standard_rewrite("LSTM"),  # with lengths
    "MatMul": _matmul,
    "MaxPool": _max_pool,
    "MaxPoolWithIndices": lambda *_, **__: standard_rewrite("MaxPoolWithIndices"),
    "MaxUnpool": lambda *_, **__: standard_rewrite("MaxUnpool"),
    "NonMaxSuppression": _suppression,
    "ReduceMean": lambda x, **_: None if x.is_float else _mean_by_sum,
    "Resize": lambda x, *, mode, **_: resizing.resize_by_gather if mode == "cubic" else None,
    "TopK": _top_k,
}
