"""The NetDef target."""

from typing import Any

from modelbuild.errors import UsageError
from modelbuild.graph import Graph
from modelbuild.graph.batches import bind_batch
from modelbuild.lowering.layout import channels_last
from modelbuild.lowering.limits import lower
from modelbuild.lowering.support import support
from modelbuild.targets.netdef.cutting import cuts
from modelbuild.targets.netdef.emitter import limits, quantized
from modelbuild.targets.netdef.emitter.assembly import assemble
from modelbuild.targets.netdef.options import Options
from modelbuild.targets.protocol import Artifact, Target


def _options(
    *,
    runtime: str = "cpu",
    precision: str = "fp32",
    version: str = "1.1",
    obfuscate: bool = False,
    winograd: int = 0,
    **_: Any,
) -> Options:
    """The emitter's own options. The others are the quantizer's."""
    if (runtime, precision) == ("gpu", "uint8"):
        raise UsageError('MACE runs uint8 on the CPU only. Use runtime="cpu", or precision="fp16" for the GPU.')
    return Options(runtime, precision, version, obfuscate, winograd)


def _lower(graph: Graph, **options: Any) -> Graph:
    return lower(bind_batch(graph), limits.before_layout(_options(**options)), runtime="MACE")


def _emit(graph: Graph, **options: Any) -> Artifact:
    laid_out = channels_last(_lower(graph, **options))
    return assemble(lower(laid_out, limits.after_layout(), runtime="MACE"), _options(**options))


def _operators(**options: Any) -> dict[str, str]:
    table = support(lambda graph: _lower(graph, **options))
    if _options(**options).quantized:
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
