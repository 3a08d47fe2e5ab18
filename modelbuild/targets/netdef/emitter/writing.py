"""From a finished list of operators to the two files."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Chunks
from modelbuild.formats.mace import format
from modelbuild.formats.mace.format import DataFormat, DataType, MemoryType, Message, Runtime
from modelbuild.formats.mace.weights import WeightFile
from modelbuild.targets.netdef.emitter.tensors import Buffer, OperatorDef
from modelbuild.targets.netdef.spec import Options

_ON_EITHER_DEVICE = frozenset({"Activation", "BatchNorm", "Eltwise", "InstanceNorm"})
_LARGEST_HALF = float(np.finfo(np.float16).max)
_LARGEST_EXACT_HALF = 2048
_SMALLEST_NORMAL_HALF = float(np.finfo(np.float16).smallest_normal)


class Writer:
    """Writes operators in order. Net inputs and outputs have the names given, and the rest are named here."""

    def __init__(self, options: Options, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer]) -> None:
        self.names = {buffer: name for name, buffer in [*inputs.items(), *outputs.items()]}
        self._options = options
        self._taken = Counter(self.names.values())
        self._stored: dict[object, Arrays] = {}
        self._weights = WeightFile()
        self._floats = DataType.HALF if options.precision.weights == "float16" else DataType.FLOAT
        self._net = format.NetDef(data_type=self._floats)
        for infos, buffers in ((self._net.input_info, inputs), (self._net.output_info, outputs)):
            for name, buffer in buffers.items():
                image = len(buffer.dims) == 4 and buffer.tag != DataFormat.NONE
                layout = DataFormat.NHWC if image else DataFormat.NONE
                infos.add(name=name, dims=buffer.dims, data_type=buffer.kind, data_format=layout)

    def files(self, operators: Sequence[OperatorDef]) -> list[Chunks]:
        for operator in operators:
            self._add(operator)
        options, net = self._options, self._net
        if not net.tensors:  # MACE aborts on a weight buffer of 0 bytes, unless the app passes it as a null pointer
            self._weights.add(net, self._fresh("unused"), np.zeros(1, np.float32))
        format.add_arguments(net, {"runtime_type": Runtime.GPU if options.gpu else Runtime.CPU})
        if options.gpu:
            format.add_arguments(net, {"opencl_mem_type": MemoryType.GPU_IMAGE})
        if options.quantized:
            format.add_arguments(net, {"quantize_flag": 1})
        if options.version != "1.0":
            net.data_size = self._weights.size
        return [[format.write(net, options.version)], self._weights.chunks]

    def _add(self, operator: OperatorDef) -> None:
        for buffer in operator.outputs:
            if buffer not in self.names:
                own = buffer.value.label if buffer.value else f"{operator.source}/{operator.type}"
                self.names[buffer] = self._fresh(own)
        outputs = [self.names[buffer] for buffer in operator.outputs]
        inputs = [self.names.get(buffer) or self._constant(operator, at) for at, buffer in enumerate(operator.inputs)]
        message = self._net.op.add(name=outputs[0], type=operator.type, input=inputs, output=outputs)
        kind = self._floats if operator.kind == DataType.FLOAT else operator.kind
        format.add_arguments(message, {"T": kind, **operator.arguments})
        for buffer in operator.outputs:
            message.output_shape.add(dims=buffer.dims)
            if buffer.kind != operator.kind:
                message.output_type.append(buffer.kind)
            if buffer.params:
                _describe_quantization(message.quantize_info.add(), buffer)

    def _constant(self, operator: OperatorDef, position: int) -> str:
        """Stores equal constants once. MACE repacks each for its consumer, so those must be of one sort."""
        buffer = operator.inputs[position]
        content = buffer.content
        assert content is not None
        placed_either_way = self._options.gpu and operator.type in _ON_EITHER_DEVICE
        consumer = operator if placed_either_way else (operator.type, position, operator.arguments["data_format"])
        sample = content.flat[:: content.size // 8 + 1].tobytes()
        alike = self._stored.setdefault((consumer, buffer.dims, buffer.kind, buffer.params, sample), {})
        for name, stored in alike.items():
            if stored is content or np.array_equal(stored, content):
                return name
        name = self._fresh(f"{self.names[operator.outputs[0]]}/{position}")
        alike[name] = content
        tensor = self._weights.add(self._net, name, self._at_precision(content))
        if buffer.params:
            tensor.quantized = True
            _describe_quantization(tensor, buffer)
        return name

    def _at_precision(self, array: Array) -> Array:
        # A tensor that fp16 would overflow or flush to zero stays fp32, as do whole numbers that it would round.
        if self._floats != DataType.HALF or array.dtype.kind != "f":
            return array
        largest = max(array.max(initial=0), -array.min(initial=0))
        if largest and not _SMALLEST_NORMAL_HALF <= largest <= _LARGEST_HALF:
            return array
        halves = array.astype(np.float16)
        return array if largest > _LARGEST_EXACT_HALF and not (array % 1).any() and (halves != array).any() else halves

    def _fresh(self, stem: str) -> str:
        if self._options.obfuscate:
            stem = hashlib.sha256(str(len(self._taken)).encode()).hexdigest()[:8]
        name = stem
        while self._taken[name]:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self._taken[name] = 1
        return name


def _describe_quantization(message: Message, buffer: Buffer) -> None:
    assert buffer.params is not None
    message.scale, message.zero_point = buffer.params.scale, buffer.params.zero_point
    if buffer.kind == DataType.UINT8:
        message.minval, message.maxval = buffer.params.low, buffer.params.high
