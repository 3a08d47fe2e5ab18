"""Loading a NetDef into the simulator."""

from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.formats.mace import format, weights
from modelbuild.formats.protobuf import wire
from modelbuild.runtime.program import Loader
from modelbuild.targets.netdef.simulator.program import NetDefProgram


def recognizes(content: memoryview) -> bool:
    try:
        return all(net.op and net.output_info for net in format.read(content).nets)
    except ModelError:
        return False


def load(path: Path) -> NetDefProgram:
    return NetDefProgram(format.read(wire.mapped(path)), weights.read_beside(path))


LOADER = Loader(recognizes, load)
