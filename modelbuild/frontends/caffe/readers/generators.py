"""Layers that make a tensor from shapes alone: SSD's PriorBox, and DummyData."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from modelbuild.base.errors import ModelError, require
from modelbuild.frontends.caffe.readers.table import Repeated, T, reads, several
from modelbuild.graph import Builder, Value, check_folded_size, decompositions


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
    """Returns `[1, 2, 4 * boxes]`: each box's corners as fractions of the image, then their variances."""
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
    """Returns the aspect ratios other than 1, each once."""
    ratios = [1.0]
    for ratio in given:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios[1:]


def _sizes(smallest: tuple[float, ...], largest: tuple[float, ...], ratios: list[float]) -> list[tuple[float, float]]:
    """Returns the width and height of each box of a cell."""
    require(len(largest) in (0, len(smallest)), f"max_size has {len(largest)} entries, expected {len(smallest)}")
    sizes = []
    for index, side in enumerate(smallest):
        sizes.append((side, side))
        if largest:
            sizes.append((math.sqrt(side * largest[index]), math.sqrt(side * largest[index])))
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
    return sizes


@reads("DummyData")
def dummy_data(
    g: Builder,
    *,
    data_filler: Repeated[Mapping[str, Any]] = (),
    shape: Repeated[Mapping[str, Repeated[int]]] = (),
    num: Repeated[int] = (),
    channels: Repeated[int] = (),
    height: Repeated[int] = (),
    width: Repeated[int] = (),
    output_count: int,
) -> list[Value]:
    def for_each_top(name: str, field: Repeated[T]) -> tuple[T, ...]:
        given = several(field)
        require(len(given) in (1, output_count), f"{name} is given {len(given)} times, expected once or for each top")
        return given if len(given) == output_count else given * output_count

    if several(num):
        sizes = {"num": num, "channels": channels, "height": height, "width": width}
        shapes = list(zip(*map(for_each_top, sizes, sizes.values()), strict=True))
    else:
        shapes = [several(given.get("dim", ())) for given in for_each_top("shape", shape)]
    require(all(size > 0 for dims in shapes for size in dims), f"the shapes are {shapes}, expected sizes above 0")
    fillers = for_each_top("data_filler", data_filler or {})
    return [_filled(g, dims, filler) for dims, filler in zip(shapes, fillers, strict=True)]


def _filled(g: Builder, dims: tuple[int, ...], filler: Mapping[str, Any]) -> Value:
    kind = filler.get("type", "constant")
    constant = decompositions.broadcast_to(g, g.constant(filler.get("value", 0), np.float32), dims)
    if kind == "constant":
        return constant
    if kind == "uniform":
        return g.RandomUniformLike(constant, low=filler.get("min", 0), high=filler.get("max", 1))
    if kind == "gaussian":
        require(filler.get("sparse", -1) < 0, "a sparse filler is not supported")
        return g.RandomNormalLike(constant, mean=filler.get("mean", 0), scale=filler.get("std", 1))
    raise ModelError(f"the filler is {kind!r}, expected 'constant', 'gaussian' or 'uniform'")
