"""From a source model and a request to the core graph."""

from modelbuild.base.errors import ModelError, Unsupported, faults_of
from modelbuild.base.mentions import mention
from modelbuild.frontends.binding import DYNAMIC, Binding
from modelbuild.frontends.dataflow import Faulty
from modelbuild.frontends.request import Request
from modelbuild.frontends.source import SourceModel, unreadable
from modelbuild.frontends.unstated_layout import layout_hints
from modelbuild.graph import Builder, Graph
from modelbuild.graph.padding.builder import PaddingBuilder, add_outputs
from modelbuild.graph.padding.early_stop import stop_early
from modelbuild.graph.shapes import shown

_STATE = mention("state")


def translate(model: SourceModel, request: Request) -> Graph:
    """Returns the graph with a dynamic batch where the model allows one, and else with a batch of 1.

    In the second case its metadata says why, and whether the user asked for a dynamic one.
    """
    request = request.settled(model)
    g = PaddingBuilder()
    binding = Binding(g, model, request, DYNAMIC)
    try:
        return _translated(g, model, request, binding)
    except ModelError as error:
        if not binding.left_batch_open:
            raise
        obstacle = str(error)
    g = PaddingBuilder()
    graph = _translated(g, model, request, Binding(g, model, request, 1))
    faults = [line.strip() for line in obstacle.splitlines() if line.startswith(" ")]
    graph.metadata.batch_fixed = faults[0] if faults else obstacle
    if any(None in shape for shape in request.inputs.values()):
        graph.metadata.batch_required = True
    return graph


def _translated(g: Builder, model: SourceModel, request: Request, binding: Binding) -> Graph:
    hints = list(layout_hints(model, request))
    try:
        values = model.translate(g, binding, [model.find(name) or name for name in request.outputs])
        binding.finish()
    except ModelError as error:
        cause = unreadable(error.faults, error.reached) if isinstance(error, Faulty) else error
        raise Unsupported("\n".join([str(cause), *binding.overrides(), *hints]), faults_of(cause)) from error
    for name, value in zip(request.outputs, values, strict=True):
        if not value.size:
            raise ModelError(f"the output {name!r} is empty, with shape {shown(value.dims)}.")
    add_outputs(g, dict(zip(request.outputs, values, strict=True)), {*model.tensors(), *request.outputs})
    g.graph.state |= request.state
    if request.constants:
        bound = {name: binding[model.find(name) or name].array.tolist() for name in sorted(request.constants)}
        g.graph.metadata.constants = bound  # a reference must be fed the same
    g.graph.metadata.empty_inputs = binding.empty_inputs
    _check_state(g.graph)
    graph = g.finish()
    stop_early(graph)
    return graph


def _check_state(graph: Graph) -> None:
    ports = {value.label: value for value in (*graph.feeds, *graph.fetches)}
    for fed, made in graph.state.items():
        if fed in graph.metadata.empty_inputs:
            raise ModelError(f"{_STATE} feeds {ports[made]} back into {fed!r}, which is empty.")
        if made in graph.metadata.valid:
            raise ModelError(f"{_STATE} feeds {made!r} back into {fed!r}, but the data decides its length.")
        if (ports[fed].dims, ports[fed].element) != (ports[made].dims, ports[made].element):
            raise ModelError(f"{_STATE} feeds {ports[made]} back into {ports[fed]}, but their types or shapes differ.")
