"""Fillers, which give a layer its parameters where the caffemodel has none for it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import require
from modelbuild.base.frozen import frozen
from modelbuild.graph import check_folded_size
from modelbuild.graph.shapes import shown

NO_WEIGHTS = "the caffemodel has no weights for it"
WRONG_FILE = "Give the one that belongs to this prototxt"

WEIGHTED = ("Convolution", "ConvolutionDepthwise", "Deconvolution", "DepthwiseConvolution", "Embed", "InnerProduct")


@frozen
class Filler:
    """Stands for a blob until a reader knows its shape."""

    fields: Mapping[str, Any]

    def fill(self, dims: Shape) -> Array:
        kind = self.fields.get("type", "constant")
        require(kind in ("constant", "bilinear"), f"{NO_WEIGHTS}, and its {kind!r} filler is random. {WRONG_FILE}")
        check_folded_size(dims, np.dtype(np.float32))
        return np.full(dims, self.fields.get("value", 0) if kind == "constant" else _bilinear(dims), np.float32)


def fillers_of(op: str, attributes: Mapping[str, Any], bottoms: int) -> list[Filler]:
    """Returns a filler for each of a layer's blobs.

    A weight with no filler of its own gets none. Caffe would make it zero, which only a wrong caffemodel leads to.
    """

    def filler(field: str, default: float = 0.0) -> list[Filler]:
        return [Filler(attributes.get(field, {"value": default}))]

    if op in WEIGHTED and "weight_filler" in attributes:
        return filler("weight_filler") + filler("bias_filler") * bool(attributes.get("bias_term", True))
    defaults = {
        "Bias": filler("filler") * (bottoms == 1),
        "Normalize": filler("scale_filler", 1.0),
        "PReLU": filler("filler", 0.25),
        "Scale": filler("filler", 1.0) * (bottoms == 1) + filler("bias_filler") * bool(attributes.get("bias_term")),
    }
    return defaults.get(op, [])


def _bilinear(dims: Shape) -> Array:
    require(
        len(dims) == 4 and dims[2] == dims[3], f"a bilinear filler has shape {shown(dims)}, expected square kernels"
    )
    size, factor = dims[3], math.ceil(dims[3] / 2)
    centred = size == 2 * factor - factor % 2
    require(centred, f"{NO_WEIGHTS}, and versions of Caffe differ on a bilinear filler of size {size}. Save the net")
    ramp = 1 - np.abs(np.arange(size) - (size - 1) / 2) / factor
    return np.outer(ramp, ramp)
