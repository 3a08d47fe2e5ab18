"""Float fallback: the nodes that run in float although they have a uint8 kernel, because 256 levels are too few.

Each of `joins`, `masks`, `divisions` and `integers` finds one kind of tensor that rounding would ruin, and
`transformers` a whole region. They work from the graph and the calibrated ranges alone, so a lock decides the same on
every machine.
"""

from modelbuild.quantize.fallback.half import beyond_float16
from modelbuild.quantize.fallback.heads import split_off_scales
from modelbuild.quantize.fallback.selection import Unresolvable, float_nodes
from modelbuild.quantize.fallback.shrinking import shrink_masks

__all__ = ["Unresolvable", "beyond_float16", "float_nodes", "shrink_masks", "split_off_scales"]
