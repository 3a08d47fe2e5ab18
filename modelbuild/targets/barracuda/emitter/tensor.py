"""Tensors of any rank, held in Barracuda's four axes."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.frozen import frozen_by_identity

# Which of N, H, W and C the axes of each rank become.
PLACES = {0: (), 1: (0,), 2: (0, 3), 3: (0, 2, 3), 4: (0, 1, 2, 3)}


@frozen_by_identity
class LayerOutput:
    """A row-major array. Its layer may hold it in any four sizes, so reshaping costs nothing until one is needed."""

    dims: Shape
    layer: str = ""
    held: Shape = ()
    content: Array | None = None  # a constant has no layer until one reads it

    @classmethod
    def constant(cls, content: ArrayLike) -> Self:
        array = np.asarray(content)
        return cls(array.shape, content=array)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def array(self) -> Array:
        assert self.content is not None, "the rules admit only constants here"
        return self.content.reshape(self.dims)

    def reshaped(self, *dims: int) -> Self:
        return type(self)(dims, self.layer, self.held, self.content)


def folded(dims: Shape) -> Shape:
    """Folds any shape to `[N, H, W, C]`. Above rank 4, the axes between the first and the last two share H."""
    if len(dims) > 4:
        return (dims[0], math.prod(dims[1:-2]), *dims[-2:])
    sizes = dict(zip(PLACES[len(dims)], dims, strict=True))
    return tuple(sizes.get(place, 1) for place in range(4))
