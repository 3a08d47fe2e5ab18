"""A DSP net under construction: node ids, constants, and the three edges that carry each quantized tensor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Chunks, Shape
from modelbuild.base.frozen import frozen
from modelbuild.formats.mace import format as netdef
from modelbuild.formats.mace.format import DataFormat, DataType, Message
from modelbuild.formats.mace.weights import WeightFile
from modelbuild.targets.hexagon import nnlib
from modelbuild.targets.hexagon.nnlib import NnlibPadding, Range, four_dimensional

_LARGEST_SHARED = 64  # bytes: equal constants up to this size are written once


class Edge(NamedTuple):
    name: str
    node: int
    port: int = 0

    @classmethod
    def of(cls, op: Message, port: int) -> "Edge":
        return cls(f"{op.name}:{port}" if port else op.name, op.node_id, port)


@frozen
class QuantizedTensor:
    data: Edge
    min: Edge
    max: Edge
    shape: Shape
    range: Range | None  # None where the DSP measures it on each run
    has_full_margin: bool = True  # see `emitter.margins`
    is_in_d32: bool = False  # see `costs`

    @property
    def known_range(self) -> Range:
        assert self.range is not None, f"the range of {self.data.name} is not known at build time"
        return self.range

    @property
    def scale(self) -> float:
        return self.known_range.scale

    @property
    def is_as_computed(self) -> bool:
        """Whether it is an operator's result, with the range that the operator gave it."""
        return self.data.node == self.min.node


@frozen
class Plain:
    """A tensor that is not quantized."""

    data: Edge
    shape: Shape


class Extent(NamedTuple):
    """A stride or a window, which nnlib reads from the shape of an empty constant."""

    height: int
    width: int


NnlibOperand: TypeAlias = (
    QuantizedTensor | Plain | Sequence[QuantizedTensor | Plain] | Range | Extent | Array | Sequence[int] | float | int
)


