"""How a float constant is stored in fewer bits.

An encoding is only advice. The constant holds its floats whatever becomes of it, so a pass that drops an encoding, or a
target that ignores it, loses size and speed but computes the same.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import require
from modelbuild.base.frozen import frozen_by_identity
from modelbuild.graph.quant_params import QuantParams
from modelbuild.graph.shapes import permuted, shown, with_rank


@frozen_by_identity
class Encoding:
    """Defines `float = scale * (stored - zero_point)`. Make one with `Encoding.of`."""

    element: str  # float16, int8, uint8, int4 or uint4
    scale: Array  # float32, of the constant's rank. Along an axis it has one entry, or one for each block
    zero_point: Array  # in the shape of `scale`, and of the stored values' type; 4 bits are held in 8
    blocks: Shape  # the length of a block along each axis; the last block may be shorter
    dynamic: bool = False  # whether products with these weights quantize their input to 8 bits at run time

    @classmethod
    def of(
        cls,
        element: str,
        dims: Shape,
        scale: ArrayLike = 1,
        zero_point: ArrayLike = 0,
        *,
        blocks: Shape = (),
        dynamic: bool = False,
    ) -> Encoding:
        """Describes a constant of shape `dims`. The parameters broadcast against it, or against its blocks."""
        blocks, held = blocks or (1,) * len(dims), element.replace("int4", "int8")
        scales, zero_points = np.broadcast_arrays(np.asarray(scale, np.float32), np.asarray(zero_point).astype(held))
        shape, counts = with_rank(scales.shape, len(dims)), [-(-n // b) for n, b in zip(dims, blocks, strict=True)]
        fits = len(shape) == len(dims) and all(found in (1, n) for found, n in zip(shape, counts, strict=True))
        require(fits, lambda: f"the scales have shape {shown(scales.shape)}, expected {shown(counts)}")
        blocks = tuple(block if count > 1 else 1 for block, count in zip(blocks, shape, strict=True))
        return cls(element, scales.reshape(shape), zero_points.reshape(shape), blocks, dynamic)

    @classmethod
    def of_params(cls, params: QuantParams, dims: Shape, *, dynamic: bool = False) -> Encoding:
        shape = [-1 if axis == params.axis else 1 for axis in range(len(dims))]
        scale, zero_point = params.scale.reshape(shape), params.zero_point.reshape(shape)
        return cls.of(zero_point.dtype.name, dims, scale, zero_point, dynamic=dynamic)

    @property
    def bits(self) -> int:
        return 4 if self.element.endswith("int4") else 8 * self.zero_point.itemsize

    @property
    def axes(self) -> Shape:
        """Returns the axes along which the parameters vary."""
        return tuple(axis for axis, count in enumerate(self.scale.shape) if count > 1)

    def decode(self, stored: Array) -> Array:
        floats = stored.astype(np.float32, order="C")
        if self.zero_point.any():
            floats -= self.spread(self.zero_point, stored.shape)
        floats *= self.spread(self.scale, stored.shape)
        return floats

    def encode(self, floats: Array) -> Array:
        """Returns the stored values, of floats that the encoding can hold."""
        steps = floats / self.spread(np.where(self.scale, self.scale, np.float32(1)), floats.shape)
        if self.element != "float16":
            np.rint(steps, out=steps)
            steps += self.spread(self.zero_point, floats.shape)
        return steps.astype(self.zero_point.dtype)

    def spread(self, entries: Array, dims: Shape) -> Array:
        """Returns scales or zero points, repeated within each block so that they broadcast against the constant."""
        for axis, block in enumerate(self.blocks):
            if block > 1:
                entries = entries.take(np.arange(dims[axis]) // block, axis)
        return entries

    def mapped(self, move: Callable[[Array], Array]) -> Encoding:
        """Returns the encoding with a function applied to its scales and to its zero points."""
        return replace(self, scale=move(self.scale), zero_point=move(self.zero_point))

    def transposed(self, perm: Shape) -> Encoding:
        return replace(self.mapped(lambda entries: entries.transpose(perm)), blocks=permuted(self.blocks, perm))

    def reshaped(self, old: Shape, new: Shape) -> Encoding | None:
        """Returns the encoding of the reshaped constant, if the axes along which it varies survive."""
        places = {(math.prod(new[:axis]), size): axis for axis, size in enumerate(new)}
        shape, blocks = [1] * len(new), [1] * len(new)
        for axis in self.axes:
            if (place := places.get((math.prod(old[:axis]), old[axis]))) is None:
                return None
            shape[place], blocks[place] = self.scale.shape[axis], self.blocks[axis]
        return replace(self.mapped(lambda entries: entries.reshape(shape)), blocks=tuple(blocks))

    def taken(self, axis: int, indices: Array) -> Encoding | None:
        """Returns the encoding of the entries at a list of indices, unless that breaks up blocks."""
        if axis not in self.axes:
            return self
        block, owners = self.blocks[axis], indices // self.blocks[axis]
        if not np.array_equal(owners[::block].repeat(block)[: len(owners)], owners):
            return None
        return self.mapped(lambda entries: entries.take(owners[::block], axis))

    def scaled(self, factors: Array) -> Encoding | None:
        """Returns the encoding of the constant times `factors`, unless they vary within blocks."""
        if factors.min() == factors.max():
            factors = np.asarray(factors.max())
        factors = factors.reshape(with_rank(factors.shape, self.scale.ndim))
        if any(count > 1 and block > 1 for count, block in zip(factors.shape, self.blocks, strict=True)):
            return None
        with np.errstate(all="ignore"):
            scale = np.asarray(self.scale * factors, np.float32)
        is_usable = ((abs(scale) >= np.finfo(np.float32).tiny) | (scale == 0)).all() and np.isfinite(scale).all()
        zero_point = np.broadcast_to(self.zero_point, scale.shape)
        return replace(self, scale=scale, zero_point=zero_point) if is_usable else None
