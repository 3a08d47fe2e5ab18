"""Running a loaded net, operator by operator."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.errors import require
from modelbuild.formats.mace.format import DTYPES, DataType
from modelbuild.targets.netdef.simulator.context import KERNELS, KernelContext
from modelbuild.targets.netdef.simulator.loading import LoadedNet, blaming, relayout
from modelbuild.targets.netdef.simulator.quantized import QuantizedArray

Held: TypeAlias = Array | QuantizedArray


def run(net: LoadedNet, feeds: Mapping[str, Array]) -> Arrays:
    """Returns the net's outputs, in their declared layouts."""
    wanted = {info.name for info in net.definition.output_info}
    held = {name: value for _, name, value in _results(net, feeds) if name in wanted}
    outputs = {}
    for info in net.definition.output_info:
        value = held[info.name] if info.name in held else feeds[info.name]
        require(not isinstance(value, QuantizedArray), f"the output {info.name!r} is not dequantized")
        result = _floats(value)
        require(result.dtype == DTYPES[info.data_type], f"the output {info.name!r} is not of its declared type")
        if result.ndim == len(info.dims) == 4 and info.name in held:
            result = _transposed(result, relayout(net.slots[info.name].tag, info.data_format))
        # The app's buffer has the declared shape, and the runtime fills it with whatever it computed.
        require(_same_order(result.shape, tuple(info.dims)), f"{info.name!r} comes out as {list(result.shape)}")
        outputs[info.name] = np.array(result.reshape(tuple(info.dims)), order="C")
    return outputs


def trace(net: LoadedNet, feeds: Mapping[str, Array]) -> Arrays:
    """Returns every computed tensor as floats, in the layout of its declared shape."""
    return {name: _as_declared(op, _floats(value)) for op, name, value in _results(net, feeds)}


def _results(net: LoadedNet, feeds: Mapping[str, Array]) -> Iterator[tuple[KernelContext, str, Held]]:
    live: dict[str, Held] = {}
    for info in net.definition.input_info:
        order = relayout(info.data_format, net.slots[info.name].tag)
        live[info.name] = _transposed(feeds[info.name], order)
    params = {tensor.name: (tensor.scale, tensor.zero_point) for tensor in net.definition.tensors}
    last_consumer = {name: op for op in net.ops for name in op.definition.input}
    for op in net.ops:
        with blaming(op.definition), np.errstate(all="ignore"):
            operands = []
            for position, name in enumerate(op.definition.input):
                value = live[name] if name in live else _constant(op, net.constants[name], *params[name])
                order = net.input_order(op, position)
                operands.append(value.transpose(order) if order else value)
            results = _compute(op, operands)
        for name in op.definition.input:
            if last_consumer[name] is op:
                live.pop(name, None)
        for name, value in zip(op.definition.output, results, strict=True):
            live[name] = value
            yield op, name, value


def _constant(op: KernelContext, stored: Array, scale: float, zero_point: int) -> Held:
    if op.data_type == DataType.UINT8 and stored.dtype.kind != "f":
        return QuantizedArray(stored, scale, zero_point)
    return stored.astype(np.float32) if stored.dtype == np.float16 else stored


def _compute(op: KernelContext, operands: list[Held]) -> list[Held]:
    _require_types(op, operands)
    computed = op.call(KERNELS[op.type, op.data_type], *operands)
    results = computed if isinstance(computed, list) else [computed]
    require(len(results) == len(op.output_types), f"there are {len(op.output_types)} outputs, expected {len(results)}")
    results = [_stored(op, result, kind) for result, kind in zip(results, op.output_types, strict=True)]
    for result, declared in zip(results, op.declared_shapes, strict=False):
        shape = _as_declared(op, result.values if isinstance(result, QuantizedArray) else result).shape
        require(_same_order(shape, declared), f"the result is {list(shape)}, but the file declares {list(declared)}")
    return results


def _require_types(op: KernelContext, operands: list[Held]) -> None:
    # A kernel reads its inputs' bytes as its own type, whatever they are.
    is_uint8 = op.type == "Dequantize" or (op.data_type == DataType.UINT8 and op.type != "Quantize")
    data = operands[:1] if op.type == "Gather" else operands
    require(
        all(isinstance(operand, QuantizedArray) == is_uint8 for operand in data), "the inputs mix uint8 and other types"
    )
    if not is_uint8 and op.type != "Fill":
        data = {"Eltwise": operands, "Concat": operands, "Select": operands[1:]}.get(op.type, operands[:1])
        kind = "i" if op.data_type == DataType.INT32 else "f"
        require(all(_floats(operand).dtype.kind == kind for operand in data), "an input is not of its type T")


def _stored(op: KernelContext, result: Held, data_type: int) -> Held:
    if isinstance(result, QuantizedArray):
        return result
    if data_type == DataType.HALF:
        return np.asarray(result, np.float16 if op.on_gpu else np.float32).astype(np.float32, copy=False)
    return np.asarray(result).astype(DTYPES[data_type], copy=False)


def _floats(value: Held) -> Array:
    return value.floats if isinstance(value, QuantizedArray) else value


def _transposed(array: Array, order: Shape | None) -> Array:
    return array.transpose(order) if order else array


def _as_declared(op: KernelContext, array: Array) -> Array:
    return array.transpose(op.declared_order) if array.ndim == 4 else array


def _same_order(computed: Shape, declared: Shape) -> bool:
    return [size for size in computed if size != 1] == [size for size in declared if size != 1]
