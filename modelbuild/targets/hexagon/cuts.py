"""A DSP net cut after each operator, for finding the first wrong layer on a device."""

from collections.abc import Iterator
from pathlib import Path

from modelbuild import wire
from modelbuild.targets.hexagon.net import Edge, connect, describe
from modelbuild.targets.netdef import format as netdef
from modelbuild.targets.netdef.format import DataType

_ONE_QUANTIZED_TENSOR = [DataType.UINT8, DataType.FLOAT, DataType.FLOAT]


def cuts(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each operator with a uint8 result, and a graph file that ends there. All of them load the same weight file."""
    container = netdef.read(wire.mapped(path))
    (whole,) = container.nets
    for index, op in enumerate(whole.op):
        if index and list(op.output_type) == _ONE_QUANTIZED_TENSOR:
            net = netdef.NetDef()
            net.CopyFrom(whole)
            del net.op[index + 1 : -1], net.op[-1].input[:], net.op[-1].node_input[:], net.output_info[:]
            connect(net.op[-1], [Edge.of(op, port) for port in range(3)])
            describe(net.output_info.add(), op.name, tuple(op.output_shape[0].dims))
            yield op.name, netdef.write(net, container.version)
