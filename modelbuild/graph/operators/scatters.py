"""The one operator that writes at positions which are computed at run time. `graph.indexing` builds the others."""

from modelbuild.base.errors import require, require_choice
from modelbuild.graph.shapes import fixed_size, normal_axis, shown, with_size
from modelbuild.graph.structure import Value
from modelbuild.graph.table import BOOL, Signature, defines, gives

# The operator with which each reduction combines an element and an update.
COMBINERS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@defines("ScatterElements")
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none") -> Signature:
    """Takes updates with the shape of `x` but for `axis`, and indices of that rank which broadcast to the updates.

    A negative index counts from the end. With no reduction, any one of the updates to the same element may win.
    """
    axis = normal_axis(axis, x.rank)
    size = fixed_size(x.dims, axis)
    require_choice("reduction", reduction, ["none", *(COMBINERS if x.element != BOOL else ())])
    require(indices.element.kind == "i", f"indices have type {indices.element}, expected signed integers")
    require(indices.rank == x.rank, f"indices have rank {indices.rank}, expected the data's rank {x.rank}")
    dims = with_size(x.dims, axis, fixed_size(indices.dims, axis))
    fits = (updates.element, updates.dims) == (x.element, dims)
    require(fits, f"updates are {updates.element}{shown(updates.dims)}, expected {x.element}{shown(dims)}")
    spreads = all(have in (1, want) for have, want in zip(indices.dims, dims, strict=True))
    require(spreads, f"indices have shape {shown(indices.dims)}, expected one that broadcasts to {shown(dims)}")
    if indices.is_constant and indices.size:
        require(-size <= indices.array.min() and indices.array.max() < size, f"an index is outside an axis of {size}")
    return gives(x.dims, x.element, axis=axis, reduction=reduction)
