"""A loaded Hexagon artifact."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.formats.mace import format as netdef
from modelbuild.runtime.program import Operation, TensorInfo
from modelbuild.targets.hexagon import costs, nnlib
from modelbuild.targets.hexagon.nnlib import Range, four_dimensional
from modelbuild.targets.hexagon.simulator import convolution, elementwise, floating, movement, pooling, table, unfused  # noqa: F401
from modelbuild.targets.hexagon.simulator.margins import check_margins
from modelbuild.targets.hexagon.simulator.nodes import NnlibNode, NodeInput, read_constants, read_nodes
from modelbuild.targets.hexagon.simulator.prepare import prepare
from modelbuild.targets.hexagon.simulator.quantized import Quantized, quantize_input

_INPUTS, _OUTPUTS = (nnlib.INPUT, nnlib.FLOAT_INPUT), (nnlib.OUTPUT, nnlib.FLOAT_OUTPUT)


class HexagonProgram:
    description = "MACE MultiNetDef, Hexagon DSP, uint8"
    memories: Sequence[tuple[TensorInfo, TensorInfo]] = ()

    def __init__(self, container: netdef.Container, data: memoryview) -> None:
        if len(container.nets) > 1:
            raise ModelError(f"the file holds {len(container.nets)} nets, expected one that runs wholly on the DSP")
        (net,) = container.nets
        arguments = netdef.arguments(net)
        if container.version != "1.0" and (
            arguments.get("runtime_type") != netdef.Runtime.HEXAGON or "opencl_mem_type" not in arguments
        ):
            raise ModelError("MACE loads a DSP net only with the arguments runtime_type=3 and opencl_mem_type")
        self.inputs = [TensorInfo(info.name, tuple(info.dims)) for info in net.input_info]
        self.outputs = [TensorInfo(info.name, four_dimensional(info.dims)) for info in net.output_info]
        self._constants = read_constants(net, data)
        self._nodes = read_nodes(net, self._constants)
        self._check_structure()
        check_margins(self._nodes, self._constants)
        prepare(self._nodes, self._constants)

    def operations(self) -> Sequence[Operation]:
        tensors = {
            NodeInput(node.id, port): TensorInfo(node.port_names[port], node.shapes[port], node.dtypes[port].name)
            for node in self._nodes
            for port in _data_ports(node)
        }
        packets = dict(self._packets(tensors))
        return [
            Operation(
                name=node.name,
                type=node.type,
                inputs=tuple(tensors[edge].name for edge in node.inputs if edge in tensors),
                outputs=tuple(tensors[NodeInput(node.id, port)] for port in _data_ports(node)),
                macs=self._macs(node, tensors),
                weight_bytes=sum(self._constants[edge].nbytes for edge in node.inputs if edge in self._constants),
                cost=packets[node.id],
                cost_unit=costs.UNIT,
            )
            for node in self._nodes
        ]

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        values = self._execute(feeds)
        last = self._nodes[-1]
        count, dtype = nnlib.EDGES_PER_TENSOR[last.type], "uint8" if last.type == nnlib.OUTPUT else "float32"
        results = {}
        with last.blamed():
            for index, declared in enumerate(self.outputs):
                data, *scalars = (values[edge] for edge in last.inputs[count * index : count * (index + 1)])
                if data.dtype != dtype or data.shape != declared.shape or any(x.nbytes > 4 for x in scalars):
                    raise ModelError(
                        f"the output {declared.name!r} is {data.dtype} of shape {list(data.shape)}, "
                        f"and must be {dtype} of the declared shape {list(declared.shape)}, followed by scalars"
                    )
                results[declared.name] = _dequantized(data, *scalars) if last.type == nnlib.OUTPUT else data
        return results

    def trace(self, feeds: Mapping[str, Array]) -> Arrays:
        values = self._execute(feeds)
        traced = {}
        for node in self._nodes:
            for port in _data_ports(node):
                ends = (port + 1, port + 2) if node.type == nnlib.INPUT else range(len(node.shapes))[1:][-2:]
                data, *bounds = (values[NodeInput(node.id, place)] for place in (port, *ends))
                traced[node.port_names[port]] = (
                    _dequantized(data, *bounds) if bounds and data.dtype.kind != "f" else data
                )
        return traced

    def _check_structure(self) -> None:
        nodes = self._nodes
        if len(nodes) < 2 or nodes[0].type not in _INPUTS or nodes[-1].type not in _OUTPUTS:
            raise ModelError(f"a DSP net must start with {' or '.join(_INPUTS)}, and end with {' or '.join(_OUTPUTS)}")
        first, last = nodes[0], nodes[-1]
        ports, edges = (nnlib.EDGES_PER_TENSOR[node.type] for node in (first, last))
        if first.inputs or len(first.shapes) != ports * len(self.inputs):
            raise ModelError(f"{first.type} must read nothing, and have {ports} ports for each of the net's inputs")
        if last.shapes or len(last.inputs) != edges * len(self.outputs):
            raise ModelError(f"{last.type} must have no ports, and {edges} inputs for each of the net's outputs")
        for node in nodes[1:-1]:
            with node.blamed():
                table.slots(node)
                require(node.shapes, "the node declares no output, expected at least one")

    def _execute(self, feeds: Mapping[str, Array]) -> dict[NodeInput, Array]:
        values = dict(self._constants)
        for node in self._nodes[:-1]:
            with node.blamed(), np.errstate(all="ignore"):
                ports = list(self._fed(feeds)) if node is self._nodes[0] else table.ports(table.evaluate(node, values))
                _check_capacity(node, ports)
            values.update({NodeInput(node.id, port): value for port, value in enumerate(ports)})
        return values

    def _fed(self, feeds: Mapping[str, Array]) -> Iterator[Array]:
        for tensor in self.inputs:
            require(tensor.name in feeds, f"no value was given for the input {tensor.name!r}")
            value = np.asarray(feeds[tensor.name], np.float32)
            if value.ndim != 4 or value.shape != four_dimensional(tensor.shape):
                wanted = list(four_dimensional(tensor.shape))
                raise ModelError(f"the input {tensor.name!r} has shape {list(value.shape)}, expected {wanted}")
            if self._nodes[0].type == nnlib.FLOAT_INPUT:
                yield from (value, *table.ports(Range(0, 0)), np.ones((1, 1, 1, 1), np.int32))
                continue
            if not np.isfinite(value).all():
                raise ModelError(f"the input {tensor.name!r} holds NaN or infinity, which the DSP cannot quantize")
            yield from table.ports(quantize_input(value))

    def _operand_edges(self, node: NnlibNode) -> dict[str, NodeInput]:
        """Returns the edge that brings each operand's values; of a list, the last."""
        if node.type in nnlib.EDGES_PER_TENSOR:
            return {}
        return {slot.operand: edge for slot, edge in zip(table.slots(node), node.inputs, strict=True) if not slot.part}

    def _packets(self, tensors: Mapping[NodeInput, TensorInfo]) -> Iterator[tuple[int, int]]:
        """Yields each node's id and estimated cost. The first node that needs a conversion of layout pays for it."""
        in_d32: set[int] = set()
        converted: set[NodeInput] = set()
        for node in self._nodes:
            read = [edge for edge in node.inputs if edge in tensors]
            shapes = [_sizes(shape) for shape in (*(tensors[edge].shape for edge in read), *node.shapes[:1]) or [()]]
            given = {name: self._constants.get(edge) for name, edge in self._operand_edges(node).items()}
            weight, perm = given.get("w"), given.get("perm")
            step = costs.Step(
                node.type,
                shapes[0],
                shapes[-1],
                () if weight is None else weight.shape,
                () if perm is None else table.integers(perm),
            )
            if blocked := step.is_in_d32(any(edge.node in in_d32 for edge in read)):
                in_d32.add(node.id)
            foreign = {edge for edge in read if (edge.node in in_d32) != blocked} - converted
            converted |= foreign
            conversions = sum(costs.conversion(_sizes(tensors[edge].shape)) for edge in foreign)
            yield node.id, step.packets(blocked) + conversions

    def _macs(self, node: NnlibNode, tensors: Mapping[NodeInput, TensorInfo]) -> int:
        shapes: dict[str, Shape] = {
            name: tensors[edge].shape if edge in tensors else self._constants[edge].shape
            for name, edge in self._operand_edges(node).items()
            if edge in tensors or edge in self._constants
        }
        if "MatMul" in node.type:
            return math.prod(node.shapes[0]) * shapes["a"][3]
        if "w" not in shapes:
            return 0
        pixels = shapes["x"] if "TransposeConv" in node.type else node.shapes[0]
        return math.prod(pixels[:3]) * math.prod(shapes["w"])


def _sizes(declared: Shape) -> Shape:
    """Returns four positive sizes, whatever a damaged file declares."""
    return tuple(max(size, 1) for size in four_dimensional(declared)[:4])


def _data_ports(node: NnlibNode) -> range:
    """Returns the ports that carry tensors, and not the ends of ranges."""
    count = len(node.shapes)
    if node.type in _INPUTS:
        return range(0, count, nnlib.EDGES_PER_TENSOR[node.type])
    return range(count if count < 2 else count - 2)


def _check_capacity(node: NnlibNode, ports: Sequence[Array]) -> None:
    require(len(ports) == len(node.shapes), f"the node declares {len(node.shapes)} outputs, expected {len(ports)}")
    for value, shape, dtype in zip(ports, node.shapes, node.dtypes, strict=True):
        if value.ndim != 4 or not 0 < value.nbytes <= math.prod(shape) * dtype.itemsize:
            raise ModelError(f"the result of shape {list(value.shape)} does not fit the declared {list(shape)}")


def _dequantized(values: Array, low: Array, high: Array) -> Array:
    return Quantized(values, Range(table.number(low), table.number(high))).dequantized.astype(np.float32)
