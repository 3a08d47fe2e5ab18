"""The Barracuda target."""

from dataclasses import replace

from modelbuild.base.errors import ModelError
from modelbuild.base.mentions import mention
from modelbuild.graph import Graph
from modelbuild.spec.precision import FP16
from modelbuild.targets.barracuda import ml_agents
from modelbuild.targets.barracuda.cuts import cuts
from modelbuild.targets.barracuda.emitter.assembly import assemble
from modelbuild.targets.barracuda.legalize import lowered
from modelbuild.targets.barracuda.model import Release
from modelbuild.targets.barracuda.spec import SPEC, Options
from modelbuild.targets.protocol import EmittedModel, Target


def emit(graph: Graph, options: Options) -> EmittedModel:
    if options.profile and (obstacle := graph.metadata.batch_fixed):
        raise ModelError(
            f"ML-Agents runs all its agents in one batch, but the batch cannot stay dynamic:\n  {obstacle}\n"
            f"For a fixed number of agents, give each input a whole shape in {mention('inputs')}."
        )
    release = Release.named(options.version)
    interface = ml_agents.adapt(graph) if options.profile else ml_agents.AgentInterface(graph.state)
    graph = lowered(graph, release, interface.input_perms)
    emitted = assemble(graph, release, half=options.precision == FP16, memories=interface.memories)
    return replace(emitted, splits=interface.splits)


def legalize(graph: Graph, options: Options) -> Graph:
    return lowered(graph, Release.named(options.version), {})


TARGET = Target(SPEC, emit, legalize, cuts=cuts)
