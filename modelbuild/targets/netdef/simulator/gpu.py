"""Which operators MACE places on the GPU, and which of those its OpenCL kernels then cannot run."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require
from modelbuild.base.op_table import OpTable
from modelbuild.formats.mace.format import DataFormat, DataType, Eltwise, Framework, Reduce
from modelbuild.targets.netdef.simulator.context import Ints, KernelContext


class PlacedInput(NamedTuple):
    """What the runtime knows of an input when it places an operator."""

    shape: Shape
    constant: bool = False
    on_gpu: bool = False


Operands: TypeAlias = Sequence[PlacedInput]

_CHECKS: OpTable[str, Callable[..., None]] = OpTable()
_HEAVY = frozenset({"Conv2D", "DepthwiseConv2d", "Deconv2D", "DepthwiseDeconv2d", "FullyConnected"})
_ALWAYS_ELIGIBLE = _HEAVY | {
    *("BatchNorm", "InstanceNorm", "LpNorm", "MVNorm", "SqrDiffMean", "Pooling", "Pad", "Identity"),
    *("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"),
    *("DepthToSpace", "SpaceToDepth", "SpaceToBatchND", "BatchToSpaceND"),
}


def placed_on_gpu(op: KernelContext, inputs: Operands) -> bool:
    # A light operator goes to the GPU only to join one of its producers.
    if op.type in _ELIGIBLE_IF:
        eligible = not op.declared_shapes or _ELIGIBLE_IF[op.type](op, inputs, op.declared_shapes[0])
    else:
        eligible = op.type in _ALWAYS_ELIGIBLE
    return eligible and (op.type in _HEAVY or any(operand.on_gpu for operand in inputs))


def _formatted(op: KernelContext, inputs: Operands, output: Shape) -> bool:
    return len(output) == 4 and bool(op.integer("has_data_format"))


def _concat(op: KernelContext, inputs: Operands, output: Shape) -> bool:
    if not _formatted(op, inputs, output) or op.integer("axis", 3) != 3:
        return False
    return len(inputs) == 2 or all(operand.shape[-1] % 4 == 0 for operand in inputs)


def _split(op: KernelContext, inputs: Operands, output: Shape) -> bool:
    return op.integer("axis", 3) == 3 and all(len(part) == 4 and part[3] % 4 == 0 for part in op.declared_shapes)


def _reduce(op: KernelContext, inputs: Operands, output: Shape) -> bool:
    return len(inputs[0].shape) == 4 and bool(op.integer("keepdims")) and op.arguments.get("axis") in ((1, 2), (3,))


def _reshape(op: KernelContext, inputs: Operands, output: Shape) -> bool:
    if len(inputs) > 1:
        return inputs[1].constant and op.version != "1.0"
    if op.version == "1.0" and op.integer("has_data_format"):
        return True
    return op.integer("data_format") == DataFormat.NHWC and len(inputs[0].shape) == 4 and len(output) in (2, 4)


_ELIGIBLE_IF: Mapping[str, Callable[[KernelContext, Operands, Shape], bool]] = {
    **dict.fromkeys(("Activation", "AddN", "BiasAdd", "Crop"), _formatted),
    **dict.fromkeys(("Softmax", "Squeeze"), lambda op, inputs, output: len(output) in (2, 4)),
    "Concat": _concat,
    "Split": _split,
    "Reduce": _reduce,
    "Reshape": _reshape,
    "Eltwise": lambda op, inputs, output: all(len(each.shape) in (1, 4) for each in inputs if each.constant),
    "ChannelShuffle": lambda op, inputs, output: (
        op.integer("group", 1) % 4 == 0 and output[-1] // op.integer("group", 1) % 4 == 0
    ),
    "GroupNorm": lambda op, inputs, output: output[-1] // op.integer("group_num", 32) % 4 == 0,
    "ExtractImagePatches": lambda op, inputs, output: inputs[0].shape[-1] % 4 == 0,
}


def require_runnable(op: KernelContext, inputs: Operands) -> None:
    """Refuses an operator that is placed on the GPU and cannot run there, since MACE aborts rather than fall back."""
    require(op.data_type == DataType.FLOAT, "the GPU has float kernels only")
    require(op.type not in ("Identity", "LpNorm", "MVNorm"), "the GPU kernel aborts or is unverified")
    shapes = [operand.shape for operand in inputs if not operand.constant] + op.declared_shapes
    require(all(len(shape) in (1, 2, 4) for shape in shapes), f"the shapes are {shapes}, expected rank 1, 2 or 4")
    require(op.type == "Eltwise" or not inputs[0].constant, "the GPU cannot take a constant as its data")
    if op.type in _CHECKS:
        op.call(_CHECKS[op.type], inputs)


@_CHECKS.register("Eltwise")
def _check_eltwise(op: KernelContext, inputs: Operands, *, type: int) -> None:
    require(type not in (Eltwise.EQUAL, Eltwise.NOT_EQUAL), "the GPU cannot compare")
    small, large = sorted([inputs[0].shape, inputs[-1].shape], key=lambda shape: (len(shape), sum(shape)))
    require(len(large) == 4, f"the larger operand has shape {large}, but the GPU kernel takes rank 4")
    batch, height, width, channels = large
    forms = (large, (channels,), (1, 1, 1, channels), (batch, 1, 1, channels), (batch, height, width, 1))
    require(
        small in forms and (small == large or small != (1, 1, 1, 1)), f"the GPU cannot broadcast {small} to {large}"
    )


@_CHECKS.register("Conv2D")
def _check_conv(op: KernelContext, inputs: Operands, *, dilations: Ints = (1, 1)) -> None:
    require(dilations[0] == 1 or inputs[1].shape[2] > 1, "the GPU cannot dilate a filter that has one row")


@_CHECKS.register("DepthwiseConv2d")
def _check_depthwise(op: KernelContext, inputs: Operands, *, strides: Ints) -> None:
    require(inputs[1].shape[0] == 1, f"the depthwise multiplier is {inputs[1].shape[0]}, but the GPU takes only 1")
    require(len(set(strides)) == 1, f"the strides are {strides}, but the GPU has one stride for both axes")


@_CHECKS.register("DepthwiseDeconv2d")
def _check_grouped_deconv(op: KernelContext, inputs: Operands, *, group: int = 1) -> None:
    require(inputs[1].shape[:2] == (1, group), "the GPU's groups must be single channels")


@_CHECKS.register("Deconv2D")
def _check_deconv(op: KernelContext, inputs: Operands, *, framework_type: int = 0, dim: Ints = ()) -> None:
    require(dim or framework_type != Framework.TENSORFLOW, "the GPU reads the output's shape from the argument 'dim'")


@_CHECKS.register("Pooling")
def _check_pool(op: KernelContext, inputs: Operands, *, dilations: Ints = (1, 1)) -> None:
    require(dilations == (1, 1), f"the dilations are {dilations}, but the GPU cannot dilate a pool")


@_CHECKS.register("Pad")
def _check_pad(op: KernelContext, inputs: Operands, *, paddings: Ints) -> None:
    require(not any(paddings[:2] + paddings[6:]), f"the GPU pads height and width only, not {paddings}")


@_CHECKS.register("Reduce")
def _check_reduce(op: KernelContext, inputs: Operands, *, axis: Ints, reduce_type: int = Reduce.MEAN) -> None:
    adds_channels = axis == (3,) and reduce_type in (Reduce.MEAN, Reduce.SUM)
    require(not adds_channels or inputs[0].shape[3] % 4 == 0, "the GPU adds in whatever pads the channels to 4")


@_CHECKS.register("Concat")
def _check_concat(op: KernelContext, inputs: Operands) -> None:
    require(not any(operand.constant for operand in inputs), "the GPU cannot join a constant")


@_CHECKS.register("ResizeNearestNeighbor")
def _check_nearest(
    op: KernelContext,
    inputs: Operands,
    *,
    size: Ints = (),
    height_scale: float = 0.0,
    coordinate_transformation_mode: int = 0,
) -> None:
    require(size or height_scale, "the GPU reads the size from its arguments")
    require(coordinate_transformation_mode < 2, f"the GPU lacks coordinate mode {coordinate_transformation_mode}")


@_CHECKS.register("DepthToSpace", "SpaceToDepth")
def _check_depth_to_space(op: KernelContext, inputs: Operands, *, block_size: int = 1, mode: str = "DCR") -> None:
    channels = inputs[0].shape[3] // (block_size**2 if op.type == "DepthToSpace" else 1)
    require(channels < 4 or channels % 4 == 0, f"the GPU needs under 4 channels or a multiple of 4, not {channels}")
    require(mode == "DCR" or block_size == 2, f"the GPU has the CRD order for blocks of 2 only, not {block_size}")
