"""The passes of fusion, in order."""

from modelbuild.fusion import (
    activations,
    affine,
    attention,
    cells,
    convolutions,
    normalizations,
    repeats,
    shuffles,
    simplify,
    unpooling,
)
from modelbuild.fusion.constants import fold_resized_constants
from modelbuild.fusion.dynamic_range import fuse_dynamic_range
from modelbuild.fusion.standardizing import fuse_standardizing
from modelbuild.fusion.tied import keep_tables_tied
from modelbuild.graph import Graph
from modelbuild.graph.rules import apply_rules
from modelbuild.graph.table import OPERATORS, OperatorKind
from modelbuild.lowering.layout import channels_first


def fuse(graph: Graph) -> Graph:
    """Runs every pass. A new rule goes here, outside the passes that stored locks depend on."""
    fuse_dynamic_range(graph)  # first, since the other passes would break up its patterns
    fold_resized_constants(graph)
    apply_rules(graph, attention.RULES)  # before copies of heads are taken for an upsampling
    apply_rules(graph, unpooling.RULES)
    keep_tables_tied(graph)
    graph = fuse_as_lock_format_1(graph)
    if fuse_standardizing(graph):
        graph = _without_transposes(graph)
        apply_rules(graph, (*simplify.RULES, *affine.RULES))
    simplify.merge_duplicates(graph)  # each of an attention's three dense layers has reshaped the same input
    return graph


def fuse_as_lock_format_1(graph: Graph) -> Graph:
    """Runs the passes whose result a lock of format 1 holds digests of. Such a lock is verified by running them."""
    # Before the layout pass, which would scatter a shuffle's Transpose.
    apply_rules(graph, (*shuffles.RULES, *repeats.RULES))
    graph = _without_transposes(graph)
    # Patterns expect one form, and one node for each thing computed.
    apply_rules(graph, simplify.RULES)
    simplify.merge_duplicates(graph)
    # Before any scale or shift is folded away, since these patterns hold some.
    settled = _transposes(graph)
    apply_rules(graph, (*activations.RULES, *normalizations.RULES))
    if _transposes(graph) > settled:
        graph = _without_transposes(graph)  # an instance norm on NHWC comes between Transposes
    # One sweep will do: whatever a rule makes is swept before the nodes that read it.
    apply_rules(graph, (*simplify.RULES, *affine.RULES, *convolutions.RULES))
    graph = _with_batch_norms_on_nhwc(graph)
    # Cells are made of dense layers that have their biases.
    apply_rules(graph, cells.RULES)
    return graph


def _with_batch_norms_on_nhwc(graph: Graph) -> Graph:
    """Fuses batch norms on NHWC. Beside a spatial operator, the layout pass has already put the channels first."""
    has_images = any(OPERATORS[node.op_type].kind is OperatorKind.SPATIAL for node in graph)
    if not has_images and apply_rules(graph, [affine.batch_norm_on_last_axis]):
        graph = _without_transposes(graph)
        apply_rules(graph, affine.RULES)
    return graph


def _without_transposes(graph: Graph) -> Graph:
    """Runs the layout pass, unless that leaves more Transposes, as putting one off past a Split can."""
    return min(channels_first(graph), graph, key=_transposes) if _transposes(graph) else graph


def _transposes(graph: Graph) -> int:
    return sum(node.op_type == "Transpose" for node in graph)
