"""The last pass over an Onnx graph: each large constant gives way to the form in which it is stored."""

from collections.abc import Sequence

from modelbuild.graph import Builder, Encoding, Graph, Node, Value
from modelbuild.lowering.narrow_weights import encoding_of
from modelbuild.targets.onnx.products import Products
from modelbuild.targets.onnx.spec import Options
from modelbuild.targets.onnx.stored import FEWEST_BYTES, Stored


def store_weights(graph: Graph, options: Options, opset: int) -> None:
    """Rewrites a legalized graph in place. It then holds operators and types that only `serialized` takes."""
    weights = _Weights(graph, options, opset)
    for node in list(graph):
        if any(operand.is_constant and operand.array.nbytes >= FEWEST_BYTES for operand in node.operands):
            g = Builder(graph, after=node)
            for old, new in zip(node.results, weights.rewritten(g, node), strict=True):
                g.replace(old, new)
            graph.prune([node])


class _Weights:
    def __init__(self, graph: Graph, options: Options, opset: int) -> None:
        self._stored = Stored()
        self._products = Products(self._stored, options, opset)
        self._is_qdq = any(node.op_type == "FakeQuantize" for node in graph)

    def rewritten(self, g: Builder, node: Node) -> Sequence[Value]:
        if node.op_type == "Gemm" and (result := self._dense(g, *node.operands)):
            return [result]
        if node.op_type == "Gather" and (result := self._lookup(g, *node.operands, **node.attrs)):
            return [result]
        return g.restore(node.op_type, [self._operand(g, operand) for operand in node.operands], node.attrs).results

    def _dense(self, g: Builder, x: Value, weight: Value, bias: Value) -> Value | None:
        encoding = self._encoding(weight)
        if encoding is None or (form := self._products.form(g.replacing, encoding)) is None:
            return None
        product = form(g, x, encoding.encode(weight.array), encoding)
        return product if bias.scalar == 0 else g.Add(product, self._operand(g, bias))

    def _lookup(self, g: Builder, table: Value, indices: Value, *, axis: int) -> Value | None:
        encoding = self._encoding(table)
        if encoding is None or axis or encoding.blocks[0] > 1 or table.rank < 2 or not indices.rank:
            return None
        return self._stored.rows(g, table, encoding, lambda whole: g.Gather(whole, indices, axis=0))

    def _operand(self, g: Builder, operand: Value) -> Value:
        if not operand.is_constant or (operand.quant_params and self._is_qdq):
            return operand
        if encoding := self._encoding(operand):
            return self._stored.decoded(g, operand, encoding)
        return self._stored.array(g, operand.array)

    def _encoding(self, value: Value) -> Encoding | None:
        """Returns None for the weights of a QDQ graph, which runtimes need behind DequantizeLinear."""
        if not value.is_constant or value.array.nbytes < FEWEST_BYTES or (value.quant_params and self._is_qdq):
            return None
        return encoding_of(value)
