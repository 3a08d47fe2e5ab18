"""Tensors that a target cannot hold even in float, because its floats have 16 bits."""

from collections.abc import Iterator, Set

import numpy as np

from modelbuild.base.errors import Fault
from modelbuild.graph import Graph, Node, Value
from modelbuild.quantize.tensor_statistics import NO_RANGE, StatisticsByValue

_LEAST, _MOST = float(np.finfo(np.float16).tiny), float(np.finfo(np.float16).max)


def beyond_float16(graph: Graph, stats: StatisticsByValue, quantized: Set[Node]) -> Iterator[Fault]:
    """Yields a fault for each float node with a tensor that would overflow, or that would underflow as a whole."""
    for node in graph:
        is_float = node not in quantized and node.op_type != "FakeQuantize"
        for value in (*node.operands, *node.results) if is_float else ():
            size = _largest_finite(value, stats) if value.is_float else 0
            if size > _MOST or (0 < size < _LEAST and not value.is_constant):  # a tiny constant is some epsilon
                holds = f"which holds sizes from {_LEAST:.2g} to {_MOST:.0f}"
                yield from node.faults(f"the node runs in float16, {holds}, but one of its tensors reaches {size:.3g}")
                break


def _largest_finite(value: Value, stats: StatisticsByValue) -> float:
    sizes = np.abs(value.array) if value.is_constant else stats[value].extent
    return float(sizes.max(initial=0, where=np.isfinite(sizes) if value.is_constant else sizes < NO_RANGE / 2))
