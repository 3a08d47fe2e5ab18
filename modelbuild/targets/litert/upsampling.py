"""A 1x1 Conv of joined images, as in a feature pyramid, that reads an upsampled one at its first size.

This rule sees a channels-first graph.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from modelbuild.graph import Builder, Node, Value
from modelbuild.lowering.legalization import Action
from modelbuild.targets.litert import geometry

_MANY_CHANNELS = 64  # from which the products saved outweigh the Add


def action_for(node: Node) -> Action:
    if node.op_type != "Conv" or node.attrs["group"] > 1 or any(node.attrs["pads"]) or max(node.attrs["strides"]) > 1:
        return None
    x, weight, _ = node.operands
    is_plain = weight.is_constant and weight.quant_params is None and weight.encoding is None
    concat = x.made_by("Concat")
    if not (is_plain and weight.dims[2:] == (1, 1) and concat and concat.attrs["axis"] == 1 and x.sole_consumer):
        return None
    resizes = {index: resize for index, part in enumerate(concat.operands) if (resize := _upsampling(part))}
    if not 0 < len(resizes) < len(concat.operands):
        return None
    return partial(_conv_before_upsampling, concat.operands, resizes)


def _upsampling(x: Value) -> Node | None:
    """Returns the Resize that makes `x` by repeating pixels, if a Conv is quicker before it."""
    resize = x.made_by("Resize")
    times = resize and geometry.repeats(resize.operands[0].dims[2:], resize.attrs)
    return resize if times and math.prod(times) >= 4 and x.dims[1] >= _MANY_CHANNELS and x.sole_consumer else None


def _conv_before_upsampling(
    parts: Sequence[Value], resizes: Mapping[int, Node], g: Builder, x: Value, weight: Value, bias: Value, **_: Any
) -> Value:
    weights = g.apply("Split", weight, axis=1, sizes=[part.dims[1] for part in parts])
    others = [index for index in range(len(parts)) if index not in resizes]
    y = g.Conv(*(g.Concat(*(values[index] for index in others), axis=1) for values in (parts, weights)), bias)
    for index, resize in resizes.items():
        y = g.Add(y, *g.repeat(resize, g.Conv(*resize.operands, weights[index], np.zeros(bias.dims))))
    return y
