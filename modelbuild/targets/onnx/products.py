"""Layers whose weights stay narrow in the product, in the forms that onnxruntime has kernels for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.formats.onnx.elements import numpy_type
from modelbuild.formats.onnx.messages import TensorProto
from modelbuild.graph import Builder, Encoding, Node, Value
from modelbuild.graph.table import FLOAT, Signature, gives
from modelbuild.lowering.stored import Stored
from modelbuild.targets.onnx.opset import OPSET_WITH_BLOCKS
from modelbuild.targets.onnx.spec import Options

Product = Callable[[Builder, Value, Array, Encoding], Value]  # of an input and stored weights of [outputs, inputs]

# The source's operators whose dense layers are written as MatMulInteger.
ON_INTEGERS = ("MatMulInteger", "DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QAttention")
_SMALLEST_BLOCK = 16
_BYTE: np.dtype[Any] = np.dtype(np.uint8)


class Products:
    """Writes the products of one graph. Those that read the same input quantize it once."""

    def __init__(self, stored: Stored, options: Options, opset: int) -> None:
        self._stored, self._options, self._opset = stored, options, opset
        self._quantized: dict[Value, tuple[Value, ...]] = {}

    def without_bias(self, g: Builder, dense: Node) -> Value | None:
        """Returns the product of a Gemm, or None if that is one of floats."""
        x, weight, _ = dense.operands
        if (encoding := self._stored.encoding(weight)) is None or (form := self._form(dense, encoding)) is None:
            return None
        return form(g, x, encoding.encode(weight.array), encoding)

    def lstm(self, g: Builder, node: Node) -> Sequence[Value] | None:
        """Writes the source's own DynamicQuantizeLSTM, which has no standard form."""
        x, weight, recurrence, bias, *states = node.operands
        if not node.came_from("DynamicQuantizeLSTM") or self._options.opset is not None:
            return None
        matrices, parameters = [], []
        for matrix in (weight, recurrence):
            if (encoding := self._stored.encoding(matrix)) is None:
                return None
            matrices.append(self._stored.array(g, encoding.encode(matrix.array).swapaxes(1, 2)))
            shape = (1, -1) if encoding.axes else (1,)
            parameters += [g.constant(entries.reshape(shape)) for entries in (encoding.scale, encoding.zero_point)]
        absent = Value((), FLOAT)  # a nameless input, for the sequence lengths and the peepholes
        operands = [x, *matrices, bias, absent, *states, absent, *parameters]
        results = [(value.dims, value.element) for value in node.results]
        signature = Signature(results, {"hidden_size": recurrence.dims[2]})
        return g.insert("com.microsoft.DynamicQuantizeLSTM", operands, signature).results

    def _form(self, node: Node, encoding: Encoding) -> Product | None:
        is_blocked = encoding.blocks[1] > 1
        if self._options.for_sentis or encoding.bits > 8 or encoding.blocks[0] > 1:
            return None
        if 1 in encoding.axes and not is_blocked:
            return None
        if node.came_from("MatMulNBits") and self._options.opset is None:
            return self._n_bits
        if not encoding.dynamic:
            return None
        if is_blocked or encoding.bits < 8:
            return self._dequantized if self._opset >= OPSET_WITH_BLOCKS else None
        return self._on_integers if node.came_from(*ON_INTEGERS) else self._dequantized

    def _on_integers(self, g: Builder, x: Value, weights: Array, encoding: Encoding) -> Value:
        """Writes the source's own form, which quantizes the whole input with one scale."""
        if x not in self._quantized:
            results = [(x.dims, _BYTE), ((), FLOAT), ((), _BYTE)]
            self._quantized[x] = tuple(g.insert("DynamicQuantizeLinear", [x], Signature(results, {})).results)
        quantized, x_scale, x_zero_point = self._quantized[x]
        scale, zero_point = (self._stored.array(g, _compact(entries)) for entries in _per_output(encoding))
        operands = [quantized, self._stored.array(g, weights.T), x_zero_point, zero_point]
        sums = g.insert("MatMulInteger", operands, gives((x.dims[0], len(weights)), np.dtype(np.int32))).result
        return g.Mul(g.Cast(sums, to=FLOAT), g.Mul(x_scale, scale))

    def _dequantized(self, g: Builder, x: Value, weights: Array, encoding: Encoding) -> Value:
        """Writes DequantizeLinear and MatMul. onnxruntime fuses them, and quantizes the input in short blocks."""
        element = numpy_type(TensorProto.DataType.Value(encoding.element.upper()))
        attrs = {"axis": 0, "block_size": encoding.blocks[1]} if 1 in encoding.axes else {"axis": 1}
        scale, zero_point = (
            entries.T if 1 in encoding.axes else entries.ravel() for entries in _per_output(encoding, len(weights))
        )
        arrays = [weights.T.astype(element, copy=False), scale, *[zero_point.astype(element)] * bool(zero_point.any())]
        operands = [self._stored.array(g, array) for array in arrays]
        floats = g.insert("DequantizeLinear", operands, gives(weights.shape[::-1], FLOAT, **attrs))
        return g.MatMul(x, floats.result)

    def _n_bits(self, g: Builder, x: Value, weights: Array, encoding: Encoding) -> Value:
        """Writes the source's own MatMulNBits, which no standard form matches in both speed and results."""
        (outputs, inputs), bits = weights.shape, encoding.bits
        block = encoding.blocks[1] if 1 in encoding.axes else max(1 << (inputs - 1).bit_length(), _SMALLEST_BLOCK)
        scale, zero_point = _per_output(encoding, outputs)
        packed = _in_bytes(np.pad(weights, [(0, 0), (0, -inputs % block)]), bits).reshape(outputs, scale.shape[1], -1)
        # Where it quantizes its input, the kernel is wrong with scales that are widened by a Cast which is not folded.
        scales = self._stored.array(g, scale) if encoding.dynamic else self._stored.floats(g, scale)
        operands = [x, self._stored.array(g, packed), scales]
        if (zero_point != 1 << bits - 1).any():
            operands.append(self._stored.array(g, _in_bytes(zero_point, bits)))
        attrs = {"K": inputs, "N": outputs, "bits": bits, "block_size": block, "accuracy_level": 4 * encoding.dynamic}
        return g.insert("com.microsoft.MatMulNBits", operands, gives((x.dims[0], outputs), FLOAT, **attrs)).result


def _per_output(encoding: Encoding, outputs: int = 1) -> tuple[Array, Array]:
    """Returns the scales and the zero points, with at least `outputs` rows."""
    shape = np.broadcast_shapes(encoding.scale.shape, (outputs, 1))
    return np.broadcast_to(encoding.scale, shape), np.broadcast_to(encoding.zero_point, shape)


def _compact(entries: Array) -> Array:
    return np.asarray(entries.max()) if entries.min() == entries.max() else entries.ravel()


def _in_bytes(rows: Array, bits: int) -> Array:
    """Packs each row as MatMulNBits reads it: the earlier of two 4-bit values in the low bits."""
    if bits == 8:
        return rows
    even = np.pad(rows, [(0, 0), (0, rows.shape[1] % 2)])
    return np.asarray(even[:, ::2] | even[:, 1::2] << 4)
