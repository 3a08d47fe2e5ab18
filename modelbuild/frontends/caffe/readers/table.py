"""The table of Caffe readers, and what several of them need."""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import require
from modelbuild.frontends.caffe.fillers import NO_WEIGHTS, WRONG_FILE, Filler
from modelbuild.frontends.table import Readers
from modelbuild.graph import Builder, Value
from modelbuild.graph.shapes import integers, shown

T = TypeVar("T")
Repeated: TypeAlias = T | tuple[T, ...]

# Fillers reach the readers in place of missing blobs, and the others are a choice of kernels or of logging.
_FILLERS = ("filler", "weight_filler", "bias_filler", "scale_filler")
_NO_EFFECT = ("engine", "force_nd_im2col", "debug_info")

reads = Readers(on_request=["blob_count", "output_count", *_FILLERS, *_NO_EFFECT])


def several(field: Repeated[T]) -> tuple[T, ...]:
    """Returns a repeated field, which arrives as a bare value if it was given once."""
    return field if isinstance(field, tuple) else (field,)


def learnt(g: Builder, blobs: Sequence[Value | Filler], *shapes: Sequence[int]) -> list[Value]:
    """Returns a layer's blobs in the shapes that the prototxt implies. Old files pad shapes with ones."""
    require(blobs or not shapes, f"{NO_WEIGHTS}. {WRONG_FILE}")
    wanted = [integers(dims) for dims in shapes]
    values = [g.constant(blob.fill(wanted[at])) if isinstance(blob, Filler) else blob for at, blob in enumerate(blobs)]
    fits = [_wide(blob.dims) for blob in values] == list(map(_wide, wanted))
    stored, implied = (" and ".join(map(shown, listed)) for listed in ([blob.dims for blob in values], wanted))
    require(fits, f"the caffemodel's weights are {stored}, which do not fit: the prototxt implies {implied}")
    return [g.Reshape(blob, shape=dims) for blob, dims in zip(values, wanted, strict=True)]


def _wide(dims: Shape) -> Shape:
    return tuple(size for size in dims if size != 1)
