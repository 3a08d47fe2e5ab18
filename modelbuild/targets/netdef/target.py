"""The NetDef target."""

from functools import partial
from typing import Any

from modelbuild.graph import Graph
from modelbuild.graph.batches import bind_batch
from modelbuild.lowering.layout import channels_last
from modelbuild.lowering.limits import lower
from modelbuild.lowering.support import support
from modelbuild.targets.netdef.cutting import cuts
from modelbuild.targets.netdef.emitter import accuracy, limits, quantized
from modelbuild.targets.netdef.emitter.assembly import assemble
from modelbuild.targets.netdef.options import Options
from modelbuild.targets.protocol import Artifact, Target


def _lower(graph: Graph, **options: Any) -> Graph:
    return lower(bind_batch(graph), limits.before_layout(Options.among(options)), runtime="MACE")


def _emit(graph: Graph, **options: Any) -> Artifact:
    chosen = Options.among(options)
    rules = limits.before_layout(chosen)
    rules.guard(partial(accuracy.long_sums, chosen))  # not in `_lower`, or the stages of a sum would be quantized
    laid_out = channels_last(lower(accuracy.guarded(bind_batch(graph), chosen), rules, runtime="MACE"))
    return assemble(lower(laid_out, limits.after_layout(), runtime="MACE"), chosen)


def _operators(**options: Any) -> dict[str, str]:
    table = support(lambda graph: _lower(graph, **options))
    if Options.among(options).quantized:
        table |= {op: "float" for op in table if op not in quantized.OPERATORS}
    return table


TARGET = Target(
    "netdef",
    emit=_emit,
    operators=_operators,
    lower=_lower,
    scheme=lambda **_: quantized.SCHEME,
    cuts=cuts,
)
