"""A prototxt and its caffemodel as a source model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.formats.protobuf import wire
from modelbuild.frontends.caffe.net import CaffeNet
from modelbuild.frontends.caffe.prototxt import TextMessage, last
from modelbuild.frontends.caffe.readers import reads
from modelbuild.frontends.caffe.spec import is_prototxt
from modelbuild.frontends.caffe.weights import read_weights, shared_weights
from modelbuild.frontends.dataflow import SourceNode, Walk
from modelbuild.frontends.source import Declared, Feeds
from modelbuild.frontends.table import Readers
from modelbuild.graph import Builder, Value

_STRUCTURE = ("name", "type", "bottom", "top", "include", "exclude")
_TRAINING = ("param", "blobs_lr", "weight_decay", "blob_share_mode", "loss_weight", "propagate_down")

# A layer's parameters are in the block that has its name, but for these.
_BLOCKS = {
    **dict.fromkeys(("Deconvolution", "DepthwiseConvolution", "ConvolutionDepthwise"), "convolution"),
    "Normalize": "norm",
}


class CaffeModel:
    lists_outputs = False

    def __init__(self, net: CaffeNet, weights: Mapping[str, list[Array]], readers: Readers) -> None:
        self._net, self._weights, self._readers = net, weights, readers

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

    def translate(self, g: Builder, feeds: Feeds, outputs: Sequence[str]) -> Sequence[Value]:
        return Walk(g, _Layers(g, self._readers, self._weights), feeds).run(self._net.producers, outputs)


@dataclass(frozen=True)
class _Layers:
    """Reads layers for a `Walk`. A layer's operands are its bottoms, then its blobs."""

    g: Builder
    readers: Readers
    weights: Mapping[str, list[Array]]

    def objection(self, node: SourceNode) -> str | None:
        return self.readers.objection(node.operator, _attributes(node))

    def read(self, node: SourceNode, operands: Sequence[Value | None]) -> Sequence[Value]:
        blobs = [self.g.constant(blob) for blob in self.weights.get(node.name, ())]
        facts = {"blob_count": len(blobs), "output_count": len(node.outputs)}
        return self.readers.read(self.g, node.operator, [*operands, *blobs], _attributes(node) | facts)


def parts_of(sources: Sequence[Path]) -> tuple[Path, Path | None]:
    """Returns the prototxt and the caffemodel, which come in either order. A net with no weights needs only one."""
    texts = [path for path in sources if is_prototxt(wire.mapped(path))]
    if len(texts) != 1:
        found = "two prototxt files" if texts else "only a Caffe model's weights"
        raise ModelError(f"the sources are {found}, expected [prototxt, caffemodel].")
    return texts[0], next((path for path in sources if path not in texts), None)


def open_model(sources: Sequence[Path], custom: Readers) -> CaffeModel:
    prototxt, caffemodel = parts_of(sources)
    net = CaffeNet(prototxt)
    weights = shared_weights(net.nodes, read_weights(caffemodel)) if caffemodel else {}
    return CaffeModel(net, weights, reads.extended(custom))


def _attributes(node: SourceNode) -> dict[str, Any]:
    """Returns the fields of the layer's parameter block, and any other field that could have a meaning."""
    layer: TextMessage = node.definition
    block = _BLOCKS.get(node.operator, node.operator.lower())
    attributes: dict[str, Any] = {}
    for field, values in layer.items():
        is_own = node.operator not in reads or field.replace("_", "") == f"{block}param"
        if is_own and field.endswith("_param") and isinstance(last(layer, field), dict):
            attributes |= _plain(values[-1])
        elif field not in (*_STRUCTURE, *_TRAINING) and (field, values) != ("phase", ["TEST"]):
            attributes |= _plain({field: values})
    return attributes


def _plain(message: TextMessage) -> dict[str, Any]:
    """Turns a field that is given once into its value, and a repeated one into a tuple."""
    fields = {name: [_plain(v) if isinstance(v, dict) else v for v in values] for name, values in message.items()}
    return {name: values[0] if len(values) == 1 else tuple(values) for name, values in fields.items()}
