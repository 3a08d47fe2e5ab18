"""Results whose length depends on the data, as a graph gives them: padded with zeros, beside a count."""

from collections.abc import Sequence

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import require
from modelbuild.graph import Graph


class Padding:
    """Brings a framework's results to the form of the graph's `outputs`."""

    def __init__(self, graph: Graph, outputs: Sequence[str]) -> None:
        self._outputs, self._valid = outputs, graph.metadata.valid
        self._values = {value.label: value for value in graph.fetches}
        counted = {entry["count"]: name for name, entry in self._valid.items()}
        self.source_outputs = list(dict.fromkeys(counted.get(name, name) for name in outputs))  # no source has a count

    def applied_to(self, results: Arrays) -> Arrays:
        padded = dict(results)
        for name in (name for name in results if name in self._valid):
            tensor, axis, count = results[name], self._valid[name]["axis"], self._values[self._valid[name]["count"]]
            length, most = tensor.shape[axis], self._values[name].dims[axis]
            require(length <= most, f"the source gives {length} entries in {name!r}, expected at most {most}")
            padded[name] = np.pad(tensor, [(0, (most - length) * (each == axis)) for each in range(tensor.ndim)])
            padded[count.label] = np.full(count.dims, length, count.element)
        return {name: padded[name] for name in self._outputs}
