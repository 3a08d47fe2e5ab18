"""Ranges that come from a range file, from training or from `input_ranges`, and not from calibration."""

from collections.abc import Mapping, Sequence

from modelbuild.base.errors import ModelError, listing
from modelbuild.base.mentions import mention
from modelbuild.graph import Graph, Value
from modelbuild.quantize.range_file import bare_name
from modelbuild.quantize.tensor_statistics import StatisticsByName, TensorStatistics


def from_spans(graph: Graph, spans: Mapping[str, Sequence[float]]) -> StatisticsByName:
    listed = ((value, spans.get(bare_name(value.label))) for value in graph.values())
    return {value.label: TensorStatistics.between(span[0], span[1], value.rank) for value, span in listed if span}


def with_input_ranges(graph: Graph, known: StatisticsByName, spans: Mapping[str, Sequence[float]]) -> StatisticsByName:
    inputs = {bare_name(value.label): value for value in graph.feeds}
    if unknown := [name for name in spans if bare_name(name) not in inputs]:
        raise ModelError(f"{mention('input_ranges')} names {listing(unknown)}, but its inputs are {listing(inputs)}")
    known = dict(known)
    for name, (low, high) in spans.items():
        value = inputs[bare_name(name)]
        seen = known.get(value.label) or TensorStatistics.unknown(value.rank)
        known[value.label] = TensorStatistics.of(low, high, seen.mean, seen.deviation)
    return known


def without_range(graph: Graph, known: StatisticsByName) -> list[str]:
    """Lists the inputs that no range is given for, and that the model does not quantize itself."""
    return [value.label for value in graph.feeds if value.label not in known and not _is_quantized_by_model(value)]


def _is_quantized_by_model(value: Value) -> bool:
    while (reader := value.sole_consumer) is not None and reader.op_type in ("Transpose", "Reshape"):
        value = reader.result
    return all(reader.op_type == "FakeQuantize" for reader in value.consumers)
