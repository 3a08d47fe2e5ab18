"""The Onnx target: the graph in standard operators alone."""

from collections.abc import Mapping
from typing import Any

from modelbuild.graph import Graph
from modelbuild.graph.files import serialized
from modelbuild.lowering.support import support
from modelbuild.targets.onnx.cutting import cuts
from modelbuild.targets.onnx.halving import halve_weights
from modelbuild.targets.onnx.infinities import keep_infinities
from modelbuild.targets.onnx.limits import lowered
from modelbuild.targets.onnx.portability import is_for_sentis
from modelbuild.targets.onnx.scheme import scheme
from modelbuild.targets.protocol import Artifact, Target, port_for


def emit(graph: Graph, *, precision: str, opset: int, **_: Any) -> Artifact:
    graph = lower(graph if precision == "uint8" else keep_infinities(graph), opset=opset, precision=precision)
    if precision == "fp16":
        halve_weights(graph)
    return Artifact(
        files=[serialized(graph, opset=opset, notes=False)],
        inputs=[port_for(value) for value in graph.feeds],
        outputs=[port_for(value) for value in graph.fetches],
        layers=[port_for(value) for node in graph for value in node.results if not value.is_anonymous],
        state=graph.state,
    )


def lower(graph: Graph, *, opset: int, precision: str, **_: Any) -> Graph:
    return lowered(graph, opset, for_sentis=is_for_sentis(opset=opset, precision=precision))


def operators(**options: Any) -> Mapping[str, str]:
    return support(lambda graph: lower(graph, **options))


TARGET = Target("onnx", emit, operators, lower=lower, scheme=scheme, cuts=cuts, returns_inputs=True)
