"""All that is found out about one source model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, field, replace
from pathlib import Path
from typing import Any

from modelbuild.base import limits
from modelbuild.base.arrays import Shape
from modelbuild.base.errors import ModelError, hints_of, require
from modelbuild.base.frozen import frozen
from modelbuild.check.inspection.assumptions import Assumed
from modelbuild.check.inspection.cutting import Cutter
from modelbuild.check.inspection.reading import Reading, read
from modelbuild.check.inspection.support import Obstacle, Support, obstacles_in, support_for
from modelbuild.check.source_summary import summarize_source
from modelbuild.check.summary import Summary
from modelbuild.frontends.request import Request
from modelbuild.frontends.source import Declared, Outline, SourceModel
from modelbuild.fusion.passes import fuse
from modelbuild.graph import Graph, Value
from modelbuild.runtime.program import Operation
from modelbuild.spec.source import SourceSpec


@frozen
class Port:
    """Describes an input or an output."""

    name: str
    dtype: str
    dims: Sequence[int | str | None] | None  # a dynamic size is its name or None, and an unknown rank is None
    counted: Shape | None = None  # the shape that the costs are for, where `dims` leaves that open

    def as_json(self) -> dict[str, Any]:
        shape = None if self.dims is None else [size if isinstance(size, int) else -1 for size in self.dims]
        names = None if self.dims is None else [size if isinstance(size, str) else None for size in self.dims]
        return {"name": self.name, "shape": shape, "dtype": self.dtype, "size_names": names}


@frozen
class Findings:
    summary: Summary  # of the nodes that could be translated
    uncounted: Sequence[Operation]  # the others, of which only the names are known
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    parameters: int | None
    assumed: Assumed
    obstacles: Sequence[Obstacle]  # that stop every target
    targets: Sequence[Support]
    cut: Mapping[str, Any] = field(default_factory=dict)  # the options that leave those obstacles out
    advice: Sequence[str] = ()  # what a build would say to do about them

    @property
    def is_counted(self) -> bool:
        return not self.uncounted and bool(self.summary.outputs)

    def as_json(self) -> dict[str, Any]:
        """A total that lacks some nodes is null."""
        listed = replace(self.summary, operations=[*self.summary.operations, *self.uncounted]).as_json()
        unknown = {"outputs": None, "macs": None, "weight_bytes": None}
        operations = [*map(asdict, self.summary.operations), *(asdict(op) | unknown for op in self.uncounted)]
        return {
            **listed,
            **({} if self.is_counted else dict.fromkeys(("macs", "peak_memory", "weight_bytes"))),
            "inputs": [port.as_json() for port in self.inputs],
            "outputs": [port.as_json() for port in self.outputs],
            "operations": operations,
            "parameters": self.parameters,
            "counted_macs": listed["macs"],
            "assumed": self.assumed,
            "obstacles": list(map(asdict, self.obstacles)),
            "targets": [asdict(support) | {"supported": not support.obstacles} for support in self.targets],
        }


def examine(model: SourceModel, spec: SourceSpec, sources: Sequence[Path], request: Request) -> Findings:
    """Raises ModelError only for a request that does not fit the model."""
    request.settled(model)
    outline, whole = model.outline(), read(model, request, channels_last=spec.channels_last)
    inputs, outputs = _ports(model, outline, whole)

    def summary_of(graph: Graph) -> Summary:
        graph.metadata.frontend, graph.metadata.channels_last = spec.name, spec.channels_last
        return summarize_source(graph, sources)

    found = Findings(summary_of(whole.graph or Graph()), [], inputs, outputs, outline.parameters, whole.assumed, [], [])
    if whole.graph is not None:
        try:
            size = found.summary.costs.weight_bytes
            require(size <= limits.MAX_FILE_BYTES, f"the weights take {size:,} bytes, past the limit of 2 GiB.")
            return replace(found, targets=list(support_for(fuse(whole.graph))))
        except ModelError as error:
            obstacles = obstacles_in(error)
    else:
        assert whole.error
        cutter = Cutter(model, outline, whole)
        part = cutter.around_faults()
        obstacles = obstacles_in(whole.error, part.faults)
        found = replace(
            found,
            summary=summary_of(part.graph or Graph()),
            uncounted=[Operation(node.name, node.operator, (), ()) for node in part.left_out],
            advice=hints_of(whole.error),
            cut=(part.resumed and cutter.before_faults().options) or part.options,
        )
    return replace(found, obstacles=obstacles, targets=list(support_for(obstacles)))


def _ports(model: SourceModel, outline: Outline, reading: Reading) -> tuple[list[Port], list[Port]]:
    request, graph = reading.request.settled(model), reading.graph
    assumed = reading.assumed.get("inputs", {})
    given = {model.find(name): dims for name, dims in request.inputs.items() if name not in assumed}

    def declared(name: str) -> Declared:
        own = model.find(name) or name
        return model.declared(own)._replace(dims=tuple(given[own])) if own in given else model.declared(own)

    def recorded(name: str) -> Declared:
        found = outline.recorded(model.find(name) or name)
        return found._replace(dims=None) if given else found  # it holds for the file's own sizes only

    if graph is None:
        bound = set(map(model.find, (*request.constants, *request.inputs)))
        fed = [*request.inputs, *(name for name in model.inputs() if name not in bound)]
        inputs = [_declared_port(name, declared(name), assumed.get(name)) for name in fed]
        return inputs, [_declared_port(name, recorded(name), None) for name in request.outputs]
    is_assumed = bool(assumed)
    is_fixed = is_assumed or bool(graph.metadata.batch_fixed)
    inputs = [_port(value, declared(value.label), is_assumed=is_fixed) for value in graph.feeds]
    inputs += [_declared_port(name, declared(name), dims) for name, dims in graph.metadata.empty_inputs.items()]
    inputs += [_declared_port(name, declared(name), None) for name in reading.assumed.get("constants", ())]
    return inputs, [_port(value, recorded(value.label), is_assumed=is_assumed) for value in graph.fetches]


def _declared_port(name: str, declared: Declared, counted: Sequence[int] | None) -> Port:
    return Port(name, declared.element, declared.dims, None if counted is None else tuple(counted))


def _port(value: Value, declared: Declared, *, is_assumed: bool) -> Port:
    """Describes a translated tensor, with the file's names for its dynamic sizes."""
    stated = declared.dims if declared.dims is not None and len(declared.dims) == value.rank else None
    if not is_assumed:
        batches = ["N" if size == -1 else f"{-size}*N" for size in value.dims]
        names = [own if isinstance(own, str) else batch for own, batch in zip(stated or batches, batches, strict=True)]
        dims = [size if size >= 0 else name for size, name in zip(value.dims, names, strict=True)]
        return Port(value.label, value.element.name, dims)
    counted = tuple(map(abs, value.dims))
    # A size that the file states and the translation does not bear out is stale.
    pairs = zip(stated or [None] * value.rank, counted, strict=True)
    sizes = [None if isinstance(own, int) and own != size else own for own, size in pairs]
    return Port(value.label, value.element.name, sizes, None if tuple(sizes) == counted else counted)
