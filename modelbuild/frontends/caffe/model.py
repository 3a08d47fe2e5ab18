"""A prototxt and its caffemodel as a source model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.formats.protobuf import wire
from modelbuild.frontends.caffe.fillers import WEIGHTED, Filler
from modelbuild.frontends.caffe.net import CaffeNet, attributes_of
from modelbuild.frontends.caffe.readers import reads
from modelbuild.frontends.caffe.spec import is_prototxt
from modelbuild.frontends.caffe.weights import Blob, layer_weights, read_weights
from modelbuild.frontends.dataflow import Walk
from modelbuild.frontends.source import Declared, Feeds, Outline, SourceNode
from modelbuild.frontends.table import Readers
from modelbuild.graph import Builder, Value


class CaffeModel:
    lists_outputs = False

    def __init__(self, net: CaffeNet, weights: Sequence[list[Blob]], readers: Readers) -> None:
        self._net, self._readers = net, readers
        self._weights = {top: blobs for node, blobs in zip(net.nodes, weights, strict=True) for top in node.outputs}

    def tensors(self) -> Sequence[str]:
        return [*self._net.inputs, *self._net.producers]

    def find(self, name: str) -> str | None:
        return self._net.find(name)

    def declared(self, tensor: str) -> Declared:
        return self._net.declared.get(tensor, Declared())

    def inputs(self) -> Sequence[str]:
        return list(self._net.inputs)

    def outputs(self) -> Sequence[str]:
        read = {tensor for node in self._net.nodes for tensor in node.inputs}
        return [tensor for tensor in self._net.producers if tensor not in read and tensor not in self._net.declared]

    def loose_constants(self) -> Sequence[str]:
        return ()

    def outline(self) -> Outline:
        """A layer that the caffemodel has no weights for leaves the number of parameters unknown."""
        blobs = [blob for blobs in self._weights.values() for blob in blobs]
        sizes = {blob.ctypes.data: blob.size for blob in blobs if not isinstance(blob, Filler)}  # some are shared
        weighted = (node for node in self._net.nodes if node.operator in WEIGHTED and node.outputs)
        is_filled = any(isinstance(blob, Filler) for blob in blobs)
        is_whole = not is_filled and all(self._weights[node.outputs[0]] for node in weighted)
        return Outline(self._net.nodes, sum(sizes.values()) if is_whole else None)

    def translate(self, g: Builder, feeds: Feeds, outputs: Sequence[str]) -> Sequence[Value]:
        return Walk(g, _Layers(g, self._readers, self._weights), feeds).run(self._net.producers, outputs)


@frozen
class _Layers:
    """Reads layers for a `Walk`. A layer's operands are its bottoms, then its blobs."""

    g: Builder
    readers: Readers
    weights: Mapping[str, list[Blob]]  # by top, since layers may have the same name

    def objection(self, node: SourceNode) -> str | None:
        return self.readers.objection(node.operator, attributes_of(node))

    def read(self, node: SourceNode, operands: Sequence[Value | None]) -> Sequence[Value]:
        blobs = [blob if isinstance(blob, Filler) else self.g.constant(blob) for blob in self.weights[node.outputs[0]]]
        facts = {"blob_count": len(blobs), "output_count": len(node.outputs)}
        return self.readers.read(self.g, node.operator, [*operands, *blobs], attributes_of(node) | facts)


def parts_of(sources: Sequence[Path]) -> tuple[Path, Path | None]:
    """Returns the prototxt and the caffemodel, which come in either order. A net with no weights needs only one."""
    texts = [path for path in sources if is_prototxt(wire.mapped(path))]
    if len(texts) != 1:
        found = "two prototxt files" if texts else "only a Caffe model's weights"
        raise ModelError(f"the sources are {found}, expected a prototxt and its caffemodel.")
    return texts[0], next((path for path in sources if path not in texts), None)


def open_model(sources: Sequence[Path], custom: Readers) -> CaffeModel:
    prototxt, caffemodel = parts_of(sources)
    net = CaffeNet(prototxt)
    weights = layer_weights(net.nodes, read_weights(caffemodel) if caffemodel else {}, custom.operators)
    return CaffeModel(net, weights, reads.extended(custom))
