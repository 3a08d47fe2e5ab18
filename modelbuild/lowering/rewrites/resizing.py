"""Resizing, in whichever form a runtime has, or from first principles."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Builder, Value, resampling
from modelbuild.graph.sampling import resample
from modelbuild.lowering.rewrites.standard import standard

_SAME_WEIGHT = 2e-5  # positions are computed in float32, so equal forms differ by a few of its steps


def resize_taps(
    sizes: Shape, *, size: Shape, scales: tuple[float, ...] = (), **attrs: Any
) -> list[tuple[Array, Array]]:
    """Returns the taps of a Resize along the height and the width, for an input of these two sizes."""
    return [
        resampling.taps(old, new, scale=scale, **attrs)
        for old, new, scale in zip(sizes, size, scales or (None, None), strict=True)
    ]


def resizes_alike(sizes: Shape, attrs: Mapping[str, Any], **other: Any) -> bool:
    """Returns whether a Resize of an input of this height and width gives the same numbers with `other` attributes."""
    pairs = zip(sizes, resize_taps(sizes, **attrs), resize_taps(sizes, size=attrs["size"], **other), strict=True)
    return all(
        all(map(np.array_equal, ours, theirs))
        or np.allclose(resampling.matrix(old, *ours), resampling.matrix(old, *theirs), rtol=0, atol=_SAME_WEIGHT)
        for old, ours, theirs in pairs
    )


@standard("Resize")
def resize_by_gather(g: Builder, x: Value, **attrs: Any) -> Value:
    for axis, taps in enumerate(resize_taps(x.dims[2:], **attrs), start=2):
        x = resample(g, x, axis, *taps)
    return x


standard("AntialiasedResize")(partial(resize_by_gather, antialias=True))
