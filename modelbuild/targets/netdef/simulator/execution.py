"""Running a loaded net, operator by operator."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.errors import require
from modelbuild.formats.mace.format import DTYPES, DataType
from modelbuild.targets.netdef.simulator.loading import LoadedNet, blaming, relayout
from modelbuild.targets.netdef.simulator.quantized import Codes
from modelbuild.targets.netdef.simulator.step import KERNELS, KernelContext

Held: TypeAlias = Array | Codes


def run(net: LoadedNet, feeds: Mapping[str, Array]) -> Arrays:
    """The net's outputs, in their declared layouts."""
    wanted = {info.name for info in net.definition.output_info}
    held = {name: value for _, name, value in _results(net, feeds) if name in wanted}
    outputs = {}
    for info in net.definition.output_info:
        value = held[info.name] if info.name in held else feeds[info.name]
        require(not isinstance(value, Codes), f"the output {info.name!r} is not dequantized")
        result = _real(value)
        require(result.dtype == DTYPES[info.data_type], f"the output {info.name!r} is not of its declared type")
        if result.ndim == len(info.dims) == 4 and info.name in held:
            result = _transposed(result, relayout(net.slots[info.name].tag, info.data_format))
        # The app's buffer has the declared shape, and the runtime fills it with whatever it computed.
        require(_same_order(result.shape, tuple(info.dims)), f"{info.name!r} comes out as {list(result.shape)}")
        outputs[info.name] = np.array(result.reshape(tuple(info.dims)), order="C")
    return outputs


def trace(net: LoadedNet, feeds: Mapping[str, Array]) -> Arrays:
    """Every computed tensor as real numbers, in the layout of its declared shape."""
    return {name: _as_declared(step, _real(value)) for step, name, value in _results(net, feeds)}


def _results(net: LoadedNet, feeds: Mapping[str, Array]) -> Iterator[tuple[KernelContext, str, Held]]:
    live: dict[str, Held] = {}
    for info in net.definition.input_info:
        order = relayout(info.data_format, net.slots[info.name].tag)
        live[info.name] = _transposed(feeds[info.name], order)
    grids = {tensor.name: (tensor.scale, tensor.zero_point) for tensor in net.definition.tensors}
    last_reader = {name: step for step in net.steps for name in step.definition.input}
    for step in net.steps:
        with blaming(step.definition), np.errstate(all="ignore"):
            operands = []
            for position, name in enumerate(step.definition.input):
                value = live[name] if name in live else _constant(step, net.constants[name], *grids[name])
                operands.append(_reordered(value, net.input_order(step, position)))
            results = _compute(step, operands)
        for name in step.definition.input:
            if last_reader[name] is step:
                live.pop(name, None)
        for name, value in zip(step.definition.output, results, strict=True):
            live[name] = value
            yield step, name, value


def _constant(step: KernelContext, stored: Array, scale: float, zero_point: int) -> Held:
    if step.data_type == DataType.UINT8 and stored.dtype.kind != "f":
        return Codes(stored, scale, zero_point)
    return stored.astype(np.float32) if stored.dtype == np.float16 else stored


def _compute(step: KernelContext, operands: list[Held]) -> list[Held]:
    _require_types(step, operands)
    computed = step.call(KERNELS[step.type, step.data_type], *operands)
    results = computed if isinstance(computed, list) else [computed]
    require(
        len(results) == len(step.output_types),
        f"{len(step.output_types)} outputs are declared, expected {len(results)}",
    )
    results = [_stored(step, result, kind) for result, kind in zip(results, step.output_types, strict=True)]
    for result, declared in zip(results, step.declared_shapes, strict=False):
        shape = _as_declared(step, result.values if isinstance(result, Codes) else result).shape
        require(_same_order(shape, declared), f"the result is {list(shape)}, but the file declares {list(declared)}")
    return results


def _require_types(step: KernelContext, operands: list[Held]) -> None:
    """A kernel reads its inputs' bytes as its own type, whatever they are."""
    coded = step.type == "Dequantize" or (step.data_type == DataType.UINT8 and step.type != "Quantize")
    data = operands[:1] if step.type == "Gather" else operands
    require(all(isinstance(operand, Codes) == coded for operand in data), "the inputs mix uint8 and other types")
    if not coded and step.type != "Fill":
        data = {"Eltwise": operands, "Concat": operands, "Select": operands[1:]}.get(step.type, operands[:1])
        kind = "i" if step.data_type == DataType.INT32 else "f"
        require(all(_real(operand).dtype.kind == kind for operand in data), "an input is not of its type T")


def _stored(step: KernelContext, result: Held, data_type: int) -> Held:
    if isinstance(result, Codes):
        return result
    if data_type == DataType.HALF:
        return np.asarray(result, np.float16 if step.on_gpu else np.float32).astype(np.float32, copy=False)
    return np.asarray(result).astype(DTYPES[data_type], copy=False)


def _real(value: Held) -> Array:
    return value.real if isinstance(value, Codes) else value


def _transposed(array: Array, order: Shape | None) -> Array:
    return array.transpose(order) if order else array


def _reordered(value: Held, order: Shape | None) -> Held:
    if isinstance(value, Codes):
        return replace(value, values=_transposed(value.values, order))
    return _transposed(value, order)


def _as_declared(step: KernelContext, array: Array) -> Array:
    return array.transpose(step.declared_order) if array.ndim == 4 else array


def _same_order(computed: Shape, declared: Shape) -> bool:
    return [size for size in computed if size != 1] == [size for size in declared if size != 1]
