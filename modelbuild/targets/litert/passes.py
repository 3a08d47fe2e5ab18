"""The passes that take a fused or a QDQ graph to what the emitter writes, in their order."""

from collections.abc import Collection, Hashable

from modelbuild.graph import Graph, Value
from modelbuild.graph.batches import bind_batch
from modelbuild.lowering.layout import channels_last
from modelbuild.lowering.legalization import lower
from modelbuild.lowering.rewrites import sums
from modelbuild.targets.litert import accuracy, upsampling
from modelbuild.targets.litert.legalize import after_layout, before_layout, for_quantizer, runtime_of
from modelbuild.targets.litert.spec import Options
from modelbuild.targets.litert.weights_passes import with_stored_weights


def legalize(graph: Graph, options: Options) -> Graph:
    rules = for_quantizer(options) if options.precision.needs_calibration else before_layout(options)
    return lower(graph, rules, runtime=runtime_of(options))


def lowered(graph: Graph, options: Options) -> Graph:
    runtime = runtime_of(options)
    graph = accuracy.guarded(bind_batch(graph) if options.gpu else graph, options)
    rules = before_layout(options)
    # Not in `legalize`, or the stages of a sum would be quantized. A sum of integers does not drift.
    rules.guard(lambda node: None if node.operands[0].made_by("FakeQuantize") else sums.long_sums(node))
    if not options.gpu:  # nor this, since its two partial sums would be quantized
        rules.guard(upsampling.action_for)
    graph = accuracy.with_indices_from_start(lower(graph, rules, runtime=runtime), options)
    graph = lower(channels_last(graph), after_layout(options), runtime=runtime)
    # The GPU refuses an operator that reads one tensor twice, and its rules look only through Reshapes.
    _merge_equal(graph, ("Reshape",) if options.gpu else ("Reshape", "Transpose", "Slice"))
    return with_stored_weights(graph, options)


def _merge_equal(graph: Graph, ops: Collection[str]) -> None:
    """Keeps one of the equal nodes that the rewrites of their neighbours made."""
    first: dict[Hashable, Value] = {}
    for node in graph:
        if node.op_type in ops and not node.result.is_graph_output():
            kept = first.setdefault((node.op_type, *node.operands, *node.attrs.values()), node.result)
            if kept is not node.result:
                graph.replace(node.result, kept)
    graph.prune()
