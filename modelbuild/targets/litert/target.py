"""The LiteRT target."""

from collections.abc import Mapping
from dataclasses import replace

from modelbuild.formats.tflite import writing
from modelbuild.formats.tflite.model import Model, Signature, Subgraph
from modelbuild.graph import Graph
from modelbuild.targets.litert import quantization
from modelbuild.targets.litert.contents import DEFAULT_SIGNATURE
from modelbuild.targets.litert.cuts import cuts
from modelbuild.targets.litert.emitter.assembly import subgraph
from modelbuild.targets.litert.passes import legalize, lowered
from modelbuild.targets.litert.spec import SPEC, Options
from modelbuild.targets.protocol import EmittedModel, Target


def emit(graph: Graph, options: Options) -> EmittedModel:
    return write({DEFAULT_SIGNATURE: graph}, options)[DEFAULT_SIGNATURE]


def write(graphs: Mapping[str, Graph], options: Options) -> dict[str, EmittedModel]:
    """Emits one file with a signature for each graph. The writer stores equal weights once."""
    parts = {key: subgraph(lowered(graph, options), options) for key, graph in graphs.items()}
    subgraphs = [replace(part, name=key) for key, (part, _) in parts.items()]
    signatures = [_signature(index, part) for index, part in enumerate(subgraphs)]
    files = [writing.write(Model(subgraphs, signatures, description="modelbuild"))]
    return {key: replace(ports, files=files) for key, (_, ports) in parts.items()}


def _signature(index: int, part: Subgraph) -> Signature:
    inputs, outputs = ({part.tensors[tensor].name: tensor for tensor in ends} for ends in (part.inputs, part.outputs))
    return Signature(part.name, index, inputs, outputs)


TARGET = Target(
    SPEC,
    emit,
    legalize,
    lambda options: quantization.CONFIG,
    in_float=lambda op, _: op not in quantization.OPERATORS,
    cuts=cuts,
    emit_signatures=write,
)
