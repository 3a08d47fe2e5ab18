"""Loading a `.nn` file into the simulator."""

from pathlib import Path

from modelbuild.base.errors import Fault
from modelbuild.formats.protobuf import wire
from modelbuild.runtime.program import Loader
from modelbuild.targets.barracuda.model import Release
from modelbuild.targets.barracuda.portability import find_hazards
from modelbuild.targets.barracuda.reader import read, recognizes
from modelbuild.targets.barracuda.simulator.worker import Worker
from modelbuild.targets.barracuda.spec import Options


def load(path: Path) -> Worker:
    return Worker(read(wire.mapped(path)))


def hazards(path: Path, options: Options) -> list[Fault]:
    """Finds what keeps the file from being right on every CPU back end of its release and of all later ones."""
    return list(find_hazards(load(path), Release.named(options.version)))


LOADER = Loader(recognizes, load, hazards=hazards)
