"""One signature of a .tflite file as a source model."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from modelbuild.base.errors import ModelError, listing
from modelbuild.formats.tflite.model import Tensor
from modelbuild.formats.tflite.reading import item
from modelbuild.frontends.dataflow import Walk
from modelbuild.frontends.outline import parameters_in
from modelbuild.frontends.source import Declared, Feeds, Outline
from modelbuild.frontends.table import Readers
from modelbuild.frontends.tflite.body import Body, Constants
from modelbuild.frontends.tflite.network import Network, distinct_names, load
from modelbuild.frontends.tflite.readers import reads
from modelbuild.frontends.tflite.scope import Scope
from modelbuild.frontends.tflite.tensors import element, rounded
from modelbuild.graph import Builder, Source, Value


def open_model(sources: Sequence[Path], custom: Readers, signature: str | None = None) -> "LiteModel":
    return LiteModel(load(sources[0], signature), reads.extended(custom))


class LiteModel:
    """Represents a signature. Its ports go by their keys, and a quantized one is float32."""

    lists_outputs = True

    def __init__(self, network: Network, readers: Readers) -> None:
        self._network, self._readers = network, readers
        self._constants = Constants(network.size)
        self._main = Body(network.main, network.names, self._constants)
        names = network.names
        self._carried = {names[state.before]: names[state.after] for state in network.states if state.is_carried}
        self._body_at = cache(self._body)

    def tensors(self) -> Sequence[str]:
        return self._network.names

    def find(self, name: str) -> str | None:
        return self._network.find(name)

    def declared(self, tensor: str) -> Declared:
        found = self._main.tensors[tensor]
        dims = tuple(size if size >= 0 else None for size in found.shape_signature or found.shape)
        return Declared(dims, element(found), self._carried.get(tensor))

    def inputs(self) -> Sequence[str]:
        return self._network.inputs

    def outputs(self) -> Sequence[str]:
        return self._network.outputs

    def loose_constants(self) -> Sequence[str]:
        return ()

    def outline(self) -> Outline:
        """Counts the parameters of the whole file, since a signature's loops and branches are subgraphs too."""
        tensors = (tensor for subgraph in self._network.model.subgraphs for tensor in subgraph.tensors)
        stored = {(tensor.name, id(tensor.data)): tensor for tensor in tensors if tensor.data is not None}
        count = sum(parameters_in(tensor.shape, element(tensor)) for tensor in stored.values())
        return Outline(dict.fromkeys(self._main.producers.values()), count, self.declared)

    def translate(self, g: Builder, feeds: Feeds, outputs: Sequence[str]) -> Sequence[Value]:
        scope = Scope(g, self._readers, self._main, self._body_at)
        values = Walk(g, scope, _Rounded(g, feeds, self._main.tensors), self._stored).run(self._main.producers, outputs)
        if complex_ := scope.imaginary.keys() & outputs:
            raise ModelError(f"the output {listing(sorted(complex_))} is complex, expected real numbers.")
        return values

    def _stored(self, name: str) -> Value | None:
        """Returns a constant, or the zeros that a variable tensor holds when it is not fed."""
        tensor = self._main.tensors[name]
        if not tensor.is_variable:
            return self._main.stored(name)
        return self._constants.zeros(tensor)

    def _body(self, index: int) -> Body:
        subgraph = item(self._network.model.subgraphs, index, "subgraph")
        names = distinct_names(enumerate(tensor.name for tensor in subgraph.tensors))
        return Body(subgraph, list(names.values()), self._constants)


class _Rounded:
    """Gives each feed as its tensor would hold it."""

    def __init__(self, g: Builder, feeds: Feeds, tensors: Mapping[str, Tensor]) -> None:
        self._g, self._feeds, self._tensors = g, feeds, tensors

    def __contains__(self, tensor: str) -> bool:
        return tensor in self._feeds

    def __getitem__(self, tensor: str) -> Value:
        self._g.sources = (Source(tensor, "Input"),)
        return rounded(self._g, self._feeds[tensor], self._tensors[tensor])
