"""What a simulator makes of an artifact's bytes."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.errors import Fault, ModelError, listing
from modelbuild.base.frozen import frozen


@frozen
class TensorInfo:
    """A tensor as the artifact declares it. A dynamic batch is -1."""

    name: str
    shape: Shape
    dtype: str = "float32"

    @property
    def nbytes(self) -> int:
        """Its size, with a dynamic batch counted as 1."""
        return abs(math.prod(self.shape)) * np.dtype(self.dtype).itemsize

    def with_multiples(self, shape_at_batch_1: Shape) -> "TensorInfo":
        """Fills in each size that is a multiple of the batch, which would otherwise count as 1."""
        if len(self.shape) != len(shape_at_batch_1):  # its rank depends on the batch, or was not declared
            return replace(self, shape=shape_at_batch_1)
        sizes = zip(self.shape, shape_at_batch_1, strict=True)
        return replace(self, shape=tuple(abs(real) if abs(real) > 1 else size for size, real in sizes))


@frozen
class Operation:
    """One operator of an artifact and its cost, with a dynamic batch counted as 1."""

    name: str
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[TensorInfo, ...]
    macs: int = 0
    weight_bytes: int = 0
    falls_back: bool = False  # runs on the CPU although the artifact asks for the GPU
    cost: int = 0  # the estimated work of one run, where the target has a cost model for this artifact
    cost_unit: str = ""  # what `cost` counts, such as "arm64 instructions"
    widening_bytes: int = 0  # by which its weights grow, where the runtime turns them into float32 as it loads them


class Program(Protocol):
    """A loaded artifact. Loading and running raise `ModelError` wherever the real runtime would fail or be wrong."""

    @property
    def description(self) -> str:
        """The format and runtime in a few words, such as "MACE MultiNetDef, GPU, fp16 weights"."""

    @property
    def inputs(self) -> Sequence[TensorInfo]:
        """What a caller feeds, memories apart."""

    @property
    def outputs(self) -> Sequence[TensorInfo]:
        """What a caller reads, memories apart."""

    @property
    def memories(self) -> Sequence[tuple[TensorInfo, TensorInfo]]:
        """Input and output pairs that the file itself marks as state. An input left out is zeros."""

    def operations(self) -> Sequence[Operation]:
        """Returns the operators in the order that they run."""

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        """Returns the outputs in order, then the memory outputs, in the artifact's own names and layouts.

        Several threads may call it at once.
        """

    def trace(self, feeds: Mapping[str, Array]) -> Arrays:
        """Returns every tensor that a run computes, as floats, in the shapes that `operations` gives."""


class Loader(NamedTuple):
    """How a target's files are run, which `targets/<name>/loader.py` exposes as `LOADER`."""

    recognizes: Callable[[memoryview], bool]  # the main file's bytes
    load: Callable[[Path], Program]
    runtime: Callable[[], str | None] = lambda: None  # its name and version, if `load` uses it and not a simulator
    # What no one run can show: the forms in a file that another back end or release gets wrong, under its options.
    hazards: Callable[[Path, Any], Sequence[Fault]] = lambda path, options: ()
    load_signature: Callable[[Path, str], Program] | None = None  # by its name, where `load` opens the first
    is_native: bool = False  # whether `load` uses the real runtime and emulates nothing, so that a run may be timed


def require_inputs(given: Collection[str], inputs: Collection[str], *, optional: Collection[str]) -> None:
    if unknown := [name for name in given if name not in inputs]:
        raise ModelError(f"no input is called {listing(unknown)}; the inputs are {listing(inputs)}")
    if missing := [name for name in inputs if name not in given and name not in optional]:
        raise ModelError(f"no value was given for the input {listing(missing)}")
