"""Writes a quantized graph as a DSP net."""

from modelbuild.graph import Graph, Value
from modelbuild.lowering.layout import channels_last
from modelbuild.lowering.limits import lower
from modelbuild.targets.hexagon.emitter import elementwise, layers, movement, normalizations, pooling  # noqa: F401
from modelbuild.targets.hexagon.emitter.emission import Emission, folded
from modelbuild.targets.hexagon.limits import LAID_OUT, RUNTIME
from modelbuild.targets.hexagon.net import Net
from modelbuild.targets.manifest import Port
from modelbuild.targets.protocol import Artifact, port_for


def emit(graph: Graph, *, dsp_mode: int = 0, obfuscate: bool = False) -> Artifact:
    graph = lower(channels_last(graph), LAID_OUT, runtime=RUNTIME)
    net = Net({value.label: folded(value.dims) for value in graph.feeds}, obfuscate=obfuscate)
    e = Emission(net)
    e.held = {value: net.inputs[value.label] for value in graph.feeds}
    for node in graph:
        e.emit(node)

    def port(value: Value, name: str | None = None) -> Port:
        return port_for(value, name, e.held[value].shape, "float32")

    rounded = [node.result for node in graph if node.op_type == "FakeQuantize" and not node.result.is_anonymous]
    return Artifact(
        files=net.finish({value.label: e.held[value] for value in graph.fetches}, dsp_mode),
        inputs=[port(value) for value in graph.feeds],
        outputs=[port(value) for value in graph.fetches],
        layers=[port(value, e.held[value].data.name) for value in rounded if e.held[value].is_as_computed],
        state=graph.state,
    )
