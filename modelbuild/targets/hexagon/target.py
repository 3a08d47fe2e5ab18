"""The Hexagon target's parts, as the stages call them."""

from typing import Any

from modelbuild.graph import Graph
from modelbuild.lowering import limits
from modelbuild.lowering.support import support
from modelbuild.targets.hexagon.cuts import cuts
from modelbuild.targets.hexagon.emitter import emit
from modelbuild.targets.hexagon.emitter.normalizations import IN_FLOAT
from modelbuild.targets.hexagon.limits import LIMITS, RUNTIME, SCHEME
from modelbuild.targets.protocol import Target


def lower(graph: Graph, **_: Any) -> Graph:
    return limits.lower(graph, LIMITS, runtime=RUNTIME)


def operators(**_: Any) -> dict[str, str]:
    return support(lower) | dict.fromkeys(IN_FLOAT, "float")


TARGET = Target("hexagon", emit, operators, lower=lower, cuts=cuts, scheme=lambda **_: SCHEME)
