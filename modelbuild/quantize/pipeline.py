"""The passes that take a fused graph to a QDQ graph, in their order."""

from collections.abc import Callable, Sequence

from modelbuild.graph import Graph, Node
from modelbuild.lowering.scheme import Scheme
from modelbuild.quantize import placement
from modelbuild.quantize.derivation import derive
from modelbuild.quantize.equalisation import equalise
from modelbuild.quantize.narrowing import narrow
from modelbuild.quantize.profile import Profiles
from modelbuild.quantize.qdq import with_grids


def quantize(
    graph: Graph,
    known: Profiles,
    scheme: Scheme,
    lower: Callable[[Graph], Graph],
    *,
    float_layers: Sequence[str] = (),
    equalised: bool = True,
) -> Graph:
    """The QDQ graph. It consumes `graph`, whose batch is fixed, and raises `Unbounded` if ranges are lacking."""
    placement.check_names(graph, float_layers)
    measurable = {value.label for node in graph for value in node.results}
    if equalised:
        profiles = derive(graph, known)
        gains = equalise(graph, profiles, scheme, _uint8(graph, scheme, float_layers))
        known = known | {v.label: profiles[v].scaled(gain) for v, gain in gains.items() if v.label in known}
        graph.facts["gains"] = {v.label: gain.tolist() for v, gain in gains.items() if not v.is_anonymous}
    graph = lower(graph)
    uint8 = _uint8(graph, scheme, float_layers)
    return with_grids(graph, scheme, uint8, narrow(derive(graph, known, measurable)))


def _uint8(graph: Graph, scheme: Scheme, float_layers: Sequence[str]) -> set[Node]:
    return placement.uint8_nodes(graph, scheme, placement.named_nodes(graph, float_layers))
