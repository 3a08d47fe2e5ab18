"""Loading a Hexagon artifact into the simulator."""

from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.formats.mace import format as netdef
from modelbuild.formats.mace import weights
from modelbuild.formats.protobuf import wire
from modelbuild.runtime.program import Loader
from modelbuild.targets.hexagon.simulator.program import HexagonProgram


def recognizes(content: memoryview) -> bool:
    # Only the DSP's operators are joined by node ids.
    try:
        return any(op.node_input for net in netdef.read(content).nets for op in net.op)
    except ModelError:
        return False


def load(path: Path) -> HexagonProgram:
    return HexagonProgram(netdef.read(wire.mapped(path)), weights.read_beside(path))


LOADER = Loader(recognizes, load)
