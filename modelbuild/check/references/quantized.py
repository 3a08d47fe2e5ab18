"""The source's outputs on random inputs, allowing for what quantizing costs on them.

Random inputs drive tensors past the ranges that were calibrated, so a right uint8 artifact may be far from its source.
The QDQ graph is as far from the float graph. With that difference added, a fault in reading the source still shows.
"""

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.check.noise import finite_difference
from modelbuild.check.references.choice import Compute
from modelbuild.check.references.core import GraphReference
from modelbuild.graph import Graph

_AGREEMENT = 1e-4  # of an output's largest magnitude


class Allowance:
    """What the QDQ graph adds to each output of the float graph."""

    def __init__(self, graph: Graph, qdq: Graph) -> None:
        names = [value.label for value in graph.fetches]
        self._exact, self._quantized = GraphReference(graph, names), GraphReference(qdq, names)

    def added_to(self, source: Compute) -> Compute:
        def compute(feeds: Arrays) -> Arrays:
            exact, quantized = self._exact.run(feeds), self._quantized.run(feeds)
            return {name: _moved(result, exact[name], quantized[name]) for name, result in source(feeds).items()}

        return compute

    def least_errors(self, samples: list[Arrays]) -> dict[str, float]:
        """Measures each float output's error on the sample where it is least, relative to the largest output."""
        runs = [(self._exact.run(feeds), self._quantized.run(feeds)) for feeds in samples]
        found = {}
        for name in (name for name, result in runs[0][0].items() if result.dtype.kind == "f"):
            errors = [np.linalg.norm(finite_difference(quantized[name], exact[name])) for exact, quantized in runs]
            largest = max(np.linalg.norm(finite_difference(quantized[name], np.zeros(()))) for _, quantized in runs)
            found[name] = float(min(errors) / largest) if largest else 0.0
        return found


def _moved(result: Array, exact: Array, quantized: Array) -> Array:
    if result.shape != exact.shape:
        return result
    if result.dtype.kind != "f":
        return np.where(result == exact, quantized, result)
    # Where the two float results agree, their own rounding must not be left over beside an output of zeros.
    agree = np.isclose(result, exact, rtol=0, atol=_AGREEMENT * np.abs(exact[np.isfinite(exact)]).max(initial=0))
    moved = np.where(agree & np.isfinite(quantized), quantized, result + finite_difference(quantized, exact))
    return np.asarray(moved, result.dtype)
