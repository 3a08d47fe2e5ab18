"""Moving elements with StridedSlice and Concat, the two layers in which the Burst back end copies whole blocks.

Gather, Transpose, Tile and a broadcast work out eight coordinates for every element, and the layers that resize or
shuffle an image are left to the reference back end.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

from modelbuild.base.arrays import Shape
from modelbuild.graph.shapes import with_size
from modelbuild.targets.barracuda.emitter.network import Network
from modelbuild.targets.barracuda.emitter.tensor import PLACES, LayerOutput, folded
from modelbuild.targets.barracuda.model import Type

_MOST_COPIES = 8  # in one Concat that repeats a tensor
_LONGEST_PERIOD = 8


def cut(net: Network, x: LayerOutput, taken: Mapping[int, range]) -> LayerOutput:
    """Adds one StridedSlice. Each range must have room for a whole last step, or releases disagree on its length."""
    dims = tuple(len(taken[axis]) if axis in taken else size for axis, size in enumerate(x.dims))
    placed = {PLACES[x.rank][axis]: cells for axis, cells in taken.items()}
    spans = [placed.get(place, range(0)) for place in range(4)]  # 0 to 0 is a whole axis, even a dynamic one
    starts, steps = [cells.start for cells in spans], [cells.step for cells in spans]
    ends = [cells.start + len(cells) * cells.step for cells in spans]
    return net.add(Type.StridedSlice, folded(dims), net.view(x), pad=starts, pool=ends, stride=steps).reshaped(*dims)


def joined(net: Network, parts: Sequence[LayerOutput], axis: int) -> LayerOutput:
    """Adds one Concat, unless there is only one part."""
    if len(parts) == 1:
        return parts[0]
    dims = with_size(parts[0].dims, axis, sum(part.dims[axis] for part in parts))
    place = net.axis(Type.Concat, PLACES[len(dims)][axis])
    return net.add(Type.Concat, folded(dims), *map(net.view, parts), axis=place).reshaped(*dims)


def has_fixed_items(dims: Shape) -> bool:
    """Tells whether no axis but the first is dynamic, which the functions below need."""
    return min(dims[1:], default=1) > 0


def _rows(x: LayerOutput, axis: int) -> LayerOutput:
    """Returns a matrix whose rows hold `axis` and all the axes after it."""
    return x.reshaped(math.prod(x.dims[:axis]), math.prod(x.dims[axis:]))


def picked(net: Network, x: LayerOutput, axis: int, indices: Sequence[int]) -> LayerOutput:
    """Gathers along an axis of fixed size, with a slice for each evenly spaced run of the indices."""
    if isinstance(indices, range) and indices.step > 0:
        return _run(net, x, axis, indices)

    def interleaved(period: int) -> LayerOutput:
        part = cache(partial(_run, net, x, axis))
        phases = []
        for phase in (indices[start::period] for start in range(period)):
            rows = joined(net, [_rows(part(cells), axis) for cells in _runs(phase)], 1)
            phases.append(rows.reshaped(rows.dims[0] * len(phase), rows.dims[1] // len(phase)))
        return joined(net, phases, 1)

    # The indices of an upsampling or a channel shuffle make long runs only if every so many are taken.
    periods = [n for n in range(2, _LONGEST_PERIOD + 1) if len(indices) % n == 0 and not isinstance(indices, range)]
    forms = (partial(interleaved, period) for period in (1, *periods))
    return net.cheapest(*forms).reshaped(*with_size(x.dims, axis, len(indices)))


def _runs(indices: Sequence[int]) -> Iterator[range]:
    run = range(indices[0], indices[0] + 1)
    for index in indices[1:]:
        step = index - run[-1]
        if step > 0 and (len(run) == 1 or step == run.step):
            run = range(run.start, index + 1, step)
        else:
            yield run
            run = range(index, index + 1)
    yield run


def _run(net: Network, x: LayerOutput, axis: int, cells: range) -> LayerOutput:
    outer, size, inner = math.prod(x.dims[:axis]), x.dims[axis], math.prod(x.dims[axis + 1 :])

    def by_slice() -> LayerOutput:
        if cells[-1] + cells.step <= size:
            return cut(net, x.reshaped(outer, size, inner), {1: cells})
        parts = cut(net, x.reshaped(outer, size, inner), {1: cells[:-1]}), _run(net, x, axis, cells[-1:])
        return joined(net, [part.reshaped(outer, math.prod(part.dims) // outer) for part in parts], 1)

    def by_pool() -> LayerOutput:
        # A pool of one cell steps from block to block without any coordinates.
        rest = _run(net, x, axis, range(cells.start, min(cells[-1] + cells.step, size)))
        image = net.view(rest, (outer, 1, rest.dims[axis], inner))
        shape = (outer, 1, len(cells), inner)
        return net.add(Type.AvgPool2D, shape, image, pool=(1, 1), stride=(cells.step, 1), pad=(0, 0, 0, 0))

    dims = with_size(x.dims, axis, len(cells))
    if len(cells) == size:
        return x
    if len(cells) == 1 or cells.step == 1:
        return cut(net, _rows(x, axis), {1: range(cells[0] * inner, (cells[-1] + 1) * inner)}).reshaped(*dims)
    return net.cheapest(by_slice, by_pool).reshaped(*dims)


def repeated(net: Network, x: LayerOutput, axis: int, times: int) -> LayerOutput:
    """Tiles an axis of fixed size. Copies of copies keep the Concats short."""
    rows = _rows(x, axis)
    if times > _MOST_COPIES:
        count, spare = divmod(times, _MOST_COPIES)
        parts = [repeated(net, joined(net, [rows] * _MOST_COPIES, 1), 1, count), *[rows] * spare]
    else:
        parts = [rows] * times
    return joined(net, parts, 1).reshaped(*with_size(x.dims, axis, x.dims[axis] * times))


def tiled(net: Network, x: LayerOutput, dims: Shape) -> LayerOutput | None:
    """Repeats each axis until it has the size in `dims`, unless that would repeat the dynamic batch or make it."""
    if not has_fixed_items(dims) or (dims[0] < 0 and x.dims[0] != dims[0]):
        return None
    for axis in reversed(range(x.rank)):
        x = repeated(net, x, axis, dims[axis] // x.dims[axis])
    return x


def swapped(net: Network, x: LayerOutput, outer: int, first: int, second: int, inner: int) -> LayerOutput:
    """Swaps the middle two of four axes, with a slice for each cell of the shorter one."""
    if first < second:
        parts = [_run(net, x.reshaped(outer, first, second * inner), 1, range(i, i + 1)) for i in range(first)]
        return joined(net, [part.reshaped(outer * second, inner) for part in parts], 1)
    parts = [_run(net, x.reshaped(outer * first, second, inner), 1, range(i, i + 1)) for i in range(second)]
    return joined(net, [part.reshaped(outer, first * inner) for part in parts], 1)


def padded(net: Network, x: LayerOutput, pads: Shape, value: float = 0.0) -> LayerOutput | None:
    """Pads axes of fixed size with a constant. `pads` has all the amounts before, then all those after."""
    if not has_fixed_items(x.dims) or not net.can_fill(x.dims):
        return None

    def border(dims: Shape) -> LayerOutput:
        number = LayerOutput.constant(value).reshaped(*[1] * len(dims))
        return net.cheapest(lambda: net.filled(dims, value), lambda: tiled(net, number, dims))

    for axis in reversed(range(x.rank)):
        before, after = ([border(with_size(x.dims, axis, n))] if n else [] for n in pads[axis :: x.rank])
        x = joined(net, [*before, x, *after], axis)
    return x
