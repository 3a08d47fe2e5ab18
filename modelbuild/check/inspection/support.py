"""Which targets can take a model, and what stops the others."""

from collections.abc import Iterator, Sequence
from typing import Any

from modelbuild.base.errors import Fault, ModelError, faults_of, grouped
from modelbuild.base.frozen import frozen
from modelbuild.graph import Graph
from modelbuild.graph.batches import bind_batch
from modelbuild.graph.copying import copied
from modelbuild.lowering.integers import has_integer_arithmetic
from modelbuild.plan.catalog import TARGETS
from modelbuild.spec.target import TargetSpec
from modelbuild.targets.protocol import target_named


@frozen
class Obstacle:
    """Says why some nodes cannot be taken or, with no nodes, why the whole model cannot."""

    operator: str | None
    nodes: Sequence[str]
    reason: str


@frozen
class Support:
    """Says whether one variant of a target takes the model."""

    title: str
    target: str
    options: dict[str, Any]  # those that are not the default
    needs_calibration: bool
    obstacles: Sequence[Obstacle]


def obstacles_in(error: ModelError, faults: Sequence[Fault] = ()) -> list[Obstacle]:
    """Returns the obstacles that an error tells of. `faults` take the place of its own."""
    groups = grouped(faults or faults_of(error))
    found = [Obstacle(operator, nodes, reason) for (operator, reason), nodes in groups.items()]
    return found or [Obstacle(None, [], str(error))]


def support_for(fused: Graph | Sequence[Obstacle]) -> Iterator[Support]:
    """Tries a fused graph on each variant of each target. What keeps a model from having one stops them all."""
    for spec in TARGETS.values():
        defaults = spec.as_json(spec.options())
        for title, options in spec.variants.items():
            chosen = {name: value for name, value in spec.as_json(options).items() if value != defaults[name]}
            obstacles = _tried(fused, spec, options) if isinstance(fused, Graph) else fused
            yield Support(title, spec.name, chosen, options.precision.needs_calibration, obstacles)


def _tried(fused: Graph, spec: TargetSpec[Any], options: Any) -> list[Obstacle]:
    """Legalizes the graph, which spares packing its weights. Some targets bound integers only as they emit."""
    target, graph = target_named(spec.name), copied(fused)  # since a target changes it
    try:
        if has_integer_arithmetic(graph) and not options.precision.needs_calibration:
            target.artifact(graph, options)
        else:
            target.legalize(graph if spec.dynamic_batch(options) else bind_batch(graph), options)
    except ModelError as error:
        return obstacles_in(error)
    return []
