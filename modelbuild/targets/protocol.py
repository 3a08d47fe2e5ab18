"""What every target provides, and what it hands back."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

from modelbuild.base.arrays import Shape, dtype_name
from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.graph import Graph, Value
from modelbuild.graph.batches import bind_batch
from modelbuild.graph.table import OPERATORS
from modelbuild.lowering.passthrough import copy_returned_inputs
from modelbuild.lowering.quantization_config import QuantizationConfig
from modelbuild.runtime.manifest import Port, Valid
from modelbuild.spec.target import OptionsT, TargetSpec

T = TypeVar("T")


@frozen
class EmittedModel:
    """An emitted model, not yet written."""

    files: Sequence[Iterable[bytes | memoryview]]  # in the order of the target's suffixes; each can be read once
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    layers: Sequence[Port] = ()  # the inner tensors that stand for a tensor of the fused graph, in running order
    state: Mapping[str, str] = field(default_factory=dict)  # input to output, by source names
    splits: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as in the manifest
    extras: Mapping[str, Any] = field(default_factory=dict)  # further entries for the manifest


@frozen
class Target(Generic[OptionsT]):
    """One runtime's emitter, which `targets/<name>/target.py` exposes as `TARGET`."""

    spec: TargetSpec[OptionsT]
    emit: Callable[[Graph, OptionsT], EmittedModel]  # of a fused or a QDQ graph
    legalize: Callable[[Graph, OptionsT], Graph]  # to the operators that it takes; the quantizer starts from this
    quantization: Callable[[OptionsT], QuantizationConfig] | None = None  # what its quantized kernels can do
    in_float: Callable[[str, OptionsT], bool] = lambda op, options: False  # whether it stays so when quantized
    # (main file, the most cuts or None): for each of `runs_of` the operators that can end a model, the last one's
    # name, and the main file cut after it with the results of them all as its outputs
    cuts: Callable[[Path, int | None], Iterator[tuple[str, bytes]]] | None = None
    cut_index: Callable[[Mapping[str, bytes]], Mapping[str, bytes]] = lambda cuts: {}  # further files, by name
    returns_inputs: bool = False  # whether an output may be an input, under the same name
    # For a spec that `has_signatures`: graphs by signature. Each result has its own ports, and the same files.
    emit_signatures: Callable[[Mapping[str, Graph], OptionsT], Mapping[str, EmittedModel]] | None = None

    def artifact(self, graph: Graph, options: OptionsT) -> EmittedModel:
        return self.artifacts({None: graph}, options)[0]

    def artifacts(self, graphs: Mapping[str | None, Graph], options: OptionsT) -> list[EmittedModel]:
        """Emits graphs by signature, or one under None. Outputs may include inputs. Ports keep the source's names."""
        renamed = [{} if self.returns_inputs else copy_returned_inputs(graph) for graph in graphs.values()]
        if named := {signature: graph for signature, graph in graphs.items() if signature}:
            assert self.emit_signatures
            emitted = list(self.emit_signatures(named, options).values())
        else:
            emitted = [self.emit(graphs[None], options)]
        return list(map(_as_in_source, emitted, graphs.values(), renamed))

    def operators(self, options: OptionsT) -> dict[str, str]:
        """Says how each core operator is taken in its typical use: "native", "rewritten" or "float"."""
        from modelbuild.graph.examples import example

        table = {}
        for op in sorted(OPERATORS):
            with suppress(ModelError):
                graph = example(op) if self.spec.dynamic_batch(options) else bind_batch(example(op))
                is_native = any(node.op_type == op for node in self.legalize(graph, options))
                is_float = options.precision.needs_calibration and self.in_float(op, options)
                table[op] = "float" if is_float else "native" if is_native else "rewritten"
        return table


def _as_in_source(made: EmittedModel, graph: Graph, renamed: Mapping[str, str]) -> EmittedModel:
    """Gives copied inputs their own names again, and each padded output its count."""
    outputs = {renamed.get(port.name, port.name): port for port in made.outputs}
    valid = {name: Valid(v["axis"], outputs[v["count"]].artifact_name) for name, v in graph.metadata.valid.items()}
    return replace(
        made,
        outputs=[replace(port, name=name, valid=valid.get(name)) for name, port in outputs.items()],
        layers=[port for port in made.layers if port.name not in renamed],
        state={fed: renamed.get(output, output) for fed, output in made.state.items()},
    )


def runs_of(items: Sequence[T], most: int | None) -> list[Sequence[T]]:
    """Divides items into at most `most` runs of neighbours. With None, each is alone."""
    length = max(math.ceil(len(items) / most), 1) if most else 1
    return [items[start : start + length] for start in range(0, len(items), length)]


def target_named(name: str) -> Target[Any]:
    """Imports the one target that is asked for."""
    target: Target[Any] = import_module(f"modelbuild.targets.{name}.target").TARGET
    return target


def port_for(
    value: Value,
    artifact_name: str | None = None,
    artifact_shape: Shape | None = None,
    artifact_dtype: str | None = None,
) -> Port:
    """Returns the port of a lowered value. What is left out is the value's own."""
    origin = value.origin
    return Port(
        name=value.label,
        shape=_declared(origin.dims),
        dtype=dtype_name(value.element),
        artifact_name=artifact_name or value.label,
        artifact_shape=_declared(value.dims if artifact_shape is None else artifact_shape),
        artifact_dtype=artifact_dtype or dtype_name(value.element),
        perm=origin.perm,
    )


def _declared(dims: Shape) -> Shape:
    return tuple(max(size, -1) for size in dims)
