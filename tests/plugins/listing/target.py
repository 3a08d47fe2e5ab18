import json

from modelbuild.targets.listing.spec import SPEC

from modelbuild.graph.batches import bind_batch
from modelbuild.lowering.legalization import LegalizationRules, lower
from modelbuild.targets.protocol import EmittedModel, Target, port_for

RULES = LegalizationRules()
RULES.take("Add", "Mul", "Relu", "Sigmoid", "Sub")


def legalize(graph, options):
    return lower(bind_batch(graph), RULES, runtime="Listing")


def emit(graph, options):
    graph = legalize(graph, options)
    nodes = [
        [node.op_type, [x.array.tolist() if x.is_constant else x.label for x in node.operands], node.result.label]
        for node in graph
    ]
    inputs, outputs = ([port_for(value) for value in ports] for ports in (graph.feeds, graph.fetches))
    ports = [{port.name: port.shape for port in side} for side in (inputs, outputs)]
    text = json.dumps({"listing": nodes, "ports": ports}, indent=options.indent)
    return EmittedModel([[text.encode()]], inputs, outputs)


TARGET = Target(SPEC, emit, legalize)
