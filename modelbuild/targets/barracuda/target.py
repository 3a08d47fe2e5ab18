"""The Barracuda target."""

from collections.abc import Mapping

from modelbuild.errors import ModelError
from modelbuild.graph import Graph
from modelbuild.lowering.support import support
from modelbuild.targets.barracuda import limits, ml_agents
from modelbuild.targets.barracuda.cuts import cuts
from modelbuild.targets.barracuda.emitter.assembly import assemble
from modelbuild.targets.barracuda.releases import Release
from modelbuild.targets.barracuda.writer import write
from modelbuild.targets.protocol import Artifact, Target


def emit(graph: Graph, *, version: str = "3.0", precision: str = "fp32", profile: str | None = None) -> Artifact:
    if profile and (obstacle := graph.facts.get("batch_fixed")):
        raise ModelError(
            f"ML-Agents runs all its agents in one batch, but the batch cannot stay free:\n  {obstacle}\n"
            "For a fixed number of agents, give each input a whole shape in `inputs`."
        )
    release = Release.named(version)
    interface = ml_agents.adapt(graph) if profile == "ml-agents" else ml_agents.Interface(graph.state)
    graph = limits.lowered(graph, release, interface.input_perms)
    assembly = assemble(graph, release, half=precision == "fp16", memories=interface.memories)
    return Artifact(
        files=[write(assembly.model)],
        inputs=assembly.inputs,
        outputs=assembly.outputs,
        layers=assembly.layers,
        state=graph.state,
        splits=interface.splits,
    )


def operators(*, version: str = "3.0", **_: object) -> Mapping[str, str]:
    return support(lambda graph: limits.lowered(graph, Release.named(version), {}))


TARGET = Target("barracuda", emit, operators, cuts=cuts)
