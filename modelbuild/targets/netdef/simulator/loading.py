"""What MACE does with a net before it runs: it places each operator, settles layouts and plans buffers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.base.frozen import frozen
from modelbuild.formats.mace import format, weights
from modelbuild.formats.mace.format import DataFormat, DataType, MemoryType, Message, Runtime
from modelbuild.targets.netdef.simulator import detection, gpu, kaldi, quantized  # noqa: F401 (they fill KERNELS)
from modelbuild.targets.netdef.simulator.context import KERNELS, TO_NCHW, TO_NHWC, KernelContext, permuted

_VIEWS = frozenset({"Reshape", "Squeeze", "ExpandDims"})
_TYPES_SINCE_1_1 = frozenset({"InstanceNorm", "DetectionOutput"})
_ARGUMENTS_SINCE_1_1 = {"mode": "DCR", "nearest_mode": "floor"}  # with the one value that 1.0 acts as if it had


@frozen
class TensorSlot:
    """A computed tensor or a net input, as the loader sees it."""

    shape: Shape  # as it is held; empty where the file declares none
    tag: int
    data_type: int
    on_gpu: bool


def relayout(source: int, destination: int) -> Shape | None:
    """Returns the transposition that MACE applies to a rank-4 tensor between two tags."""
    if DataFormat.NONE in (source, destination) or source == destination:
        return None
    return TO_NCHW if destination == DataFormat.NCHW else TO_NHWC


@contextmanager
def blaming(operator: Message) -> Iterator[None]:
    """Names the operator in an error. NumPy's complaints about shapes stand for MACE's own failed checks."""
    try:
        yield
    except (ModelError, ValueError, TypeError, LookupError, ArithmeticError, MemoryError) as error:
        raise ModelError(f"MACE would fail on {operator.type} {operator.name!r}: {error}") from error


@dataclass(eq=False, repr=False)
class LoadedNet:
    definition: Message
    version: str
    for_gpu: bool
    quantized: bool
    constants: Arrays
    slots: dict[str, TensorSlot] = field(default_factory=dict)
    ops: list[KernelContext] = field(default_factory=list)

    def device_layout(self, on_gpu: bool) -> DataFormat:
        return DataFormat.NHWC if on_gpu or self.quantized else DataFormat.NCHW

    def input_order(self, op: KernelContext, position: int) -> Shape | None:
        """Returns how the runtime transposes one input of an operator before the kernel sees it."""
        name = op.definition.input[position]
        if name in self.slots:
            slot = self.slots[name]
            return relayout(slot.tag, op.tag) if len(slot.shape) == 4 else None
        moved = self.is_data(op, position) and self.constants[name].ndim == 4 and op.tag == DataFormat.NCHW
        return TO_NCHW if moved else None

    def is_data(self, op: KernelContext, position: int) -> bool:
        """Tells whether MACE 1.1 converts a constant in this place as it would an activation."""
        applies = self.version != "1.0" and not self.quantized and not op.on_gpu
        return applies and (position == 0 or op.type in ("Eltwise", "Concat"))


def load(definition: Message, version: str, weight_file: memoryview) -> LoadedNet:
    arguments = format.arguments(definition)
    require(len(arguments) == len(definition.arg), "a net argument is repeated")
    net = LoadedNet(
        definition,
        version,
        for_gpu=_is_for_gpu(definition, version, arguments),
        quantized=arguments.get("quantize_flag") == 1,
        constants=weights.constants(definition, weight_file),
    )
    for tensor in definition.tensors:
        require(net.quantized or not tensor.quantized, f"{tensor.name!r} is quantized, and quantize_flag is not set")
        require(not tensor.float_data and not tensor.int32_data, f"MACE never reads the values inside {tensor.name!r}")
    for info in [*definition.input_info, *definition.output_info]:
        require(info.data_type in (DataType.FLOAT, DataType.INT32), f"{info.name!r} must be float32 or int32")
    for info in definition.input_info:
        require(not net.for_gpu or info.data_type == DataType.FLOAT, f"the GPU cannot take {info.name!r} as int32")
        shape, tag = tuple(info.dims), info.data_format
        if len(shape) == 4 and (order := relayout(tag, net.device_layout(net.for_gpu))):
            shape, tag = permuted(shape, order), net.device_layout(net.for_gpu)
        net.slots[info.name] = TensorSlot(shape, tag, info.data_type, net.for_gpu)
    for operator in definition.op:
        with blaming(operator):
            _add_op(net, KernelContext(operator, format.arguments(operator), version))
    _require_lasting_outputs(net)
    _require_own_gpu_constants(net)
    return net


def _is_for_gpu(definition: Message, version: str, arguments: Mapping[str, object]) -> bool:
    if version == "1.0":
        newer = any(definition.HasField(name) for name in ("name", "data_offset", "data_size", "infer_order"))
        require(not newer, "the net is for MACE 1.1 but lacks the MultiNetDef around it, which that version aborts on")
    else:
        require("runtime_type" in arguments, "the net argument runtime_type is missing")
    runtime = arguments.get("runtime_type", Runtime.CPU)
    require(runtime in (Runtime.CPU, Runtime.GPU), f"runtime {runtime} is not simulated")
    if runtime == Runtime.GPU:
        require(arguments.get("opencl_mem_type") == MemoryType.GPU_IMAGE, "the GPU needs opencl_mem_type 2 (images)")
    return runtime == Runtime.GPU


def _add_op(net: LoadedNet, op: KernelContext) -> None:
    operator = op.definition
    require(operator.input and operator.output, "the operator needs at least one input and one output")
    require((op.type, op.data_type) in KERNELS, f"there is no such kernel for data type {op.data_type}")
    require(net.quantized or op.data_type != DataType.UINT8, "a uint8 operator needs the net's quantize_flag")
    require(len(op.output_types) == len(operator.output), f"output_type needs {len(operator.output)} entries")
    require(len(op.declared_shapes) in (0, len(operator.output)), f"output_shape needs {len(operator.output)} entries")
    if net.version == "1.0":
        newer = any(op.arguments.get(name, old) != old for name, old in _ARGUMENTS_SINCE_1_1.items())
        require(not newer and op.type not in _TYPES_SINCE_1_1, "MACE 1.0 lacks this form")
    operands = [_operand(net, name) for name in operator.input]
    op.on_gpu = net.for_gpu and gpu.placed_on_gpu(op, operands)
    op.tag = op.integer("data_format")
    if op.tag in (DataFormat.AUTO, DataFormat.NCHW):
        op.tag = net.device_layout(op.on_gpu)
    for position, name in enumerate(operator.input):
        order = net.input_order(op, position)
        if name in net.slots:
            require(not order or net.slots[name].data_type != DataType.INT32, "MACE cannot transpose int32")
            if order:
                operands[position] = operands[position]._replace(shape=permuted(net.slots[name].shape, order))
        elif net.is_data(op, position):
            _require_convertible(op, net.constants[name])
    if op.on_gpu:
        gpu.require_runnable(op, operands)
    shapes = op.declared_shapes or [()] * len(operator.output)
    for name, shape, data_type in zip(operator.output, shapes, op.output_types, strict=True):
        require(name not in net.slots and name not in net.constants, f"the tensor name {name!r} is used twice")
        held = permuted(shape, np.argsort(op.declared_order).tolist()) if len(shape) == 4 else shape
        net.slots[name] = TensorSlot(held, op.tag, data_type, op.on_gpu)
    net.ops.append(op)


def _operand(net: LoadedNet, name: str) -> gpu.PlacedInput:
    if name in net.constants:
        return gpu.PlacedInput(net.constants[name].shape, constant=True)
    require(name in net.slots, f"nothing before it computes {name!r}")
    return gpu.PlacedInput(net.slots[name].shape, on_gpu=net.slots[name].on_gpu)


def _require_convertible(op: KernelContext, constant: Array) -> None:
    require(constant.dtype.kind == "f" and op.data_type == DataType.FLOAT, "a constant operand must be float")
    require(constant.ndim != 4 or op.tag != DataFormat.NONE, "a rank-4 constant operand needs a data_format")


def _require_lasting_outputs(net: LoadedNet) -> None:
    # MACE frees a buffer after its last consumer, even one that holds a net output, and reuses it for later results.
    owner: dict[str, str] = {}
    last_read: dict[str, int] = {}
    last_write = -1
    for index, op in enumerate(net.ops):
        sources = [owner.get(name, name) for name in op.definition.input]
        if net.version == "1.0" and op.type in ("Eltwise", "MatMul") and not op.on_gpu:
            require(
                len(set(sources)) == len(sources), f"MACE 1.0 aborts as {op.definition.name!r} reads a buffer twice"
            )
        last_read.update(dict.fromkeys(sources, index))
        if op.type in _VIEWS and (op.type == "Squeeze" or not op.on_gpu):
            if net.input_order(op, 0):  # a view of a copy that the runtime makes just before
                sources[0], last_write = op.definition.output[0], index
                last_read[sources[0]] = index
            owner[op.definition.output[0]] = sources[0]
        else:
            last_write = index
    inputs = {info.name for info in net.definition.input_info}
    for info in net.definition.output_info:
        require(info.name in net.slots, f"nothing computes the output {info.name!r}")
        buffer = owner.get(info.name, info.name)
        lasts = buffer in inputs or last_read.get(buffer, last_write) >= last_write
        require(lasts, f"MACE may overwrite the output {info.name!r}, which is a view or has another consumer")


def _require_own_gpu_constants(net: LoadedNet) -> None:
    # MACE drops a constant once it has made a GPU image of it.
    on_gpu = {name for op in net.ops if op.on_gpu and op.type != "Reshape" for name in op.definition.input}
    on_cpu = {name for op in net.ops if not op.on_gpu for name in op.definition.input}
    for name, constant in net.constants.items():
        shared = constant.dtype.kind == "f" and name in on_gpu and name in on_cpu
        require(not shared, f"the constant {name!r} is read on both the GPU and the CPU")
