"""Operators that reshape, join, cut and index tensors without computing on them."""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import require
from modelbuild.formats.mace.format import Framework, PadType
from modelbuild.targets.netdef.simulator.context import TO_NCHW, TO_NHWC, Ints, KernelContext, kernel, permuted
from modelbuild.targets.netdef.simulator.elementwise import NUMBERS


def _integers(tensor: Array) -> list[int]:
    require(tensor.dtype.kind == "i", f"a shape or an index is {tensor.dtype}, expected int32")
    return list(tensor.reshape(-1).tolist())


@kernel("Identity", takes=NUMBERS)
def identity(op: KernelContext, x: Array) -> Array:
    return x


@kernel("Reshape", takes=NUMBERS)
def reshape(
    op: KernelContext,
    x: Array,
    shape: Array | None = None,
    *,
    dim: Ints = (),
    has_data_format: int = 0,
    framework_type: int = Framework.TENSORFLOW,
) -> Array:
    if op.on_gpu:
        require(dim, "the GPU reads the shape from the argument 'dim' alone")
    elif op.version == "1.0" or not dim:
        require(shape is not None, "the operator has one input, expected the shape as input 1")
        dim = () if shape is None else tuple(_integers(shape))
    held = dim if op.version == "1.0" else op.per_axis(dim)  # 1.0 ignores has_data_format here
    sizes = [size or x.shape[axis] for axis, size in enumerate(held)]
    if op.on_gpu and has_data_format and framework_type in (Framework.ONNX, Framework.PYTORCH):
        return x.transpose(TO_NCHW).reshape(permuted(sizes, TO_NCHW)).transpose(TO_NHWC)
    return x.reshape(sizes)


@kernel("Squeeze")
def squeeze(op: KernelContext, x: Array, *, axis: Ints = ()) -> Array:
    axes = (2, 3) if axis == (1, 2) and op.remaps(x.ndim) else axis or range(x.ndim)
    return x.reshape([size for index, size in enumerate(x.shape) if size > 1 or index not in axes])


@kernel("Unsqueeze", takes=NUMBERS)
def unsqueeze(op: KernelContext, x: Array, *, axis: Ints) -> Array:
    require(min(axis) >= 0, f"the axes are {list(axis)}, expected none to be negative")
    for position in axis:
        x = np.expand_dims(x, position)
    return x


@kernel("ExpandDims", takes=NUMBERS)
def expand_dims(op: KernelContext, x: Array, *, axis: int = 0) -> Array:
    return np.expand_dims(x, axis)


@kernel("Transpose")
def transpose(op: KernelContext, x: Array, *, dims: Ints) -> Array:
    require(2 <= x.ndim <= 4, f"the input has rank {x.ndim}, expected 2 to 4")
    return x.transpose(dims)


@kernel("Concat", takes=NUMBERS)
def concat(op: KernelContext, *parts: Array, axis: int = 3) -> Array:
    return np.concatenate(parts, op.axis(axis, parts[0].ndim))


@kernel("Split")
def split(op: KernelContext, x: Array, sizes: Array | None = None, *, axis: int = 3) -> list[Array]:
    count, axis = len(op.definition.output), op.axis(axis, x.ndim)
    require(count > 1, f"there is {count} output, expected at least two")
    if sizes is None or op.on_gpu or op.version == "1.0":
        return np.split(x, count, axis)
    require(sum(_integers(sizes)) == x.shape[axis], f"the sizes add up to {sizes.sum()}, expected {x.shape[axis]}")
    return np.split(x, np.cumsum(sizes)[:-1], axis)


@kernel("Stack", takes=NUMBERS)
def stack(op: KernelContext, *parts: Array, axis: int = 0) -> Array:
    return np.stack(parts, axis)


@kernel("Unstack", takes=NUMBERS)
def unstack(op: KernelContext, x: Array, *, axis: int = 0) -> list[Array]:
    return list(np.moveaxis(x, axis, 0))


