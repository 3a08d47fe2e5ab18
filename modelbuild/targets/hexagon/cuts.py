"""A DSP net cut after each operator, for finding the first wrong layer on a device."""

from collections.abc import Iterator
from pathlib import Path

from modelbuild.formats.mace import format as netdef
from modelbuild.formats.mace.format import DataType
from modelbuild.formats.protobuf import wire
from modelbuild.targets.hexagon import nnlib
from modelbuild.targets.hexagon.net import Edge, connect, describe
from modelbuild.targets.protocol import runs_of

_ONE_QUANTIZED_TENSOR = [DataType.UINT8, DataType.FLOAT, DataType.FLOAT]


def cuts(path: Path, most: int | None = None) -> Iterator[tuple[str, bytes]]:
    """Yields each operator with a uint8 result, and a graph file that ends there. All load the same weight file."""
    container = netdef.read(wire.mapped(path))
    (whole,) = container.nets
    ends = [index for index, op in enumerate(whole.op) if index and list(op.output_type) == _ONE_QUANTIZED_TENSOR]
    for run in runs_of(ends, most):
        net = netdef.NetDef()
        net.CopyFrom(whole)
        del net.op[run[-1] + 1 : -1], net.op[-1].input[:], net.op[-1].node_input[:], net.output_info[:]
        net.op[-1].type = nnlib.OUTPUT
        for op in (whole.op[index] for index in run):
            connect(net.op[-1], [Edge.of(op, port) for port in range(3)])
            describe(net.output_info.add(), op.name, tuple(op.output_shape[0].dims))
        yield whole.op[run[-1]].name, netdef.write(net, container.version)
