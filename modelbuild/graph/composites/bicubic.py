"""TensorFlow's bicubic resize, which differs from ONNX's by taking its weights from a table."""

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import resampling
from modelbuild.graph.builder import Builder
from modelbuild.graph.composite import composite
from modelbuild.graph.structure import Value
from modelbuild.graph.table import OperatorKind

_TABLE_SIZE = 1024


@composite("TableBicubic", OperatorKind.SPATIAL)
def table_bicubic(g: Builder, x: Value, *, size: Shape, coordinates: str) -> Value:
    """Resizes an image. `coordinates` is "asymmetric", "align_corners" or "half_pixel", which has another kernel."""
    rows, columns = (_matrix(old, new, coordinates) for old, new in zip(x.dims[2:], size, strict=True))
    tall = g.MatMul(g.Transpose(g.MatMul(x, columns), perm=(0, 1, 3, 2)), rows)
    return g.Transpose(tall, perm=(0, 1, 3, 2))


def tensorflow_positions(old: int, new: int, coordinates: str) -> Array:
    """Returns exactly where TensorFlow's resizes read each cell of an axis. Half-pixel positions are 0.5 too high."""
    corners = int(coordinates == "align_corners" and new > 1)
    step = np.float32(old - corners) / np.float32(new - corners)
    return np.asarray((np.arange(new, dtype=np.float32) + np.float32(coordinates == "half_pixel") / 2) * step)


def _matrix(old: int, new: int, coordinates: str) -> Array:
    is_centred = coordinates == "half_pixel"
    exact = tensorflow_positions(old, new, coordinates) - np.float32(is_centred) / 2
    cells, entries = np.divmod(np.rint(exact * _TABLE_SIZE).astype(np.int64), _TABLE_SIZE)
    cubic_a = -0.5 if is_centred else -0.75
    _, table = resampling.taps(1, _TABLE_SIZE, mode="cubic", coordinates="asymmetric", cubic_a=cubic_a)
    indices, weights = cells + np.arange(-1, 3)[:, None], table[:, entries]
    if is_centred:
        weights *= (indices >= 0) & (indices < old)
        weights /= weights.sum(axis=0)
    return resampling.matrix(old, np.clip(indices, 0, old - 1), weights)
