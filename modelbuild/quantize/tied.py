"""Looking embeddings up in the quantized weights of the layer that they are tied to, so that both are stored once."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.graph import Builder, Encoding, Graph, Value
from modelbuild.quantize.exact import ratio, total

_SAMPLED_ROWS = 1024
_SLACK = 2  # times the mean square that rounding explains


def tie_tables(qdq: Graph) -> Graph:
    """Rewrites each Gather whose table differs from a dense layer's weights by no more than their rounding."""
    heads = [node.operands[1] for node in qdq if node.op_type == "Gemm" and node.operands[1].quant_params]
    for node in [node for node in qdq if node.op_type == "Gather" and node.attrs["axis"] == 0]:
        table, indices = node.operands
        for head in heads if table.is_constant and table.is_float else ():
            if head.dims == table.dims and (gains := _gains(table, head)) is not None:
                assert head.quant_params is not None
                g = Builder(qdq, after=node)
                shared = g.constant(head.array, encoding=Encoding.of_params(head.quant_params, head.dims))
                g.replace(node.result, g.Mul(g.again(shared, indices), gains))
                qdq.prune([node])
                break
    return qdq


def _gains(table: Value, head: Value) -> Array | None:
    """Returns the factor for each column that takes the weights to the table, since equalising may have scaled them."""
    some = slice(None, None, max(table.dims[0] // _SAMPLED_ROWS, 1))
    wanted, given = table.array[some], head.array[some]
    gains = ratio(total(wanted * given, (0,)), total(np.square(given), (0,)))[0].astype(np.float32)
    for rows in (some, slice(None)):  # a few rows turn most weights down quickly
        wanted, given = table.array[rows], head.array[rows]
        rounding = _rounding(table, rows) + _rounding(head, rows) * np.square(gains)
        if (np.square(wanted - given * gains).mean(0, np.float64) > _SLACK * rounding).any():
            return None
    return np.asarray(gains)


def _rounding(constant: Value, rows: slice) -> float:
    """Returns the mean square of the error that quantizing left in some rows of a constant."""
    if (params := constant.quant_params) is None:
        return 0.0
    return float(np.square(params.scale[rows] if params.axis == 0 else params.scale).mean(dtype=np.float64) / 12)
