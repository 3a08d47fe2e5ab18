"""Keeping MACE's kernels right on large integers, infinities, NaN and long sums."""

from modelbuild.graph import Graph, Node, Value
from modelbuild.graph.intervals import Interval, Intervals
from modelbuild.graph.shapes import TO_CHANNELS_LAST, permuted
from modelbuild.lowering.integers import exact_integers
from modelbuild.lowering.legalization import Action, expand, lower_nodes
from modelbuild.lowering.non_finite import Risks, keep_non_finite
from modelbuild.lowering.rewrites import selection, sums
from modelbuild.targets.netdef.emitter import int32
from modelbuild.targets.netdef.emitter.net import fits_gpu_image
from modelbuild.targets.netdef.emitter.trigonometry import ANGLE_LIMIT
from modelbuild.targets.netdef.spec import Options

_LOSE_NAN = frozenset(
    {"Min", "Max", "Relu", "Clip", "HardSigmoid", "Sign", "GreaterOrEqual", "LessOrEqual", "Cast", "Sqrt", "Log"}
    | {"Atan"}
)
_DOMAINS = dict.fromkeys(("Sin", "Cos"), Interval(1 - ANGLE_LIMIT, ANGLE_LIMIT - 1))
# MACE puts each of these on the GPU if its first operand is there.
_FOLLOW_TO_GPU = frozenset(
    {
        "Relu",
        "Clip",
        "LeakyRelu",
        "Sigmoid",
        "Tanh",
        "Swish",
        "HardSwish",
        "BatchNormalization",
        "InstanceNormalization",
    }
)


def guarded(graph: Graph, options: Options) -> Graph:
    """Returns the graph with exact integers, and with guards round the kernels that lose NaN or infinities."""
    finite_starts = {"MaxPool", "ReduceMin", "ReduceMax"} if options.gpu else {"MaxPool"}
    graph = expand(graph, "ScatterElements", "Tan", "Asin", "Acos", runtime="MACE")
    graph = exact_integers(graph if options.gpu else int32.with_low_bits_first(graph), runtime="MACE")
    graph = keep_non_finite(graph, runtime="MACE", lose_nan=_LOSE_NAN, lose_infinity=finite_starts, domains=_DOMAINS)
    return _with_gpu_wheres(graph) if options.gpu else graph


def _with_gpu_wheres(graph: Graph) -> Graph:
    # Select runs only on the CPU, so a Where between finite images is spared the copies.
    wheres = [node for node in graph if node.op_type == "Where" and node.result.is_float and node.result.rank == 4]
    if not wheres:
        return graph
    risks = Risks(graph, _DOMAINS)
    finite = [node for node in wheres if not any(risks[value] for value in node.operands)]
    return lower_nodes(graph, dict.fromkeys(finite, selection.where_by_bounds), runtime="MACE")


def divisions_by_zero(graph: Graph) -> set[Node]:
    """Returns the divisions whose divisor may be 0. They run on the CPU, since a GPU's relaxed math may give NaN."""
    known = Intervals(graph)
    divisors = {node: node.operands[1] for node in graph if node.op_type == "Div"}
    return {node for node, b in divisors.items() if (not b.array.all() if b.is_constant else known[b].holds_zero)}


def long_sums(options: Options, node: Node) -> Action:
    # The GPU adds up an image in tiles, and so needs no stages.
    over_image = node.op_type == "InstanceNormalization" or node.attrs.get("axes") == (2, 3)
    rewrite = sums.long_sums(node)
    return None if rewrite and options.gpu and over_image and _is_gpu_image(node.operands[0]) else rewrite


def _is_gpu_image(x: Value) -> bool:
    while node := x.made_by(*_FOLLOW_TO_GPU):
        x = node.operands[0]
    return (
        bool(x.made_by("Conv", "ConvTranspose")) and x.rank == 4 and fits_gpu_image(permuted(x.dims, TO_CHANNELS_LAST))
    )
