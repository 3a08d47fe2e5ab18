"""The Qnn target up to its QDQ model. `compiler.py` goes on from there, and only the last step imports it."""

from modelbuild.graph import Graph
from modelbuild.targets.onnx.target import written
from modelbuild.targets.protocol import EmittedModel, Target
from modelbuild.targets.qnn.legalize import OPSET, in_float, legalize, legalize_qdq, quantization_config
from modelbuild.targets.qnn.spec import SPEC, Options


def emit_qdq(graph: Graph, options: Options) -> EmittedModel:
    """Emits the model that the compiler is given, and leaves the graph as it was written."""
    return written(legalize_qdq(graph, options), OPSET)


TARGET = Target(SPEC, emit_qdq, legalize, quantization_config, in_float=in_float, returns_inputs=True)
