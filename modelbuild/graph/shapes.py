"""Arithmetic on shapes.

A shape is a tuple of sizes. At most one is negative: -1 is the dynamic batch, and -k is k times the batch. Products and
sums of sizes then need no special case.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import ModelError, require

Ints = Sequence[int] | None  # an attribute that may be left out

TO_CHANNELS_LAST = (0, 2, 3, 1)
TO_CHANNELS_FIRST = (0, 3, 1, 2)


def shown(dims: Iterable[int]) -> str:
    """Formats a shape for a message."""
    return "[" + ", ".join(str(size) if size >= 0 else batch_symbol(size) for size in dims) + "]"


def batch_symbol(size: int) -> str:
    return "N" if size == -1 else f"{-size}*N"


def integers(values: Iterable[int]) -> Shape:
    return tuple(map(int, values))


def is_dynamic(dims: Iterable[int]) -> bool:
    return min(dims, default=0) < 0


def at_batch(dims: Iterable[int], batch: int) -> Shape:
    return tuple(size if size >= 0 else -size * batch for size in dims)


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def normal_axes(axes: Iterable[int], rank: int) -> Shape:
    return tuple(sorted({normal_axis(axis, rank) for axis in axes}))


def fixed_size(dims: Shape, axis: int) -> int:
    """Returns the size of an axis that an operator cannot work along if it is the dynamic batch."""
    require(dims[axis] >= 0, "the operator works along the dynamic batch")
    return dims[axis]


def with_size(dims: Shape, axis: int, size: int) -> Shape:
    return (*dims[:axis], size, *dims[axis + 1 :])


def with_rank(dims: Shape, rank: int) -> Shape:
    """Returns the shape as broadcasting sees it: padded with leading ones."""
    return (1,) * (rank - len(dims)) + dims


def permuted(entries: Sequence[int], perm: Iterable[int]) -> Shape:
    return tuple([entries[axis] for axis in perm])


def inverse(perm: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def keeps_order(dims: Shape, perm: Iterable[int]) -> bool:
    """Returns whether a transposition moves only axes of size 1, and so no data."""
    moved = [axis for axis in perm if dims[axis] != 1]
    return moved == sorted(moved)


def simplest_transposition(dims: Shape, perm: Iterable[int]) -> tuple[Shape, Shape]:
    """Returns the sizes and order of the same move, with axes of size 1 dropped and lasting neighbours merged."""
    wide = [axis for axis, size in enumerate(dims) if size != 1]
    blocks = consecutive(wide.index(axis) for axis in perm if dims[axis] != 1)
    held = sorted(blocks)
    return tuple(math.prod(dims[wide[at]] for at in block) for block in held), tuple(map(held.index, blocks))


def consecutive(numbers: Iterable[int]) -> list[list[int]]:
    """Returns the numbers in runs that climb by 1."""
    return [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]


def broadcast(*shapes: Shape) -> Shape:
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*(with_rank(dims, rank) for dims in shapes), strict=True):
        wide = set(sizes) - {1}
        if len(wide) > 1:
            raise ModelError(f"the shapes {' and '.join(map(shown, shapes))} do not broadcast")
        result.append(wide.pop() if wide else 1)
    return tuple(result)


def inferred_size(dims: Shape, others: Sequence[int]) -> int:
    """Returns the size that, beside `others`, holds as many elements as `dims`."""
    whole, rest = math.prod(dims), math.prod(others)
    require(rest and whole % rest == 0, lambda: f"{shown(dims)} does not divide into {shown(others)} and one more size")
    return whole // rest


def extent(kernel: int, dilation: int) -> int:
    """Returns how many input cells a dilated window spans."""
    return (kernel - 1) * dilation + 1


def same_pads(sizes: Shape, kernel: Shape, strides: Shape, dilations: Shape, *, lower: bool = False) -> Shape:
    """Returns SAME padding in ONNX's order: every axis' start, then every axis' end. `lower` puts an odd cell first."""
    totals = [
        max(0, (-(-size // stride) - 1) * stride + extent(k, dilation) - size)
        for size, k, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True)
    ]
    befores = [(total + lower) // 2 for total in totals]
    return (*befores, *(total - before for total, before in zip(totals, befores, strict=True)))
