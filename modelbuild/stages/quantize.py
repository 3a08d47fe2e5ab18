"""The Quantize step: the fused graph as a QDQ graph, for the kernels of one target."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError, listing, unsupported
from modelbuild.graph import Graph, Value
from modelbuild.graph.batches import bind_batch
from modelbuild.graph.files import read_graph, write_graph
from modelbuild.quantize.fallback import Unresolvable
from modelbuild.quantize.pipeline import Quantizer
from modelbuild.quantize.placement import check_names
from modelbuild.quantize.qdq import Unbounded
from modelbuild.quantize.range_file import bare_name, read_ranges
from modelbuild.quantize.samples.pixel_range import PixelRange
from modelbuild.quantize.statistics import Statistics
from modelbuild.quantize.tensor_statistics import StatisticsByName, TensorStatistics
from modelbuild.targets.protocol import target_named

_SAMPLES = "Give the model calibration=, a few inputs like those that it will see."
_ELSEWHERE = "Cut the model before that part with outputs=, or run it in float with env.NetDef or env.Onnx."


def run(
    *,
    fused: Path,
    qdq: Path,
    target: str,
    options: Mapping[str, Any],
    statistics: Path | None = None,
    ranges: Path | None = None,
    input_ranges: Mapping[str, Sequence[float]] | None = None,
    default_input_range: Sequence[float] | None = None,
    float_layers: Sequence[str] | None = None,
    preprocess: Mapping[str, Any] | None = None,
) -> list[str]:
    """`default_input_range` serves the inputs that have no range from anywhere else."""
    runtime = target_named(target)
    assert runtime.quantization is not None
    configured = runtime.spec.configure(options)
    config, precision = runtime.quantization(configured), configured.precision
    if float_layers and config.has_kernel is None:
        raise ModelError(f"{target} has no float kernels for float_layers. Cut the model with outputs= instead.")

    graph = read_graph(fused)
    measured = bind_batch(graph)
    if not runtime.spec.dynamic_batch(configured):
        graph = measured
    trained = graph.metadata.trained_ranges
    known = _spans(graph, {**trained, **(read_ranges(ranges) if ranges else {})})
    if statistics:
        known = Statistics.read(statistics).by_name(measured, unclipped=config.fineness > 1)
    known = _with_input_ranges(graph, known, input_ranges or {})
    notes = []
    if default_input_range and (assumed := _without_range(graph, known)):
        known = _with_input_ranges(graph, known, dict.fromkeys(assumed, default_input_range))
        notes.append(f"{listing(assumed)} has no range, so {default_input_range} is assumed. Set input_ranges.")
    if (pixels := PixelRange.of(graph, preprocess)) and pixels.name in known:
        pixels.require_held_by(*known[pixels.name].span, measured=bool(statistics) and not input_ranges)
    if not statistics and not ranges and not trained and not any(node.op_type == "FakeQuantize" for node in graph):
        raise ModelError(f"{precision} needs the range of each tensor, and this model has none of its own. {_SAMPLES}")

    quantizer = Quantizer(config, lambda graph: runtime.legalize(graph, configured), float_layers or ())
    check_names(graph, quantizer.float_layers)
    if statistics:  # a range file has no statistics for single channels
        known = quantizer.equalise(graph, known)
    measurable = {value.label for value in _values(graph)}
    refusal = f"{target} cannot run this model in {precision}"
    try:
        quantized, left = quantizer.quantize(graph, known, strict=ranges is not None)
    except Unbounded as unbounded:
        lacking = [] if statistics else [value for value in unbounded.values if value.label in measurable]
        raise (_lacking(lacking, ranges) if lacking else _unmeasurable(unbounded.values, refusal)) from None
    except Unresolvable as unresolvable:
        raise unsupported(refusal, unresolvable.faults, _ELSEWHERE) from None
    write_graph(quantized, qdq)
    names = listing(dict.fromkeys(fault.node for node in left for fault in node.faults("")))
    if left:
        notes.append(f"in float, for want of a range: {names}. {'' if statistics else _SAMPLES}".strip())
    return notes


def _values(graph: Graph) -> list[Value]:
    return [*graph.feeds, *(value for node in graph for value in node.results)]


def _spans(graph: Graph, spans: Mapping[str, Sequence[float]]) -> StatisticsByName:
    listed = ((value, spans.get(bare_name(value.label))) for value in _values(graph))
    return {value.label: TensorStatistics.between(span[0], span[1], value.rank) for value, span in listed if span}


def _with_input_ranges(graph: Graph, known: StatisticsByName, spans: Mapping[str, Sequence[float]]) -> StatisticsByName:
    inputs = {bare_name(value.label): value for value in graph.feeds}
    if unknown := [name for name in spans if bare_name(name) not in inputs]:
        raise ModelError(f"input_ranges names {listing(unknown)}, but its inputs are {listing(inputs)}")
    known = dict(known)
    for name, (low, high) in spans.items():
        value = inputs[bare_name(name)]
        seen = known.get(value.label) or TensorStatistics.unknown(value.rank)
        known[value.label] = TensorStatistics.of(low, high, seen.mean, seen.deviation)
    return known


def _without_range(graph: Graph, known: StatisticsByName) -> list[str]:
    """Lists the inputs that no range is given for, and that the model does not quantize itself."""
    return [value.label for value in graph.feeds if value.label not in known and not _is_quantized_by_model(value)]


def _is_quantized_by_model(value: Value) -> bool:
    while (reader := value.sole_consumer) is not None and reader.op_type in ("Transpose", "Reshape"):
        value = reader.result
    return all(reader.op_type == "FakeQuantize" for reader in value.consumers)


def _unmeasurable(values: Sequence[Value], refusal: str) -> ModelError:
    """For tensors that the target's rewrites invented, whose names mean nothing to the user."""
    reason = "the operator takes several steps here, and no finite range follows for a tensor between them"
    faults = [fault for value in values if value.producer is not None for fault in value.producer.faults(reason)]
    return unsupported(refusal, faults, _ELSEWHERE)


def _lacking(values: Sequence[Value], ranges: Path | None) -> ModelError:
    names = listing(value.label for value in values)
    inputs = (
        " An input's range can be given as input_ranges=." if any(value.producer is None for value in values) else ""
    )
    if ranges:
        return ModelError(f"the range file {ranges} lacks {names}. Add a line of name@@min,max for each.{inputs}")
    return ModelError(f"the model is quantized only in part, and has no range for {names}. {_SAMPLES}{inputs}")
