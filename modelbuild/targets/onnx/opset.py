"""The opset of a file for which the user chose none."""

from modelbuild.graph import Graph, Node
from modelbuild.graph.table import RANDOM
from modelbuild.lowering.onnx_rules import first_opset
from modelbuild.spec.precision import INT8_WEIGHTS
from modelbuild.targets.onnx.spec import USUAL_OPSET, Options

OPSET_WITH_BLOCKS = 21  # and with 4-bit types
OPSET_WITH_ROTARY = 23


def opset_for(graph: Graph, options: Options) -> int:
    """Returns the oldest opset that keeps the fused operators whole, but none that is newer than the source's."""
    if options.opset:
        return options.opset
    wanted = set(map(first_opset, graph))
    if options.precision == INT8_WEIGHTS and any(map(_has_blocks, graph)):
        wanted.add(OPSET_WITH_BLOCKS)
    if not options.precision.needs_calibration and _keeps_rotary(graph):
        wanted.add(OPSET_WITH_ROTARY)
    return max([USUAL_OPSET, *(int(opset) for opset in wanted if opset <= graph.metadata.source_opset)])


def _keeps_rotary(graph: Graph) -> bool:
    draws = any(node.op_type in RANDOM for node in graph)  # which onnxruntime cannot at that opset
    return not draws and any(node.came_from("RotaryEmbedding") for node in graph)


def _has_blocks(node: Node) -> bool:
    encodings = [value.encoding for value in node.operands if value.encoding]
    return node.op_type == "Gemm" and any(each.bits < 8 or max(each.blocks) > 1 for each in encodings)
