"""Padding, dilation and groups that were written out around a convolution."""

from collections.abc import Sequence

import numpy as np

from modelbuild.base.arrays import Shape
from modelbuild.fusion.forms import x
from modelbuild.graph import Builder, Node, Value
from modelbuild.graph.operators.elementwise import PLAIN_ACTIVATIONS
from modelbuild.graph.patterns import Constant, Each, Wildcard, op
from modelbuild.graph.rules import fuses

weight, bias, block = Wildcard("weight"), Wildcard("bias"), Wildcard("block")
_zeros_around = op.Pad(x, pads=Wildcard("pads"), mode="constant", value=0.0).shared()


@fuses(op.Conv(_zeros_around, weight, bias))
def padded_conv(g: Builder, x: Value, weight: Value, bias: Value, pads: Shape) -> Value | None:
    """Folds zeros around the spatial axes into the convolution's own padding."""
    total = _with_own_pads(g.replacing, pads)
    return g.again(x, weight, bias, pads=total) if total else None


@fuses(op.MaxPool(_zeros_around, dilations=(1, 1)))
def padded_max_pool(g: Builder, x: Value, pads: Shape) -> Value | None:
    """Folds a Pad of zeros into a MaxPool of rectified values, over which zeros never win."""
    total, rectifier = _with_own_pads(g.replacing, pads), x.made_by("Relu", "Clip")
    if not total or rectifier is None or rectifier.attrs.get("low", 0) < 0:
        return None
    return g.again(x, pads=total) if np.less(total, g.replacing.attrs["kernel_shape"] * 2).all() else None


def _with_own_pads(node: Node, pads: Shape) -> Shape:
    """Returns a window's padding plus a Pad's; nothing if the Pad touches the batch or the channels."""
    befores, afters = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    if any(befores[:2] + afters[:2]):
        return ()
    return tuple(own + more for own, more in zip(node.attrs["pads"], befores[2:] + afters[2:], strict=True))


_in_blocks = op.SpaceToBatch(x, block=block, pads=Wildcard("pads")).shared()
_plain_conv = op.Conv(_in_blocks, weight, bias, strides=(1, 1), pads=(0, 0, 0, 0), dilations=(1, 1)).named("conv")


@fuses(op.BatchToSpace(_plain_conv, block=block, crops=Wildcard("crops")))
def dilated_conv(
    g: Builder, x: Value, weight: Value, bias: Value, conv: Node, block: Shape, pads: Shape, crops: Shape
) -> Value:
    """Fuses SpaceToBatch, a convolution and BatchToSpace, which is how TensorFlow writes dilation."""
    margins = np.subtract(pads, crops)
    (dilated,) = g.repeat(conv, x, weight, bias, dilations=block, pads=np.maximum(margins, 0))
    starts, ends = np.maximum(-margins[:2], 0), dilated.dims[2:] + np.minimum(margins[2:], 0)
    return g.Slice(dilated, axes=(2, 3), starts=starts, ends=ends)


_channels = op.Split(x, axis=1) | op.Slice(x, axes=(1,), steps=(1,))
_branch = op.Conv(_channels, Constant("weight"), Constant("bias")).named("conv")
_activation = op[(*PLAIN_ACTIVATIONS, "Clip", "Elu", "Gelu", "HardSigmoid", "LeakyRelu", "Selu", "Swish")]


@fuses(op.Concat(Each(_branch), axis=1), op.Concat(Each(_activation(_branch).named("activation")), axis=1))
def grouped_conv(
    g: Builder,
    x: Sequence[Value],
    weight: Sequence[Value],
    bias: Sequence[Value],
    conv: Sequence[Node],
    activation: Sequence[Node] = (),
) -> Value | None:
    """Fuses like convolutions on equal, consecutive runs of a tensor's channels, joined in that order, into groups.

    An activation that ends every branch then follows the whole.
    """
    first, width = conv[0], conv[0].operands[0].dims[1]
    alike = all(node.attrs == first.attrs and node.operands[1].dims == weight[0].dims for node in conv)
    in_order = [_first_channel(node.operands[0]) for node in conv] == list(range(0, x[0].dims[1], width))
    if not alike or not in_order or len(set(x)) > 1 or any(value.quant_params for value in weight):
        return None
    if any((node.op_type, node.attrs) != (activation[0].op_type, activation[0].attrs) for node in activation):
        return None
    joined = (g.Concat(*parts, axis=0) for parts in (weight, bias))
    (grouped,) = g.repeat(first, x[0], *joined, group=first.attrs["group"] * len(conv))
    return g.repeat(activation[0], grouped)[0] if activation else grouped


def _first_channel(part: Value) -> int:
    cut = part.producer
    assert cut is not None
    return int(cut.attrs["starts"][0] if cut.op_type == "Slice" else sum(cut.attrs["sizes"][: part.position]))


RULES = (padded_conv, padded_max_pool, dilated_conv, grouped_conv)