@kernel("Pad")
def pad(
    op: KernelContext, x: Array, *, paddings: Ints, pad_type: int = PadType.CONSTANT, constant_value: float = 0.0
) -> Array:
    require(x.ndim == 4, f"the input has rank {x.ndim}, expected 4")
    require(len(paddings) == 8, f"there are {len(paddings)} paddings, expected 8")
    amounts = op.per_axis(list(zip(paddings[::2], paddings[1::2], strict=True)))
    if pad_type == PadType.CONSTANT:
        return np.pad(x, amounts, constant_values=constant_value)
    require((np.max(amounts, 1) < x.shape).all(), f"mirrored borders of {amounts} must be narrower than {x.shape}")
    return np.pad(x, amounts, "reflect" if PadType(pad_type) == PadType.REFLECT else "symmetric")


@kernel("StridedSlice", takes=NUMBERS)
def strided_slice(
    op: KernelContext,
    x: Array,
    begin: Array,
    end: Array,
    strides: Array | None = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    shrink_axis_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
) -> Array:
    require(not ellipsis_mask and not new_axis_mask, "MACE does not implement ellipsis_mask or new_axis_mask")
    require(1 <= x.ndim <= 4, f"the input has rank {x.ndim}, expected 1 to 4")
    steps = [1] * begin.size if strides is None else _integers(strides)
    picks: list[slice | int] = [slice(None)] * x.ndim
    for axis, (start, stop, stride) in enumerate(zip(_integers(begin), _integers(end), steps, strict=True)):
        if op.integer("slice"):
            picks[axis] = slice(start, None if stop == -1 else start + stop)
        elif shrink_axis_mask >> axis & 1:
            picks[axis] = start
        else:
            picks[axis] = slice(
                None if begin_mask >> axis & 1 else start, None if end_mask >> axis & 1 else stop, stride
            )
    result: Array = x[op.per_axis(picks)]
    require(result.size, f"the result has the empty shape {list(result.shape)}")
    return result


@kernel("Slice", takes=NUMBERS)
def slice_one_axis(
    op: KernelContext, x: Array, *bounds: Array, starts: Ints = (), ends: Ints = (), axes: Ints = ()
) -> Array:
    given = [_integers(bound) for bound in bounds] or [list(starts), list(ends), list(axes)]
    require(len(given) >= 3 and all(len(entry) == 1 for entry in given), f"the bounds are {given}, expected one axis")
    start, end, axis, stride, *_ = [entry[0] for entry in given] + [1]
    start, end = (bound + x.shape[axis] if bound < 0 else bound for bound in (start, end))
    require(0 <= start < end <= x.shape[axis], f"the bounds are {start} to {end}, expected within 0 to {x.shape[axis]}")
    require(stride > 0, f"the step is {stride}, expected a positive one")
    require(stride == 1 or op.version != "1.0", "MACE 1.0 has no step")
    return x.take(range(start, end, stride), axis)


@kernel("Crop")
def crop(op: KernelContext, x: Array, reference: Array, *, offset: Ints) -> Array:
    picks = [
        slice(None) if start < 0 else slice(start, start + size)
        for start, size in zip(op.per_axis(offset), reference.shape, strict=True)
    ]
    return x[tuple(picks)]


@kernel("Tile")
def tile(op: KernelContext, x: Array, multiples: Array) -> Array:
    require(multiples.shape == (x.ndim,), f"the multiples have shape {list(multiples.shape)}, expected [{x.ndim}]")
    return np.tile(x, op.per_axis(_integers(multiples)))


@kernel("Reverse")
def reverse(op: KernelContext, x: Array, axis: Array) -> Array:
    require(axis.shape == (1,), f"the axes have shape {list(axis.shape)}, expected [1]")
    return np.flip(x, _integers(axis)[0])


@kernel("Gather")
def gather(op: KernelContext, x: Array, indices: Array, *, axis: int = 0) -> Array:
    require(indices.dtype.kind == "i", f"the indices are {indices.dtype}, expected int32")
    require(((indices >= 0) & (indices < x.shape[axis])).all(), f"an index is outside 0 to {x.shape[axis] - 1}")
    return np.asarray(x.take(indices, axis))


@kernel("OneHot")
def one_hot(
    op: KernelContext, indices: Array, *, depth: int, on_value: float = 1.0, off_value: float = 0.0, axis: int = -1
) -> Array:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on_value, off_value), -1, axis)


@kernel("Shape")
def shape_of(op: KernelContext, x: Array) -> Array:
    return np.array(x.shape)


@kernel("Fill")
def fill(op: KernelContext, shape: Array, value: Array) -> Array:
    return np.full(_integers(shape), value)
