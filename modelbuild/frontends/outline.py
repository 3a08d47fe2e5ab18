"""What a model's file holds, as far as that can be told without translating it."""

import math
from collections.abc import Mapping, Sequence

from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.frontends.source import Declared, Feeds, Outline, SourceNode
from modelbuild.graph import Builder, Value

_INDEX_TYPES = ("bool", "int32", "int64", "string", "uint32", "uint64")


def parameters_in(dims: Sequence[int], element: str) -> int:
    """Counts the parameters in a stored tensor. Scalars, shapes, indices and masks are none."""
    return math.prod(dims) if dims and element not in _INDEX_TYPES and min(dims) > 0 else 0


@frozen
class UnreadModel:
    """Represents a model that can be outlined, but that `obstacle` keeps from being translated."""

    fed: Mapping[str, Declared]
    made: Mapping[str, Declared]
    layers: Sequence[tuple[str, str]]  # the name and operator of each
    parameters: int | None
    obstacle: ModelError
    lists_outputs = True

    def tensors(self) -> Sequence[str]:
        return [*self.fed, *self.made]

    def find(self, name: str) -> str | None:
        return name  # whatever is asked for, the answer is the obstacle

    def declared(self, tensor: str) -> Declared:
        return self.fed.get(tensor) or self.made.get(tensor, Declared())

    def inputs(self) -> Sequence[str]:
        return list(self.fed)

    def outputs(self) -> Sequence[str]:
        return list(self.made)

    def loose_constants(self) -> Sequence[str]:
        return ()

    def outline(self) -> Outline:
        """Has each layer lead from the inputs to the outputs, since none can be counted anyway."""
        nodes = [SourceNode(name, operator, self.inputs(), self.outputs(), None) for name, operator in self.layers]
        return Outline(nodes, self.parameters, self.declared)

    def translate(self, g: Builder, feeds: Feeds, outputs: Sequence[str]) -> Sequence[Value]:
        raise self.obstacle
