"""The builder that frontends use, and the outputs of a graph that has padded tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelbuild.graph import Builder, Operand, Source, Value
from modelbuild.graph.padding import propagation, shape_arithmetic
from modelbuild.graph.padding.lengths import Length, are_equal, as_scalar
from modelbuild.graph.padding.tensors import Padded, Sizes, filled, plain
from modelbuild.graph.structure import unique_name


class PaddingBuilder(Builder):
    """Also takes padded tensors and their shapes as operands."""

    def _applied(self, op: str, operands: Sequence[Operand], attrs: Mapping[str, Any]) -> Sequence[Value]:
        if {Padded, Sizes}.isdisjoint(map(type, operands)):
            return super()._applied(op, operands, attrs)
        values = self._values(op, operands)
        if any(isinstance(value, Padded) for value in values):
            values = [plain(self, value) if isinstance(value, Sizes) else value for value in values]
            return propagation.applied(self, op, values, attrs)
        results = shape_arithmetic.applied(self, op, values, attrs)
        return results or super()._applied(op, [plain(self, value) for value in values], attrs)


def add_outputs(g: Builder, outputs: Mapping[str, Value], taken: set[str]) -> None:
    """Adds outputs with zeros in their padding. After them come the counts, under names that are not `taken`."""
    for name, value in outputs.items():
        g.sources = (Source(name, "Identity"),)
        g.output(filled(g, value, 0), name)
    counts: dict[str, Length] = {}
    for name, value in outputs.items():
        if isinstance(value, Padded):
            count = next((count for count, length in counts.items() if are_equal(length, value.length)), None)
            if count is None:
                counts[count := unique_name(f"{name}_count", taken)] = value.length
                g.sources = (Source(name, "Identity"),)
                g.output(g.Cast(g.Reshape(as_scalar(g, value.length), shape=(1,)), to=np.int32), count)
            g.graph.metadata.valid = {**g.graph.metadata.valid, name: {"axis": value.axis, "count": count}}
