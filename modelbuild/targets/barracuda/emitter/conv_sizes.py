"""The sizes of a convolution, and those of other convolutions that do its work in fuller blocks.

Conv2D adds up one matrix product for each cell of its kernel, and a product fills its depth and its columns up to whole
blocks. None of these sizes needs a zero weight, so an infinity stays in the windows that hold it.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from modelbuild.base.arrays import Shape
from modelbuild.targets.barracuda import costs
from modelbuild.targets.barracuda.geometry import columns_reach_image

_DEEPEST_PIXEL = 128
_MOST_PIECES = 32  # of a kernel, since each takes layers of its own


class ConvSizes(NamedTuple):
    image: Shape
    kernel: Shape  # height, width, inputs, outputs
    strides: Shape = (1, 1)
    pads: Shape = (0, 0, 0, 0)  # top, left, bottom, right

    @property
    def result(self) -> Shape:
        height, width = (
            (self.image[1 + axis] + sum(self.pads[axis::2]) - self.kernel[axis]) // self.strides[axis] + 1
            for axis in (0, 1)
        )
        return self.image[0], height, width, self.kernel[3]

    @property
    def cells(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def product(self) -> tuple[int, int, int]:
        """The rows, depth and columns of the product for one cell."""
        return abs(math.prod(self.result[:3])), self.kernel[2], self.kernel[3]

    @property
    def cost(self) -> int:
        return costs.conv_cost(self.cells, *self.product)

    @property
    def phone_blocks(self) -> int:
        return self.cells * costs.square_blocks(*self.product)

    @property
    def reaches_image(self) -> bool:
        return columns_reach_image(self.image[2], self.kernel[1], self.strides[1], *self.pads[1::2])


@lru_cache
def with_other_pixels(plain: ConvSizes) -> ConvSizes | None:
    """Cuts the rows of the image and of the kernel into pixels of the cheapest other depth, if one suits phones too."""
    (batch, height, width, own), (top, left, bottom, right) = plain.image, plain.pads
    rows = [own * pixels for pixels in (width, plain.kernel[1], plain.strides[1], left, right)]

    def cut(depth: int) -> ConvSizes:
        width, span, step, left, right = (numbers // depth for numbers in rows)
        kernel = plain.kernel[0], span, depth, plain.kernel[3]
        return ConvSizes((batch, height, width, depth), kernel, (plain.strides[0], step), (top, left, bottom, right))

    others = (cut(depth) for depth in _divisors(math.gcd(*rows), _DEEPEST_PIXEL) if depth != own)
    fit = [sizes for sizes in others if sizes.phone_blocks <= plain.phone_blocks and sizes.reaches_image]
    return min(fit, key=lambda sizes: sizes.cost, default=None)


@lru_cache
def with_pieces_as_filters(plain: ConvSizes) -> ConvSizes | None:
    """Cuts the kernel into equal pieces that are filters of their own, if that and summing their results is cheaper."""

    def counts(span: int, stride: int) -> Iterator[int]:
        return (count for count in _divisors(span, _MOST_PIECES) if count == 1 or span // count % stride == 0)

    def cost(sizes: ConvSizes) -> int:
        pieces = plain.cells // sizes.cells
        return sizes.cost + costs.sum_cost(pieces, sizes.product[0], filters) if pieces > 1 else sizes.cost

    height, width, depth, filters = plain.kernel
    cuts = [
        plain._replace(kernel=(height // down, width // across, depth, down * across * filters))
        for down, across in product(*map(counts, plain.kernel, plain.strides))
        if down * across <= _MOST_PIECES
    ]
    best = min((sizes for sizes in cuts if sizes.reaches_image), key=cost, default=plain)
    return None if best == plain else best


def _divisors(number: int, most: int) -> Iterator[int]:
    return (divisor for divisor in range(1, min(number, most) + 1) if number % divisor == 0)
