"""Operators on the main diagonal of matrices."""

import numpy as np

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.table import reads, vector
from modelbuild.graph import Builder, Value, check_folded_size, decompositions
from modelbuild.graph.shapes import fixed_size


@reads("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def diagonal_matrix(
    g: Builder,
    diagonal: Value,
    k: Value | None = None,
    rows: Value | None = None,
    columns: Value | None = None,
    padding: Value | None = None,
    *,
    align: str = "",  # bears only on several diagonals
) -> Value:
    size = fixed_size(diagonal.dims, -1)
    dims = [size if given is None else max(size, *vector(given)) for given in (rows, columns)]
    blank = g.constant(0, diagonal.element) if padding is None else padding
    return set_diagonal(g, decompositions.broadcast_to(g, blank, dims), diagonal, k)


@reads("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(g: Builder, x: Value, diagonal: Value, k: Value | None = None, *, align: str = "") -> Value:
    rows, columns = _matrix_size(x, k)
    check_folded_size((rows, columns), np.dtype(bool))
    return g.Where(np.eye(rows, columns, dtype=bool), decompositions.unsqueeze(g, diagonal, [-1 - (rows > columns)]), x)


@reads("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonal_part(
    g: Builder, x: Value, k: Value | None = None, padding: Value | None = None, *, align: str = ""
) -> Value:
    rows, columns = _matrix_size(x, k)
    cells = g.Reshape(x, shape=(*x.dims[:-2], rows * columns))
    return decompositions.cut(g, cells, -1, 0, min(rows, columns) * (columns + 1), columns + 1)


def _matrix_size(x: Value, k: Value | None) -> tuple[int, int]:
    require(k is None or not any(vector(k)), "only the main diagonal is supported, expected k=0")
    return fixed_size(x.dims, -2), fixed_size(x.dims, -1)
