"""What every target provides, and what it hands back."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from modelbuild.lowering.passthrough import copy_returned_inputs
from modelbuild.targets.manifest import Port

if TYPE_CHECKING:
    from modelbuild.arrays import Chunks, Shape
    from modelbuild.graph import Graph, Value
    from modelbuild.lowering.scheme import Scheme

T = TypeVar("T")


@dataclass(frozen=True)
class Artifact:
    """An emitted model, not yet written."""

    files: Sequence[Chunks]  # in the order of the target's suffixes
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    layers: Sequence[Port] = ()  # the inner tensors that stand for a tensor of the fused graph, in running order
    state: Mapping[str, str] = field(default_factory=dict)  # input to output, by source names
    splits: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as in the manifest
    extras: Mapping[str, Any] = field(default_factory=dict)  # further entries for the manifest


@dataclass(frozen=True)
class Target:
    """One runtime's emitter. Each callable takes the builder's options, defaults filled in, as keywords."""

    name: str
    emit: Callable[..., Artifact]  # (fused or QDQ graph, **options)
    operators: Callable[..., Mapping[str, str]]  # (**options): each core operator that it takes, and how
    lower: Callable[..., Graph] | None = None  # (fused graph, **options): inside the uint8 limits, before quantizing
    scheme: Callable[..., Scheme] | None = None  # (**options): what its uint8 kernels can do
    # (main file, the most cuts or None): for each of `runs_of` the operators that can end a model, the last one's
    # name, and the main file cut after it with the results of them all as its outputs
    cuts: Callable[[Path, int | None], Iterator[tuple[str, bytes]]] | None = None
    returns_inputs: bool = False  # whether an output may be an input, under the same name

    def artifact(self, graph: Graph, **options: Any) -> Artifact:
        """Emit a graph whose outputs may include inputs. The ports keep the source's names."""
        renamed = {} if self.returns_inputs else copy_returned_inputs(graph)
        made = self.emit(graph, **options)
        return replace(
            made,
            outputs=[replace(port, name=renamed.get(port.name, port.name)) for port in made.outputs],
            layers=[port for port in made.layers if port.name not in renamed],
            state={fed: renamed.get(output, output) for fed, output in made.state.items()},
        )


def runs_of(items: Sequence[T], most: int | None) -> list[Sequence[T]]:
    """Divide items into at most `most` runs of neighbours. With None, each is alone."""
    length = max(math.ceil(len(items) / most), 1) if most else 1
    return [items[start : start + length] for start in range(0, len(items), length)]


def target_named(name: str) -> Target:
    """Only the target that is asked for is imported."""
    target: Target = import_module(f"modelbuild.targets.{name}.target").TARGET
    return target


def port_for(
    value: Value,
    artifact_name: str | None = None,
    artifact_shape: Shape | None = None,
    artifact_dtype: str | None = None,
    *,
    dtype: str | None = None,
) -> Port:
    """The port of a lowered value. What is left out is the value's own; `dtype` is the source tensor's."""
    return Port(
        name=value.label,
        shape=_declared(value.origin.dims),
        dtype=dtype or value.element.name,
        artifact_name=artifact_name or value.label,
        artifact_shape=_declared(value.dims if artifact_shape is None else artifact_shape),
        artifact_dtype=artifact_dtype or value.element.name,
        perm=value.origin.perm,
    )


def _declared(dims: Shape) -> Shape:
    return tuple(max(size, -1) for size in dims)
