"""DummyData, whose tops are what a filler gives."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from modelbuild.base.errors import ModelError, require
from modelbuild.frontends.caffe.readers.table import Repeated, reads, several
from modelbuild.graph import Builder, Value, decompositions

T = TypeVar("T")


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
