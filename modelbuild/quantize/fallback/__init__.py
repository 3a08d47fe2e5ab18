"""Float fallback: the nodes that run in float although they have a uint8 kernel, because 256 levels are too few.

Each of `joins`, `masks`, `divisions` and `integers` finds one kind of tensor that rounding would ruin. They work from
the graph and the calibrated ranges alone, so a lock decides the same on every machine.
"""

from modelbuild.quantize.fallback.heads import split_off_scales
from modelbuild.quantize.fallback.selection import Unresolvable, float_nodes

__all__ = ["Unresolvable", "float_nodes", "split_off_scales"]
