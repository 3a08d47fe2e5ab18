"""A kaldi2onnx file as a source model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from modelbuild.formats.onnx.messages import ModelProto
from modelbuild.frontends.dataflow import ordered
from modelbuild.frontends.kaldi.readers import reads
from modelbuild.frontends.onnx.model import OnnxModel, read_proto
from modelbuild.frontends.onnx.scope import Dialect
from modelbuild.frontends.source import Declared, Feeds, SourceNode, unreadable
from modelbuild.frontends.table import Readers
from modelbuild.graph import Builder, Value

_CARRIED = ".IfDefined"  # the input NAME.IfDefined is the output NAME of the chunk before
_LOST_FRAMES = "the node declares fewer frames than its input has, but not which: kaldi2onnx left out a Subsample"


def open_model(sources: Sequence[Path], custom: Readers) -> "KaldiModel":
    return KaldiModel(*read_proto(sources[0]), sources[0], custom)


class KaldiModel(OnnxModel):
    def __init__(self, proto: ModelProto, payloads: Mapping[int, memoryview], path: Path, custom: Readers):
        super().__init__(proto, payloads, path, Dialect(reads.extended(custom), lambda node: node.op_type))
        graph = proto.graph
        shapes = {
            port.name: port.type.tensor_type.shape.dim for port in (*graph.value_info, *graph.input, *graph.output)
        }
        self._frames = {name: dims[1].dim_value for name, dims in shapes.items() if len(dims) == 3}

    def declared(self, tensor: str) -> Declared:
        earlier = tensor.removesuffix(_CARRIED)
        follows = earlier if earlier != tensor and earlier in self.outputs() and self.find(earlier) else None
        return super().declared(tensor)._replace(follows=follows)

    def inputs(self) -> Sequence[str]:
        """Sorts the inputs, with the state last, since the exporter lists them in no fixed order."""
        return sorted(super().inputs(), key=lambda name: (name.endswith(_CARRIED), name))

    def outputs(self) -> Sequence[str]:
        inputs = super().inputs()
        return sorted(super().outputs(), key=lambda name: (name + _CARRIED in inputs, name))

    def translate(self, g: Builder, feeds: Feeds, outputs: Sequence[str]) -> Sequence[Value]:
        nodes = ordered(self._body.producers, outputs, feeds)
        if faults := [node.fault(_LOST_FRAMES) for node in nodes if self._loses_frames(node)]:
            raise unreadable(faults)
        return super().translate(g, feeds, outputs)

    def _check_opset(self) -> None:
        """Accepts any, since the operators are not ONNX's."""

    def _loses_frames(self, node: SourceNode) -> bool:
        """Returns whether a node keeps frames that later nodes count as dropped, which gives wrong numbers."""
        picks = {"forward_indexes", "context", "offset"} - ({"offset"} if node.operator == "DimRange" else set())
        if not node.inputs or any(attribute.name in picks for attribute in node.definition.attribute):
            return False
        return 0 < self._frames.get(node.outputs[0], 0) < self._frames.get(node.inputs[0], 0)
