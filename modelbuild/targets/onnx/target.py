"""The Onnx target: the graph in one opset, with no functions."""

from modelbuild.graph import Graph
from modelbuild.graph.files import serialized
from modelbuild.lowering.narrow_weights import narrow_weights
from modelbuild.targets.onnx.cuts import cuts
from modelbuild.targets.onnx.fused_forms import spell_for_fusion
from modelbuild.targets.onnx.kernels import use_kernels
from modelbuild.targets.onnx.legalize import IN_FLOAT, keep_infinities, legalize, legalize_qdq, quantization_config
from modelbuild.targets.onnx.opset import opset_for
from modelbuild.targets.onnx.spec import SPEC, Options
from modelbuild.targets.onnx.unsigned import use_unsigned_weights
from modelbuild.targets.onnx.weights import store_weights
from modelbuild.targets.protocol import EmittedModel, Target, port_for


def emit(graph: Graph, options: Options) -> EmittedModel:
    opset = opset_for(graph, options)
    if options.precision.needs_calibration:
        graph = legalize_qdq(graph, opset)
    else:
        graph = legalize(spell_for_fusion(keep_infinities(graph), opset), options)
        use_unsigned_weights(graph)  # a calibrated precision limits its int8 weights instead
    narrow_weights(graph, options.precision, shares_transposes=True)
    store_weights(graph, options, opset)
    use_kernels(graph, options, opset)
    return written(graph, opset)


def written(graph: Graph, opset: int) -> EmittedModel:
    """Returns a graph's file and ports, with no further change."""
    return EmittedModel(
        files=[serialized(graph, opset=opset, notes=False)],
        inputs=[port_for(value) for value in graph.feeds],
        outputs=[port_for(value) for value in graph.fetches],
        layers=[port_for(value) for node in graph for value in node.results if not value.is_anonymous],
        state=graph.state,
    )


TARGET = Target(
    SPEC, emit, legalize, quantization_config, in_float=lambda op, _: op in IN_FLOAT, cuts=cuts, returns_inputs=True
)
