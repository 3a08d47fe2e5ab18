"""A subgraph while it is being emitted, and the table of emitters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from modelbuild.base.arrays import Array, Shape, dtype_name
from modelbuild.base.op_table import OpTable
from modelbuild.formats.tflite.model import Quantization
from modelbuild.graph import Node, Value
from modelbuild.graph.folding import activation_params
from modelbuild.lowering.per_tensor import PerTensorParams
from modelbuild.targets.litert.spec import Options


@dataclass(eq=False)
class TensorDef:
    dims: Shape  # as in the core graph, or as `held_dims` changes them
    type: str  # as the schema names it
    data: Array | None = None
    quantization: Quantization | None = None
    params: PerTensorParams | None = None  # of a quantized activation, in the core graph's terms
    block_scales: TensorDef | None = None  # of weights that are quantized in blocks along their last axis
    producer: OperatorDef | None = None
    value: Value | None = None  # that it stands for


@dataclass(eq=False)
class OperatorDef:
    name: str
    node: Node  # that it was emitted for
    options: dict[str, Any] = field(default_factory=dict)
    inputs: list[TensorDef] = field(default_factory=list)
    outputs: list[TensorDef] = field(default_factory=list)


# A list of numbers stands for an int32 constant.
Operand: TypeAlias = Value | TensorDef | Sequence[Any]
# Returns the tensor that a float operator reads for a constant, given the position of that input.
Store: TypeAlias = Callable[["SubgraphBuilder", Value, OperatorDef, int], TensorDef]

# Each takes the builder, a node's operands and, by keyword, its attributes, and returns the tensors of its results.
EMITTERS: OpTable[str, Callable[..., TensorDef | Sequence[TensorDef]]] = OpTable()
emits = EMITTERS.register


class SubgraphBuilder:
    """Collects operators. An emitter names its operands by their values, and gets them as floats or quantized."""

    node: Node  # being emitted

    def __init__(self, options: Options, quantized_type: str, store: Store) -> None:
        self.options, self._store = options, store
        self.quantized_type = quantized_type  # of every quantized activation: INT8 or UINT8
        self.params: PerTensorParams | None = None  # of the node's results, if it runs quantized
        self.operators: list[OperatorDef] = []
        self.tensors: dict[Value, TensorDef] = {}
        self._constants: dict[tuple[Value, str, int], TensorDef] = {}
        self._converted: dict[tuple[TensorDef, PerTensorParams | None], TensorDef] = {}

    def add(
        self, name: str, *operands: Operand, dims: Shape | None = None, element: DTypeLike | None = None, **options: Any
    ) -> TensorDef:
        """Adds an operator with one result, whose shape and type are by default those of the node's."""
        result = self.node.result
        tensor = self.tensor(result.dims if dims is None else dims, element or result.element, self.params)
        return self.append(name, operands, [tensor], **options)[0]

    def append(
        self, name: str, operands: Sequence[Operand], outputs: list[TensorDef], **options: Any
    ) -> list[TensorDef]:
        operator = OperatorDef(name, self.node, options, outputs=outputs)
        for position, operand in enumerate(operands):
            operator.inputs.append(self._input(operand, operator, position))
        for tensor in outputs:
            tensor.producer = operator
        self.operators.append(operator)
        return outputs

    def tensor(self, dims: Shape, element: DTypeLike, params: PerTensorParams | None = None) -> TensorDef:
        """Makes a tensor. With `params`, one of floats is quantized."""
        dims, dtype = self.held_dims(dims), np.dtype(element)
        if params is None or dtype.kind != "f":
            return TensorDef(dims, dtype_name(self.held_type(dtype)).upper())
        zero_point = params.zero_point - 128 * (self.quantized_type == "INT8")
        quantization = Quantization(np.array([params.scale], np.float32), np.array([zero_point]))
        return TensorDef(dims, self.quantized_type, None, quantization, params)

    def held_dims(self, dims: Shape) -> Shape:
        """Gives a scalar one axis. On the GPU, merges the first axes of a Reshape's tensor that has more than four."""
        return (math.prod(dims[:-3]), *dims[-3:]) if self.options.gpu and len(dims) > 4 else dims or (1,)

    def held_type(self, element: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype(np.int32) if self.options.gpu and element.kind in "iu" else element

    @staticmethod
    def constant(
        content: ArrayLike, element: DTypeLike | None = None, quantization: Quantization | None = None
    ) -> TensorDef:
        array = np.atleast_1d(np.asarray(content, element))
        return TensorDef(array.shape, dtype_name(array.dtype).upper(), array, quantization)

    @staticmethod
    def scalar(number: ArrayLike, element: DTypeLike) -> TensorDef:
        """Makes a constant of rank 0, which some kernels demand."""
        return replace(SubgraphBuilder.constant(number, element), dims=())

    def quantized_constant(self, floats: Array, params: PerTensorParams) -> TensorDef:
        tensor = self.tensor(floats.shape, floats.dtype, params)
        stored = activation_params(**params._asdict()).quantize(floats)
        tensor.data = (stored ^ 128).view(np.int8) if tensor.type == "INT8" else stored
        return tensor

    def converted(self, x: TensorDef, params: PerTensorParams | None) -> TensorDef:
        """Returns a tensor of real numbers quantized with these parameters or, for None, as floats."""
        if x.params == params:
            return x
        if (x, params) not in self._converted:
            result = self.tensor(x.dims, np.float32, params)
            self._converted[x, params] = self.append("QUANTIZE" if params else "DEQUANTIZE", [x], [result])[0]
        return self._converted[x, params]

    def reshaped(self, x: Value | TensorDef, dims: Shape | None = None) -> TensorDef:
        """Copies a tensor into a shape, which is by default that of the node's result."""
        dims = self.held_dims(self.node.result.dims if dims is None else dims)
        like = self.tensor(dims, x.element, self.params) if isinstance(x, Value) else x
        result = TensorDef(dims, like.type, None, like.quantization, like.params)
        return self.append("RESHAPE", [x, [max(size, -1) for size in dims]], [result])[0]

    def _input(self, operand: Operand, operator: OperatorDef, position: int) -> TensorDef:
        if isinstance(operand, TensorDef):
            return operand
        if not isinstance(operand, Value):
            return self.constant(operand, np.int32)
        if not operand.is_constant:
            return self.tensors[operand] if self.params else self.converted(self.tensors[operand], None)
        if not operand.is_float:
            return self.constant(operand.array, self.held_type(operand.element))
        if self.params:
            return self.quantized_constant(operand.array, params_of(operand) or self.params)
        key = operand, operator.name, position  # so that the steps of a loop share their weights' tensors
        if key not in self._constants:
            self._constants[key] = self._store(self, operand, operator, position)
        if operator.name == "FULLY_CONNECTED" and self._constants[key].type in ("INT8", "INT4"):
            operator.options["asymmetric_quantize_inputs"] = True
        return self._constants[key]


def params_of(constant: Value) -> PerTensorParams | None:
    """Returns the parameters of a constant that has one scale and 8 bits, as those of an activation."""
    params = constant.quant_params
    if params is None or params.scale.size > 1 or params.zero_point.itemsize > 1:
        return None
    shift = 128 * (params.zero_point.dtype == np.int8)
    return PerTensorParams.of(params.scale.item(), params.zero_point.item() + shift)
