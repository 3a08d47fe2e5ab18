"""An Onnx artifact cut after its operators."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from modelbuild.formats.onnx.messages import ModelProto
from modelbuild.formats.onnx.subgraphs import keep_initializers, keep_nodes
from modelbuild.runtime.onnx_contents import Contents
from modelbuild.targets.protocol import runs_of


def cuts(path: Path, most: int | None = None) -> Iterator[tuple[str, bytes]]:
    """Yields each operator's name, and the model that ends with it. No cut ends at a QuantizeLinear."""
    whole = ModelProto.FromString(path.read_bytes())
    described = {info.name for info in (*whole.graph.value_info, *whole.graph.output)}
    operations = [op for op in Contents(path).operations() if any(tensor.name in described for tensor in op.outputs)]
    for run in runs_of(operations, most):
        ends = [tensor.name for operation in run for tensor in operation.outputs if tensor.name in described]
        yield run[-1].name, cut_at(whole, ends)


def cut_at(whole: ModelProto, ends: Sequence[str]) -> bytes:
    """Returns the model that has these tensors as its outputs."""
    described = {info.name: info for info in (*whole.graph.value_info, *whole.graph.output)}
    model = ModelProto()
    model.CopyFrom(whole)
    keep_initializers(model.graph, keep_nodes(model.graph, (), ends))
    model.graph.ClearField("value_info")
    model.graph.ClearField("output")
    model.graph.output.extend(described[name] for name in ends)
    return model.SerializeToString(deterministic=True)