class HexagonNet:
    def __init__(self, inputs: Mapping[str, Shape], *, obfuscate: bool = False, float_inputs: bool = False) -> None:
        self._obfuscate = obfuscate
        self._net = netdef.NetDef()
        self._weights = WeightFile()
        self._shared: dict[tuple[str, Shape, bytes], Edge] = {}
        self._names: set[str] = set()
        shapes = [four_dimensional(shape) for shape in inputs.values()]
        operator = nnlib.FLOAT_INPUT if float_inputs else nnlib.INPUT
        ports = [_float_ports(shape) if float_inputs else _quantized_ports(shape, DataType.UINT8) for shape in shapes]
        edges = self._node(operator, "input", [], [port for group in ports for port in group])
        self.inputs: dict[str, QuantizedTensor | Plain] = {}
        for index, (name, shape) in enumerate(zip(inputs, shapes, strict=True)):
            first = index * nnlib.EDGES_PER_TENSOR[operator]
            data, low, high = edges[first : first + 3]
            self.inputs[name] = Plain(data, shape) if float_inputs else QuantizedTensor(data, low, high, shape, None)
            describe(self._net.input_info.add(), name, shape)

    def number(self, value: float) -> Edge:
        return self._constant(np.array([value], np.float32), "number")

    def floats(self, values: Array, name: str) -> Plain:
        return Plain(self._constant(values.astype(np.float32), name), four_dimensional(values.shape))

    def quantized(self, values: Array, ends: Range, name: str = "constant") -> QuantizedTensor:
        """Adds a constant of quantized uint8 or int32 values."""
        low, high = map(self.number, ends)
        return QuantizedTensor(self._constant(values, name), low, high, four_dimensional(values.shape), ends)

    def add(
        self,
        operator: str,
        name: str,
        shape: Sequence[int],
        operands: Mapping[str, NnlibOperand],
        *,
        padding: NnlibPadding = NnlibPadding.NA,
        ends: Range | None = None,
        data_type: DataType = DataType.UINT8,
    ) -> QuantizedTensor:
        """Appends an operator with one quantized result. `ends` records the range that it is known to give."""
        shape = four_dimensional(shape)
        ports = _quantized_ports(shape, data_type)
        data, low, high = self._node(operator, name, self._wire(operator, operands), ports, padding)
        return QuantizedTensor(data, low, high, shape, ends)

    def add_split(self, name: str, x: QuantizedTensor, count: int) -> list[QuantizedTensor]:
        """Appends a Split into equal parts of the depth. Its last two ports carry the range of them all."""
        operator, shape = "QuantizedSplit_8", (*x.shape[:3], x.shape[3] // count)
        part, *ends = _quantized_ports(shape, DataType.UINT8)
        *parts, low, high = self._node(operator, name, self._wire(operator, {"axis": 3, "x": x}), [part] * count + ends)
        return [replace(x, data=data, min=low, max=high, shape=shape, is_in_d32=True) for data in parts]

    def add_plain(
        self, operator: str, name: str, shape: Sequence[int], operands: Mapping[str, NnlibOperand], data_type: DataType
    ) -> Plain:
        """Appends an operator whose one result has no range."""
        shape = four_dimensional(shape)
        return Plain(self._node(operator, name, self._wire(operator, operands), [(shape, data_type)])[0], shape)

    def finish(self, outputs: Mapping[str, QuantizedTensor | Plain], dsp_mode: int = 0) -> tuple[Chunks, Chunks]:
        """Returns the graph file and the weight file. The outputs are all quantized, or all plain."""
        edges: list[Edge] = []
        for x in outputs.values():
            edges += [x.data, x.min, x.max] if isinstance(x, QuantizedTensor) else [x.data, *[self.number(0)] * 3]
        is_plain = any(isinstance(x, Plain) for x in outputs.values())
        self._node(nnlib.FLOAT_OUTPUT if is_plain else nnlib.OUTPUT, "output", edges, [])
        for name, tensor in outputs.items():
            describe(self._net.output_info.add(), name, tensor.shape)
        arguments = {
            "runtime_type": netdef.Runtime.HEXAGON,
            "opencl_mem_type": netdef.MemoryType.GPU_IMAGE,  # MACE loads no net without it
            "quantize_flag": 1,
            "dsp_mode": dsp_mode,
        }
        netdef.add_arguments(self._net, arguments)
        self._net.data_size = self._weights.size
        return [netdef.write(self._net)], self._weights.chunks

    def _wire(self, operator: str, operands: Mapping[str, NnlibOperand]) -> list[Edge]:
        lists = {name: operand for name, operand in operands.items() if isinstance(operand, list)}
        forms = nnlib.forms(operator, items=max(map(len, lists.values()), default=0))
        (form,) = (form for form in forms if {slot.operand for slot in form} == set(operands))
        return [
            self._edge(operands[slot.operand] if slot.item is None else lists[slot.operand][slot.item], slot.part)
            for slot in form
        ]

    def _edge(self, operand: NnlibOperand, part: str) -> Edge:
        match operand:
            case QuantizedTensor():
                return {"": operand.data, "min": operand.min, "max": operand.max}[part]
            case Plain():
                return operand.data
            case Range():
                return self.number(getattr(operand, part))
            case Extent():
                return self._constant(np.empty((1, *operand, 1), "V0"), "extent")
            case np.ndarray():
                return self._constant(operand, "parameter")
            case float():
                return self.number(operand)
            case _:
                return self._constant(np.array(operand, np.int32, ndmin=1), "integers")

    def _constant(self, array: Array, name: str) -> Edge:
        key = (array.dtype.str, array.shape, array.tobytes()) if array.nbytes <= _LARGEST_SHARED else None
        if key in self._shared:
            return self._shared[key]
        edge = Edge(self._unique(name), self._next_id())
        if array.itemsize:
            tensor = self._weights.add(self._net, edge.name, array)
        else:
            tensor = self._net.tensors.add(name=edge.name, dims=array.shape, data_type=DataType.INT32, data_size=0)
        tensor.node_id = edge.node
        if key:
            self._shared[key] = edge
        return edge

    def _node(
        self,
        operator: str,
        name: str,
        inputs: Sequence[Edge],
        ports: Sequence[tuple[Shape, DataType]],
        padding: NnlibPadding = NnlibPadding.NA,
    ) -> list[Edge]:
        name, node_id = self._unique(name), self._next_id()
        op = self._net.op.add(name=name, type=operator, node_id=node_id, padding=padding, output=[name] * bool(ports))
        connect(op, inputs)
        for shape, data_type in ports:
            op.output_shape.add(dims=shape)
            op.output_type.append(data_type)
            op.out_max_byte_size.append(math.prod(shape) * netdef.DTYPES[data_type].itemsize)
        return [Edge.of(op, port) for port in range(len(ports))]

    def _next_id(self) -> int:
        return len(self._net.tensors) + len(self._net.op)

    def _unique(self, name: str) -> str:
        name = f"n{self._next_id()}" if self._obfuscate else name.replace(":", "_")  # a colon marks a port
        while name in self._names:
            name = f"{name}_{self._next_id()}"
        self._names.add(name)
        return name


def connect(op: Message, inputs: Sequence[Edge]) -> None:
    """Gives an operator its inputs. nnlib follows the ids; the names are for people and for viewers."""
    for edge in inputs:
        op.input.append(edge.name)
        op.node_input.add(node_id=edge.node, output_port=edge.port)


def _quantized_ports(shape: Shape, data_type: DataType) -> list[tuple[Shape, DataType]]:
    return [(shape, data_type), ((1,), DataType.FLOAT), ((1,), DataType.FLOAT)]


def _float_ports(shape: Shape) -> list[tuple[Shape, DataType]]:
    return [*_quantized_ports(shape, DataType.FLOAT), ((1,), DataType.INT32)]


def describe(info: Message, name: str, shape: Shape) -> None:
    info.name = info.alias = name
    info.dims.extend(shape)
    info.data_type, info.data_format = DataType.FLOAT, DataFormat.NHWC
