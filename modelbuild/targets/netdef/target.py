"""The NetDef target."""

from functools import partial

from modelbuild.formats.mace.cut_index import cut_index
from modelbuild.graph import Graph
from modelbuild.graph.batches import bind_batch
from modelbuild.lowering.layout import channels_last
from modelbuild.lowering.legalization import lower
from modelbuild.targets.netdef.cuts import cuts
from modelbuild.targets.netdef.emitter import accuracy, quantized
from modelbuild.targets.netdef.emitter.assembly import assemble
from modelbuild.targets.netdef.legalize import after_layout, before_layout
from modelbuild.targets.netdef.spec import SPEC, Options
from modelbuild.targets.protocol import EmittedModel, Target


def legalize(graph: Graph, options: Options) -> Graph:
    return lower(bind_batch(graph), before_layout(options), runtime="MACE")


def emit(graph: Graph, options: Options) -> EmittedModel:
    rules = before_layout(options)
    rules.guard(partial(accuracy.long_sums, options))  # not in `legalize`, or the stages of a sum would be quantized
    laid_out = channels_last(lower(accuracy.guarded(bind_batch(graph), options), rules, runtime="MACE"))
    return assemble(lower(laid_out, after_layout(), runtime="MACE"), options)


TARGET = Target(
    SPEC,
    emit,
    legalize,
    lambda options: quantized.QUANTIZATION,
    in_float=lambda op, _: op not in quantized.OPERATORS,
    cuts=cuts,
    cut_index=cut_index,
)
