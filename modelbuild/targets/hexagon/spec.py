"""A NetDef of nnlib's operators, for MACE's DSP runtime."""

from typing import ClassVar

from modelbuild.base.frozen import frozen
from modelbuild.spec.kinds import BOOLEAN, integer
from modelbuild.spec.options import option
from modelbuild.spec.precision import UINT8, Precision
from modelbuild.spec.target import TargetSpec


@frozen
class Options:
    precision: ClassVar[Precision] = UINT8
    dsp_mode: int = option(0, integer(0), "the net's dsp_mode argument, which deployment files call nnlib_graph_mode")
    obfuscate: bool = option(False, BOOLEAN, "hide the names of operators and constants")


SPEC = TargetSpec(
    "hexagon",
    builder="Hexagon",
    runtime="MACE's Hexagon DSP runtime",
    suffixes=(".pb", ".data"),
    options=Options,
    variants={"Hexagon": Options()},
    narrows="netdef",
)
