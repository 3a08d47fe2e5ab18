"""Layer by layer: where an artifact first leaves its source, and which layers cost it most."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.frozen import frozen
from modelbuild.check.expected import Basis, Expected
from modelbuild.check.metrics import EXACT_SQNR, Metrics, OutputLimits, Tolerances, measure, violations
from modelbuild.check.near_ties import Doubt, NearTies
from modelbuild.check.references.choice import ReferenceModel
from modelbuild.check.trials import random_values
from modelbuild.runtime import running
from modelbuild.runtime.manifest import LayerTable, Manifest, Port
from modelbuild.runtime.program import Operation

_MOST_CALLS = 4  # every tensor of each is held, twice
_COSTLIEST = 5


@frozen
class LayerComparison:
    name: str  # of the source's tensor
    operator: str  # that computes it in the artifact
    figures: Metrics
    error: float  # root mean square, relative to the source tensor's
    added_error: float  # over that of the layers that it reads
    problems: Sequence[str]

    @property
    def as_first_bad(self) -> str:
        return f"The first bad layer is {self.name!r} ({self.operator}): {'; '.join(self.problems)}."


@frozen
class Layers:
    reference: Basis
    layers: Sequence[LayerComparison]  # in running order

    @property
    def first_bad(self) -> LayerComparison | None:
        return next((layer for layer in self.layers if layer.problems), None)

    @property
    def costliest(self) -> list[LayerComparison]:
        ranked = sorted(self.layers, key=lambda layer: -layer.added_error)
        return [layer for layer in ranked[:_COSTLIEST] if layer.added_error > 0]

    def as_json(self) -> dict[str, Any]:
        first_bad = self.first_bad and self.first_bad.name
        return {**asdict(self), "first_bad": first_bad, "costliest": [layer.name for layer in self.costliest]}


def trace_layers(
    path: Path,
    manifest: Manifest,
    table: LayerTable,
    source_model: ReferenceModel,
    expected: Expected,
    tolerances: Tolerances,
) -> Layers:
    """Compares each layer of the artifact at `path` with the source model's tensor of the same name."""
    program = running.load(path, manifest.target, manifest.signature)
    feeds = [call.feeds for call in islice(expected.calls(), _MOST_CALLS)]
    traces = [program.trace(running.artifact_feeds(manifest, feed)) for feed in feeds]
    ports = _comparable([*table.ports, *manifest.outputs], source_model, traces[0])
    if not ports:
        return Layers(expected.basis, [])
    sources, basis = source_model.run([port.name for port in ports], lambda run: list(map(run, feeds)))

    def got(port: Port) -> list[Array]:
        gain = np.asarray(table.gains.get(port.name, 1), np.float32)
        return [port.to_source(trace[port.artifact_name]) / gain for trace in traces]

    def metrics_of(port: Port, doubts: Sequence[Mapping[str, Doubt]] = ()) -> Metrics:
        ours, wanted = got(port), [arrays[port.name] for arrays in sources]
        if doubts and port.name in doubts[0]:
            ours = [doubt[port.name].excuse(*pair)[0] for doubt, *pair in zip(doubts, ours, wanted, strict=True)]
        return replace(measure(ours, wanted), top1_agreement=None)  # an inner layer scores no classes

    # A frontend may hold a tensor with other axes than its framework does.
    alike = [port for port in ports if sources[0][port.name].shape == got(port)[0].shape]
    metrics = {port: metrics_of(port) for port in alike}
    if suspects := [port for port in alike if any(violations(metrics[port], tolerances.limits))]:
        ties = NearTies(source_model.graph, [port.name for port in suspects], feeds, tolerances.tie)
        doubts = list(map(ties.doubts, feeds))
        metrics |= {port: metrics_of(port, doubts) for port in suspects}
    measured = {port.artifact_name: (port.name, found) for port, found in metrics.items()}
    return Layers(basis, _in_running_order(program.operations(), measured, tolerances.limits))


def only_converts(operation: Operation) -> bool:
    """Tells whether an operator only (de)quantizes or requantizes. Hexagon's QuantizedAdd and its like do more."""
    return re.search("quantize(?!d)", operation.type, re.IGNORECASE) is not None


def _comparable(ports: Sequence[Port], source_model: ReferenceModel, trace: Arrays) -> list[Port]:
    """Returns the last tensor to stand for each of the source's."""
    random = random_values(source_model.graph)
    known = {v.label for node in source_model.graph for v in node.results if not v.is_anonymous and v not in random}
    by_source = {port.name: port for port in ports if port.name in known and port.artifact_name in trace}
    return list(by_source.values())


def _in_running_order(
    operations: Sequence[Operation], measured: Mapping[str, tuple[str, Metrics]], limits: OutputLimits
) -> list[LayerComparison]:
    layers = []
    errors: dict[str, float] = {}  # of each tensor, or of the worst measured one behind it
    makers: dict[str, str] = {}
    for operation in operations:
        inherited = max((errors.get(name, 0.0) for name in operation.inputs), default=0.0)
        behind = (makers[name] for name in operation.inputs if name in makers and only_converts(operation))
        maker = next(behind, operation.type)
        for tensor in operation.outputs:
            errors[tensor.name] = inherited
            makers[tensor.name] = maker
            if tensor.name in measured:
                name, metrics = measured[tensor.name]
                errors[tensor.name] = error = 10 ** (-metrics.sqnr / 20) if metrics.sqnr < EXACT_SQNR else 0.0
                problems = list(violations(metrics, limits))
                layers.append(LayerComparison(name, makers[tensor.name], metrics, error, error - inherited, problems))
    return layers
