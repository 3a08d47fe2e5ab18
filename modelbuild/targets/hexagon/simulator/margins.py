"""The spare columns on the left of tensors in nnlib's blocked layout, and the kernels that go wrong without them."""

from collections.abc import Mapping, Sequence

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.targets.hexagon import nnlib
from modelbuild.targets.hexagon.nnlib import NnlibPadding
from modelbuild.targets.hexagon.simulator import table
from modelbuild.targets.hexagon.simulator.nodes import NnlibNode, NodeInput
from modelbuild.targets.hexagon.simulator.table import height_and_width, window_pads

_FULL = 4
_INHERITING = (
    *("QuantizedAdd", "QuantizedSub", "QuantizedMul", "QuantizedBatchNorm", "QuantizedPRelu"),
    *("QuantizedSigmoid", "QuantizedTanh", "QuantizedHardSwish", "Requantize_8to8", "QuantizedSplit"),
)


def check_margins(nodes: Sequence[NnlibNode], constants: Mapping[NodeInput, Array]) -> None:
    """Follows the margins through the nodes between the input and the output."""
    margins: dict[NodeInput, int] = {}
    shapes = {NodeInput(node.id, port): shape for node in nodes for port, shape in enumerate(node.shapes)}
    for node in nodes[1:-1]:
        with node.blamed():
            edges = {
                slot.operand: edge for slot, edge in zip(table.slots(node), node.inputs, strict=True) if not slot.part
            }
            margin = min(margins.get(edge, _FULL) for edge in node.inputs)
            is_depthwise, is_pool = node.type.startswith("DepthwiseSupernode"), node.type == "QuantizedMaxPool_8"
            needed = _FULL if node.type in ("QuantizedPRelu_8_V2", "QuantizedResizeBilinear_8") else 0
            if is_depthwise or (margin < _FULL and (is_pool or node.type.startswith("Supernode"))):
                kernel = height_and_width(constants[edges["window"]]) if is_pool else constants[edges["w"]].shape[:2]
                strides = height_and_width(constants[edges["stride"]])
                left = window_pads(node, shapes[edges["x"]], kernel, strides)[1]
                needed = _needed(node, kernel, strides, left)
                if is_depthwise:
                    margins[NodeInput(node.id)] = (margin - left) // strides[1]
            elif node.type == nnlib.CONCAT and node.shapes[0][1:3].count(1) == 1:
                margins[NodeInput(node.id)] = 0  # a single row or column gets none
            elif node.type.startswith(_INHERITING):
                margins |= {NodeInput(node.id, port): margin for port in range(max(len(node.shapes) - 2, 1))}
            if margin < needed:
                raise ModelError(
                    f"the kernel needs {needed} spare columns beside its input, and the operators before it leave "
                    f"{margin}, so nnlib fails or is wrong. A 1x1 QuantizedMaxPool_8 before it restores them."
                )


def _needed(node: NnlibNode, kernel: Sequence[int], strides: Sequence[int], left: int) -> int:
    if node.type == "QuantizedMaxPool_8":
        has_own_kernel = (*kernel, *strides) in ((2, 2, 2, 2), (3, 3, 1, 1), (3, 3, 2, 2))
        return _FULL if has_own_kernel else left
    if node.type.startswith("DepthwiseSupernode"):
        return _FULL if (node.padding, strides[1]) == (NnlibPadding.VALID, 2) else max(left, 1)
    return left
