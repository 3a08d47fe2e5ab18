"""Writes a quantized graph as a DSP net."""

from modelbuild.graph import Graph, Value
from modelbuild.lowering.layout import channels_last
from modelbuild.lowering.legalization import lower
from modelbuild.runtime.manifest import Port
from modelbuild.targets.hexagon.emitter import (  # noqa: F401
    elementwise,
    floats,
    layers,
    movement,
    normalizations,
    pooling,
    selections,
)
from modelbuild.targets.hexagon.emitter.emission import Emission, folded
from modelbuild.targets.hexagon.legalize import AFTER_LAYOUT, MOVES, RUNTIME
from modelbuild.targets.hexagon.net import HexagonNet, Plain
from modelbuild.targets.hexagon.spec import Options
from modelbuild.targets.protocol import EmittedModel, port_for


def emit(graph: Graph, options: Options) -> EmittedModel:
    graph = lower(channels_last(graph), AFTER_LAYOUT, runtime=RUNTIME)
    shapes = {value.label: folded(value.dims) for value in graph.feeds}
    net = HexagonNet(shapes, obfuscate=options.obfuscate, float_inputs=not all(map(_is_only_quantized, graph.feeds)))
    e = Emission(net)
    e.held = {value: net.inputs[value.label] for value in graph.feeds}
    for node in graph:
        e.emit(node)
    outputs = {value.label: e.held[value] for value in graph.fetches}
    if any(isinstance(held, Plain) for held in outputs.values()):
        outputs = {value.label: e.floats(value) for value in graph.fetches}

    def port(value: Value, name: str | None = None) -> Port:
        return port_for(value, name, e.held[value].shape, "float32")

    rounded = [node.result for node in graph if node.op_type == "FakeQuantize" and not node.result.is_anonymous]
    return EmittedModel(
        files=net.finish(outputs, options.dsp_mode),
        inputs=[port(value) for value in graph.feeds],
        outputs=[port(value) for value in graph.fetches],
        layers=[port(value, e.held[value].data.name) for value in rounded if e.tensor(value).is_as_computed],
        state=graph.state,
    )


def _is_only_quantized(value: Value) -> bool:
    """Tells whether an input is rounded to uint8 before anything computes with it or returns it."""
    pending = [value]
    while pending:
        value = pending.pop()
        consumers = [node for node in value.consumers if node.op_type != "FakeQuantize"]
        moves = [node for node in consumers if node.op_type in MOVES or (node.op_type == "Cast" and not value.is_float)]
        if value.is_graph_output() or len(moves) < len(consumers):
            return False
        pending += [node.result for node in moves]
    return True
