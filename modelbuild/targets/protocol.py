"""What every target provides, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx_ir import Graph

    from modelbuild.arrays import Chunks
    from modelbuild.targets.manifest import Port


@dataclass(frozen=True)
class Artifact:
    """An emitted model, not yet written."""

    files: Sequence[Chunks]  # in the order of the target's suffixes
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    layers: Sequence[Port] = ()  # the inner tensors that stand for a tensor of the fused graph, in running order
    state: Mapping[str, str] = field(default_factory=dict)  # input to output, by source names
    extras: Mapping[str, Any] = field(default_factory=dict)  # further entries for the manifest


@dataclass(frozen=True)
class Target:
    """One runtime's emitter. Each callable takes the builder's options, defaults filled in, as keywords."""

    name: str
    emit: Callable[..., Artifact]  # (fused or QDQ graph, **options)
    operators: Callable[..., Mapping[str, str]]  # (**options): each core operator that it takes, and how
    lower: Callable[..., Graph] | None = None  # (fused graph, **options): inside the uint8 limits, before quantizing
    # (main file): the name of each operator that can end a model, and the main file cut after it
    cuts: Callable[[Path], Iterator[tuple[str, bytes]]] | None = None
