"""From a lowered, channels-last core graph to Barracuda's layers."""

from modelbuild.targets.barracuda.emitter import convolutions, elementwise, movement, reductions, spatial  # noqa: F401
from modelbuild.targets.barracuda.emitter.network import EMITTERS

__all__ = ["EMITTERS"]  # which the imports above fill
