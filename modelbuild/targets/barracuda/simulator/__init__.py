"""Barracuda 3.0's CPU back ends, in NumPy.

Layouts and shapes follow the reference back end, and `portability` knows where other back ends and releases differ.
Rounding, NaN and infinities follow Burst, the default, unless another back end loses more.
"""

from pathlib import Path

from modelbuild import wire
from modelbuild.targets.barracuda.reader import read, recognizes
from modelbuild.targets.barracuda.simulator.worker import Worker

__all__ = ["Worker", "load", "recognizes"]


def load(path: Path) -> Worker:
    return Worker(read(wire.mapped(path)))
