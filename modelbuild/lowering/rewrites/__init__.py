"""Exact rewrites: each builds a node's numbers from other core operators.

A target picks among them in its rules. Rewrites of spatial operators expect a channels-first graph.
"""

from modelbuild.lowering.rewrites import (  # noqa: F401 - importing them fills the table
    activations,
    movement,
    normalizations,
    patches,
    ranking,
    recurrent,
    resizing,
    sampling,
    scatters,
    special_functions,
)
from modelbuild.lowering.rewrites.standard import STANDARD

__all__ = ["STANDARD"]
