"""The Hexagon target's parts, as the stages call them."""

from modelbuild.formats.mace.cut_index import cut_index
from modelbuild.graph import Graph
from modelbuild.lowering import legalization
from modelbuild.targets.hexagon.cuts import cuts
from modelbuild.targets.hexagon.emitter import emit
from modelbuild.targets.hexagon.emitter.normalizations import IN_FLOAT
from modelbuild.targets.hexagon.legalize import BEFORE_LAYOUT, QUANTIZATION, RUNTIME
from modelbuild.targets.hexagon.spec import SPEC, Options
from modelbuild.targets.protocol import Target


def legalize(graph: Graph, options: Options) -> Graph:
    return legalization.lower(graph, BEFORE_LAYOUT, runtime=RUNTIME)


TARGET = Target(
    SPEC,
    emit,
    legalize,
    lambda options: QUANTIZATION,
    in_float=lambda op, _: op in IN_FLOAT,
    cuts=cuts,
    cut_index=cut_index,
)
