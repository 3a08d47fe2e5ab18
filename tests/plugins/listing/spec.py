from dataclasses import dataclass
from typing import ClassVar

from modelbuild.spec.kinds import integer
from modelbuild.spec.options import option
from modelbuild.spec.precision import FP32, Precision
from modelbuild.spec.target import TargetSpec


@dataclass(frozen=True)
class Options:
    precision: ClassVar[Precision] = FP32
    indent: int = option(0, integer(0, 8), "how far the JSON is indented")


SPEC = TargetSpec("listing", "Listing", "a toy", (".listing",), Options, variants={"Listing": Options()})
