"""The opset of a file for which the user chose none."""

from modelbuild.graph import Graph, Node
from modelbuild.lowering.onnx_rules import first_opset
from modelbuild.spec.precision import INT8_WEIGHTS
from modelbuild.targets.onnx.spec import USUAL_OPSET, Options

OPSET_WITH_BLOCKS = 21  # and with 4-bit types


def opset_for(graph: Graph, options: Options) -> int:
    """Returns the oldest opset that keeps the fused operators whole, but none that is newer than the source's."""
    if options.opset:
        return options.opset
    wanted = set(map(first_opset, graph))
    if options.precision == INT8_WEIGHTS and any(map(_has_blocks, graph)):
        wanted.add(OPSET_WITH_BLOCKS)
    return max([USUAL_OPSET, *(int(opset) for opset in wanted if opset <= graph.metadata.source_opset)])


def _has_blocks(node: Node) -> bool:
    encodings = [value.encoding for value in node.operands if value.encoding]
    return node.op_type == "Gemm" and any(each.bits < 8 or max(each.blocks) > 1 for each in encodings)
