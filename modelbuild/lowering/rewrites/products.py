"""Matrix products from elementwise operators."""

from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import move_axis, reduce, unsqueeze

_MOST_PRODUCTS = 2**26


def fits_cell_by_cell(a: Value, b: Value) -> bool:
    """Returns whether `matmul_by_sum` can afford to hold all of its products at once."""
    return max(abs(a.size * b.dims[-1]), abs(b.size * a.dims[-2])) <= _MOST_PRODUCTS


def matmul_by_sum(g: Builder, a: Value, b: Value) -> Value:
    """Computes every product of two elements, then their sums."""
    products = g.Mul(unsqueeze(g, a, [-2]), unsqueeze(g, move_axis(g, b, -1, -2), [-3]))
    return reduce(g, "ReduceSum", products, [-1], keepdims=False)
