"""Operators that trade space for channels or for batch."""

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.operands import from_core, starts_then_ends, to_core, vector
from modelbuild.frontends.tensorflow.readers.table import reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import shown


@reads("DepthToSpace")
def depth_to_space(g: Builder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    return from_core(g, g.DepthToSpace(to_core(g, x, data_format), blocksize=block_size), data_format)


@reads("SpaceToDepth")
def space_to_depth(g: Builder, x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    return from_core(g, g.SpaceToDepth(to_core(g, x, data_format), blocksize=block_size), data_format)


@reads("SpaceToBatchND", "BatchToSpaceND")
def across_batch(g: Builder, x: Value, block_shape: Value, margins: Value, *, op: str) -> Value:
    # For each axis after the batch: the block's size, and the margins before and after.
    amounts = starts_then_ends(margins)
    axes = list(zip(vector(block_shape), amounts[: block_shape.size], amounts[block_shape.size :], strict=True))
    whole = (1, 0, 0)
    axes += [whole] * (x.rank - 1 - len(axes))
    require(len(axes) in (2, 3) and whole in (axes[0], axes[-1]), f"the blocks do not tile an image {shown(x.dims)}")
    is_signal, data_format = x.rank == 3, "NHWC" if axes[-1] == whole else "NCHW"
    spatial = axes[:-1] if data_format == "NHWC" else axes[1:]
    height = [data_format.index("H")]
    image = decompositions.unsqueeze(g, x, height) if is_signal else x
    block, befores, afters = zip(*[whole] * is_signal, *spatial, strict=True)
    image = to_core(g, image, data_format)
    if op == "SpaceToBatchND":
        image = g.SpaceToBatch(image, block=block, pads=befores + afters)
    else:
        image = g.BatchToSpace(image, block=block, crops=befores + afters)
    image = from_core(g, image, data_format)
    return decompositions.squeeze(g, image, height) if is_signal else image


@reads("SpaceToBatch", "BatchToSpace")
def across_batch_by_squares(g: Builder, x: Value, margins: Value, *, op: str, block_size: int) -> Value:
    return across_batch(g, x, g.constant([block_size] * 2), margins, op=f"{op}ND")
