"""What a .tflite file holds: its ports, its operators with their costs, and copies of it that end elsewhere."""

import math
from collections.abc import Sequence
from dataclasses import replace

from modelbuild.base.errors import ModelError, listing
from modelbuild.formats.tflite import writing
from modelbuild.formats.tflite.model import ABSENT, Model, Operator, Signature, Tensor
from modelbuild.runtime.program import Operation, TensorInfo

DEFAULT_SIGNATURE = "serving_default"

_DECODERS = ("DEQUANTIZE", "DENSIFY")


class Contents:
    """One signature of a file. By default it is the first or, where there is none, the first subgraph."""

    def __init__(self, model: Model, key: str | None = None) -> None:
        self._model = model
        signatures = {signature.key: signature for signature in model.signatures}
        if key is not None and key not in signatures:
            raise ModelError(f"the file has no signature {key!r}, only {listing(signatures) or 'a main subgraph'}")
        self.key = next(iter(signatures), None) if key is None else key
        signature = None if self.key is None else signatures[self.key]
        self.subgraph = model.subgraphs[signature.subgraph if signature else 0]
        self.tensors = self.subgraph.tensors
        self.inputs = signature.inputs if signature else self._by_name(self.subgraph.inputs)
        self.outputs = signature.outputs if signature else self._by_name(self.subgraph.outputs)

        self._stored = {index: {index} for index, tensor in enumerate(self.tensors) if tensor.data is not None}
        self.operators: list[Operator] = []  # without those that only decode weights
        for operator in self.subgraph.operators:
            if operator.name in _DECODERS and self._stored.keys() >= set(operator.inputs):
                behind = {index for given in operator.inputs for index in self._stored[given]}
                self._stored |= dict.fromkeys(operator.outputs, behind)
            elif operator.outputs:
                self.operators.append(operator)

    @property
    def description(self) -> str:
        stored = {tensor.type for tensor in self.tensors if tensor.type == "FLOAT16" or tensor.quantization}
        computed = {self.tensors[index].type for operator in self.operators for index in operator.outputs}
        if quantized := sorted(stored & computed & {"INT8", "UINT8"}):
            precision = f", {quantized[0].lower()}"
        else:
            precision = "".join(f", {kind.lower().replace('float', 'fp')} weights" for kind in sorted(stored))
        others = [signature.key for signature in self._model.signatures if signature.key != self.key]
        return f"LiteRT{precision}" + (f", signature {self.key!r} beside {listing(others)}" if others else "")

    def info(self, index: int, name: str | None = None) -> TensorInfo:
        tensor = self.tensors[index]
        return TensorInfo(name or tensor.name, tuple(tensor.shape_signature or tensor.shape), tensor.type.lower())

    def operations(self) -> list[Operation]:
        counted: set[int] = set()  # by address, so that a weight that several operators read counts once
        decoded = {index for index, behind in self._stored.items() if index not in behind}
        operations = []
        for operator in self.operators:
            inputs = [index for index in operator.inputs if index != ABSENT]
            stored = [self.tensors[index].data for given in inputs for index in self._stored.get(given, ())]
            sizes = {data.ctypes.data: data.nbytes for data in stored if data is not None}
            growth = sum(self.info(index).nbytes - self._stored_bytes(index) for index in decoded.intersection(inputs))
            decoded.difference_update(inputs)
            operations.append(
                Operation(
                    name=self.tensors[operator.outputs[0]].name,
                    type=operator.custom_code or operator.name,
                    inputs=tuple(self.tensors[index].name for index in inputs if index not in self._stored),
                    outputs=tuple(self.info(i).with_multiples(self.tensors[i].shape) for i in operator.outputs),
                    macs=_multiply_adds(operator, self.tensors),
                    weight_bytes=sum(size for address, size in sizes.items() if address not in counted),
                    widening_bytes=growth,
                )
            )
            counted.update(sizes)
        return operations

    def ending_in(self, operators: Sequence[Operator]) -> bytes:
        """Returns a file of this signature alone, whose outputs are the results of these operators, as real numbers."""
        tensors, ends = list(self.tensors), [index for operator in operators for index in operator.outputs]
        needed = set(ends)
        kept: list[Operator] = []
        for operator in reversed(self.subgraph.operators):
            if not needed.isdisjoint(operator.outputs):
                needed.update(operator.inputs, operator.outputs)
                kept.append(operator)
        kept.reverse()
        outputs = {tensors[index].name: index for index in ends}
        for name, index in outputs.items():
            if (tensor := tensors[index]).quantization:
                outputs[name], tensors[index] = len(tensors), replace(tensor, name=f"{name}/quantized")
                tensors.append(replace(tensor, type="FLOAT32", quantization=None))
                kept.append(Operator("DEQUANTIZE", [index], [outputs[name]], version=1 + (tensor.type == "INT8")))
        needed.update(self.subgraph.inputs, outputs.values())
        for quantization in [tensors[index].quantization for index in needed if index != ABSENT]:
            if quantization and quantization.details:  # the scales of blocks are a tensor that no operator reads
                needed.add(quantization.details.fields.get("scales", ABSENT))
        tensors = [tensor if index in needed else Tensor("", (0,)) for index, tensor in enumerate(tensors)]
        subgraph = replace(self.subgraph, tensors=tensors, operators=kept, outputs=list(outputs.values()))
        signature = Signature(DEFAULT_SIGNATURE, 0, self.inputs, outputs)
        try:
            return b"".join(writing.write(Model([subgraph], [signature])))
        except (KeyError, ValueError) as error:
            raise ModelError(f"the file cannot be cut, since it has an unknown operator or type: {error}") from None

    def _stored_bytes(self, index: int) -> int:
        return sum(data.nbytes for behind in self._stored[index] if (data := self.tensors[behind].data) is not None)

    def _by_name(self, indices: Sequence[int]) -> dict[str, int]:
        return {self.tensors[index].name: index for index in indices}


def _multiply_adds(operator: Operator, tensors: Sequence[Tensor]) -> int:
    """Returns an operator's cost, with a dynamic batch counted as 1. Only products of matrices count."""
    shapes = [tensors[index].shape for index in operator.inputs]
    results = math.prod(tensors[operator.outputs[0]].shape)
    match operator.name, shapes:
        case "CONV_2D" | "FULLY_CONNECTED", [_, weight, *_]:
            return results * math.prod(weight[1:])
        case "DEPTHWISE_CONV_2D", [_, weight, *_]:
            return results * math.prod(weight[1:3])
        case "TRANSPOSE_CONV", [_, weight, image, *_]:
            return math.prod(image) * math.prod(weight[:3])
        case "BATCH_MATMUL", [[*_, rows, columns], _]:
            return results * int(rows if operator.options["adj_x"] else columns)
    return 0
