"""SSD's PriorBox, which depends on shapes alone and so is a constant."""

import math

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.caffe.readers.table import Repeated, reads, several
from modelbuild.graph import Builder, Value
from modelbuild.graph.builder import check_folded_size


@reads("PriorBox")
def prior_box(
    g: Builder,
    features: Value,
    image: Value,
    *,
    min_size: Repeated[float],
    max_size: Repeated[float] = (),
    aspect_ratio: Repeated[float] = (),
    flip: bool = True,
    clip: bool = False,
    variance: Repeated[float] = 0.1,
    img_size: int = 0,
    img_h: int = 0,
    img_w: int = 0,
    step: float = 0.0,
    step_h: float = 0.0,
    step_w: float = 0.0,
    offset: float = 0.5,
) -> Value:
    """`[1, 2, 4 * boxes]`: each box's corners as fractions of the image, then their variances."""
    require(len(several(variance)) in (1, 4), f"variance={variance} has the wrong length, expected 1 or 4 entries")
    (rows, columns), (height, width) = features.dims[2:], image.dims[2:]
    extent = np.array([img_w or img_size or width, img_h or img_size or height], np.float64)
    steps = [step_w or step or extent[0] / columns, step_h or step or extent[1] / rows]
    halves = np.array(_sizes(several(min_size), several(max_size), _ratios(several(aspect_ratio), flip))) / 2
    check_folded_size((2, rows, columns, len(halves), 4), halves.dtype)
    centres = (np.stack(np.meshgrid(range(columns), range(rows)), axis=-1)[:, :, None] + offset) * steps
    corners = np.concatenate([(centres - halves) / extent, (centres + halves) / extent], axis=-1)
    corners = corners.clip(0, 1) if clip else corners
    return g.constant(np.stack([corners, np.broadcast_to(variance, corners.shape)]).reshape(1, 2, -1))


def _ratios(given: tuple[float, ...], flip: bool) -> list[float]:
    """The aspect ratios other than 1, each once."""
    ratios = [1.0]
    for ratio in given:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios[1:]


def _sizes(smallest: tuple[float, ...], largest: tuple[float, ...], ratios: list[float]) -> list[tuple[float, float]]:
    """The width and height of each box of a cell."""
    require(len(largest) in (0, len(smallest)), f"max_size has {len(largest)} entries, expected {len(smallest)}")
    sizes = []
    for index, side in enumerate(smallest):
        sizes.append((side, side))
        if largest:
            sizes.append((math.sqrt(side * largest[index]), math.sqrt(side * largest[index])))
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
    return sizes
