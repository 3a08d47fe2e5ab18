"""From a lowered, channels-last core graph to Barracuda's layers."""

from modelbuild.targets.barracuda.emitter import (  # noqa: F401 (they fill the table)
    elementwise,
    linear,
    movement,
    reductions,
    spatial,
)
from modelbuild.targets.barracuda.emitter.table import EMITTERS

__all__ = ["EMITTERS"]
