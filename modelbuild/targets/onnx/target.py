"""The Onnx target: the graph in standard operators alone."""

from modelbuild.graph import Graph
from modelbuild.graph.files import serialized
from modelbuild.targets.onnx.cuts import cuts
from modelbuild.targets.onnx.fp16_weights import store_weights_as_fp16
from modelbuild.targets.onnx.legalize import IN_FLOAT, keep_infinities, legalize, quantization_config
from modelbuild.targets.onnx.spec import SPEC, Options
from modelbuild.targets.protocol import EmittedModel, Target, port_for


def emit(graph: Graph, options: Options) -> EmittedModel:
    graph = legalize(graph if options.precision.needs_calibration else keep_infinities(graph), options)
    if options.precision.weights == "float16":
        store_weights_as_fp16(graph)
    return EmittedModel(
        files=[serialized(graph, opset=options.opset, notes=False)],
        inputs=[port_for(value) for value in graph.feeds],
        outputs=[port_for(value) for value in graph.fetches],
        layers=[port_for(value) for node in graph for value in node.results if not value.is_anonymous],
        state=graph.state,
    )


TARGET = Target(
    SPEC, emit, legalize, quantization_config, in_float=lambda op: op in IN_FLOAT, cuts=cuts, returns_inputs=True
)
