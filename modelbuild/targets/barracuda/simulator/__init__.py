"""Barracuda 3.0's reference back end, in NumPy. `portability` knows where other back ends and releases differ."""

from pathlib import Path

from modelbuild import wire
from modelbuild.targets.barracuda.reader import read, recognizes
from modelbuild.targets.barracuda.simulator.worker import Worker

__all__ = ["Worker", "load", "recognizes"]


def load(path: Path) -> Worker:
    return Worker(read(wire.mapped(path)))
