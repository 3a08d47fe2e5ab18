"""How a Reshape can be done on a tensor whose axes are held in another order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from modelbuild.base.arrays import Shape
from modelbuild.graph.shapes import at_batch

_ANY_BATCH = 1_000_003  # a prime, so that the batch is never mistaken for a factor of another size


class Run(NamedTuple):
    """Holds consecutive axes before and after a Reshape with the same elements. Axes of size 1 are in no run."""

    before: Shape
    after: Shape


def runs(old: Shape, new: Shape) -> Iterator[Run]:
    old, new = at_batch(old, _ANY_BATCH), at_batch(new, _ANY_BATCH)
    olds, news = (iter([axis for axis, size in enumerate(dims) if size != 1]) for dims in (old, new))
    for first in olds:
        before, after, surplus = [first], [], old[first]
        taken = 1
        while surplus != taken:
            if taken < surplus:
                after.append(next(news))
                taken *= new[after[-1]]
            else:
                before.append(next(olds))
                surplus *= old[before[-1]]
        yield Run(tuple(before), tuple(after))


def reshape_orders(old: Shape, new: Shape, held: Shape, wished: Shape) -> tuple[Shape, Shape]:
    """Returns an order for the input and one for the result, such that the Reshape between them moves nothing.

    Whole runs may stand in any order. They stay as they are held if each is intact. Otherwise the input must be
    transposed anyway, and they take the order that is wished for the result.
    """
    ordered = sorted(runs(old, new), key=lambda run: held.index(run.before[0]))
    if [axis for run in ordered for axis in run.before] != [axis for axis in held if old[axis] != 1]:
        ordered.sort(key=lambda run: wished.index(run.after[0]))
    before, after = ([axis for run in ordered for axis in run[side]] for side in (0, 1))
    return _among_ones(before, old, held), _among_ones(after, new, wished)


def _among_ones(axes: Sequence[int], dims: Shape, like: Shape) -> Shape:
    """Returns `axes` in their order, with the axes of size 1 where `like` has them."""
    remaining = iter(axes)
    return tuple(axis if dims[axis] == 1 else next(remaining) for axis in like)
