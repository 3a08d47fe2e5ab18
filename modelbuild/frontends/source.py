"""What each format tells the shared parts about a model, and what it gets from them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import Fault, ModelError, unsupported
from modelbuild.base.frozen import frozen_by_identity
from modelbuild.base.mentions import mention
from modelbuild.graph import Builder, Value

_FILLER = 3  # neither 0 nor 1, so that a sum or a product that was dropped by mistake shows


class Declared(NamedTuple):
    """Describes a tensor as declared. A size is a number, a symbol or None; `dims` is None for an unknown rank."""

    dims: tuple[int | str | None, ...] | None = None
    element: str = "float32"  # as NumPy names it
    follows: str | None = None  # the output of the step before that this input takes


class Feeds(Protocol):
    """Gives the tensors at which translation stops, by the model's own names: its inputs, and the user's cuts."""

    def __contains__(self, tensor: str) -> bool: ...

    def __getitem__(self, tensor: str) -> Value:
        """Raises ModelError with the reason if it cannot be bound. Only those asked for become the graph's inputs."""


@frozen_by_identity
class SourceNode:
    """Represents a node of the source. An input or output that it leaves out has the empty name."""

    name: str
    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    definition: Any  # the format's own record of it
    unread: frozenset[str] = frozenset()  # the outputs that nothing needs, which a walk fills in

    def fault(self, reason: str) -> Fault:
        return Fault(self.name, self.operator, reason)


class Outline(NamedTuple):
    """Describes a model for `modelbuild inspect`."""

    nodes: Iterable[SourceNode]  # of the main graph, by the model's own names for tensors
    parameters: int | None  # None where the file does not tell
    recorded: Callable[[str], Declared] = lambda tensor: Declared()  # what the file says of a computed tensor


class SourceModel(Protocol):
    """Represents a model as its file has it. It may be translated twice, the second time with a fixed batch."""

    lists_outputs: bool  # whether the file states its outputs, or they are inferred from what nothing reads

    def tensors(self) -> Sequence[str]:
        """Returns the model's own name for each tensor, in file order."""

    def find(self, name: str) -> str | None:
        """Returns the model's own name for a tensor as a user may write it, if there is such a tensor."""

    def declared(self, tensor: str) -> Declared: ...

    def inputs(self) -> Sequence[str]:
        """Returns the tensors that have no value unless they are fed."""

    def outputs(self) -> Sequence[str]:
        """Returns the outputs that the model declares or implies."""

    def loose_constants(self) -> Sequence[str]:
        """Returns the numeric constants that no node reads, in which ML-Agents keeps its settings."""

    def outline(self) -> Outline:
        """Returns the nodes and the number of parameters, even of a model that cannot be translated."""

    def translate(self, g: Builder, feeds: Feeds, outputs: Sequence[str]) -> Sequence[Value]:
        """Builds what `outputs` need, and no more. Raises Faulty or `unreadable` with all the nodes at fault."""


class Subgraph(NamedTuple):
    """Describes the part of a source model between some of its tensors."""

    sources: Sequence[Path]
    inputs: Sequence[str]
    outputs: Sequence[str]
    elements: Mapping[str, np.dtype[Any]]  # of each input that the model may not declare, being an inner tensor
    signature: str | None = None


class Reference(Protocol):
    """Runs a subgraph in its own framework. A frontend's `reference.py` has such a class, under this name.

    Making or running one raises `ModelError` where that cannot be done. Several threads may run it at once.
    """

    description: str  # the framework and its version

    def __init__(self, subgraph: Subgraph) -> None: ...

    def run(self, feeds: Arrays) -> Arrays: ...


def unreadable(faults: Iterable[Fault], reached: Sequence[str] = ()) -> ModelError:
    """Returns the error for all the nodes that cannot be read. `reached` are the last tensors that can be computed."""
    faults = list(faults)
    if all(fault.operator in ("Input", "Placeholder") for fault in faults):
        hint = f"Give each a shape in {mention('inputs')}, or a value in {mention('constants')}."
        return unsupported("these inputs cannot be bound", faults, hint)
    if all(fault.operator == "Tensor" for fault in faults):
        return unsupported("these tensors cannot be read", faults, "Mend that, or export the model again.")
    around = f"around them with {mention('inputs')} and {mention('outputs')}"
    cut = f"before them with {mention('outputs', list(reached))}" if reached else around
    hint = f"Export the model without them, cut it {cut}, or read an operator yourself with {mention('readers')}."
    return unsupported("these nodes cannot be read", faults, hint)


def stand_in(dims: Iterable[int]) -> Array:
    """Returns a value for an input that the frontend dropped but the framework still wants. Unknown sizes become 1."""
    return np.full([max(size, 1) for size in dims], _FILLER)
