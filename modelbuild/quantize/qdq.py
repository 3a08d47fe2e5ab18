"""Rebuilding a lowered graph with quantization parameters on every tensor that a uint8 node reads or writes."""

import math
from collections.abc import Mapping, Sequence, Set

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.operators.elementwise import STEPS
from modelbuild.lowering.per_tensor import FEWEST_STEPS, PerTensorParams, clamp_of
from modelbuild.lowering.quantization_config import REARRANGING, WEIGHTED, QuantizationConfig
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import StatisticsByValue
from modelbuild.quantize.tuning.rounding import Feedback
from modelbuild.quantize.weights import quantized_constant, quantized_layer

_BELOW_THE_LIMIT = 1 + 2**-10
_HEADROOM = {"uint8": 1, "uint16": 2}  # one bit of 16 is a small price for inputs that go beyond the samples


class Unbounded(Exception):
    """Tensors must be quantized, but have no known range."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.values = values


class QdqBuilder:
    """Builds the QDQ graph. `uint8` are the nodes to quantize."""

    def __init__(
        self,
        graph: Graph,
        config: QuantizationConfig,
        uint8: Set[Node],
        stats: StatisticsByValue,
        feedback: Mapping[Node, Feedback],
    ) -> None:
        self._graph, self._config, self._uint8, self._stats, self._feedback = graph, config, uint8, stats, feedback
        self._g = Builder(graph.emptied())
        self._floats: dict[Value, Value] = {}  # what float nodes read
        self._quantized: dict[Value, Value] = {}  # what uint8 nodes read
        self._unbounded: dict[Value, None] = {}

    def build(self) -> Graph:
        g = self._g
        self._floats = {value: g.input(value.label, value.dims, value.element) for value in self._graph.feeds}
        for node in self._graph:
            g.sources = node.sources
            if node.op_type == "FakeQuantize":
                self._define(node.result, self._quantize(self._floats[node.operands[0]], self._source_params(node)))
            elif node not in self._uint8:
                self._add_float(node)
            elif node.result not in self._floats:  # else it is an activation that its producer has done
                self._add_uint8(node)
        if self._unbounded:
            raise Unbounded(list(self._unbounded))
        for value in self._graph.fetches:
            g.output(self._floats[value], value.label)
        return g.finish()

    def _add_float(self, node: Node) -> None:
        operands = [
            Builder.constant(value.array) if value.is_constant else self._floats[value] for value in node.operands
        ]
        for old, new in zip(node.results, self._g.restore(node.op_type, operands, node.attrs).results, strict=True):
            self._define(old, new)

    def _add_uint8(self, node: Node) -> None:
        layer = WeightedLayer.of(node)
        operands = [self._operand(node, value) for value in (node.operands[:1] if layer else node.operands)]
        if (forced := _forced_value(node)) and not _params_of(operands[0]).holds(forced):
            operands[0] = self._quantize(operands[0], self._own_params(node.result))
        if node.op_type == "MatMul" and self._config.narrow_right_operand and operands[-1].made_by("FakeQuantize"):
            operands[1:] = [self._in_8_bits(operand) for operand in operands[1:]]
        activation = self._activation_after(node)
        chosen = [
            self._result_params(node, operands[0], value, activation) if value.is_float else None
            for value in node.results
        ]
        if layer and chosen[0]:
            x, x_params = self._stats[layer.input], _params_of(operands[0])
            operands += quantized_layer(layer, self._config, x, x_params, chosen[0], self._feedback.get(node))
            chosen[0] = self._coarse_enough(chosen[0], x_params, operands[1])

        results = self._g.restore(node.op_type, operands, node.attrs).results
        if activation is not None and chosen[0] and chosen[0].clamps_like(activation):
            self._define(node.result, results[0])
            self._g.sources = activation.sources
            node, results = activation, self._g.restore(activation.op_type, list(results), activation.attrs).results
        for old, new, params in zip(node.results, results, chosen, strict=True):
            self._define(old, self._quantize(new, params) if params else new)

    def _define(self, old: Value, new: Value) -> None:
        if new.is_anonymous or old.is_graph_output() or not old.is_anonymous:
            new.stand_for(old)
        self._floats[old] = new
        if new.made_by("FakeQuantize"):
            self._quantized[old] = new

    def _operand(self, node: Node, value: Value) -> Value:
        """Returns what a uint8 node reads for a value."""
        if not value.is_float:
            return self._floats.get(value, value)
        if value.is_constant:
            if node.op_type in WEIGHTED:  # but no layer, as when the constant is on the left
                return value if value.rank == 1 else quantized_constant(value, self._config.per_tensor)
            if node.op_type not in self._config.quantized_constants:
                return value
            return quantized_constant(self._saturated(node, value), self._config.constant_type(node.op_type))
        if value not in self._quantized:
            self._quantized[value] = self._quantize(
                self._floats[value], self._shared_params(value) or self._own_params(value)
            )
        return self._quantized[value]

    def _saturated(self, node: Node, constant: Value) -> Value:
        """Clips a constant that the node only selects from to the result's range."""
        if node.op_type not in ("Min", "Max", "Concat"):
            return constant
        low, high = self._span(node.result)
        is_inside = low <= constant.array.min() and constant.array.max() <= high
        return constant if is_inside else Builder.constant(constant.array.clip(low, high))

    def _quantize(self, value: Value, params: PerTensorParams) -> Value:
        if value.made_by("FakeQuantize") and _params_of(value) == params:
            return value
        return self._g.restore("FakeQuantize", [value], params._asdict()).result

    def _in_8_bits(self, value: Value) -> Value:
        params = _params_of(value)
        return (
            value if params.element == "uint8" else self._quantize(value, PerTensorParams.over(params.low, params.high))
        )

    def _activation_after(self, node: Node) -> Node | None:
        """Returns the Relu or Clip that the node might do by saturating."""
        consumer = node.result.sole_consumer
        if consumer is None or consumer.op_type not in ("Relu", "Clip") or consumer not in self._uint8:
            return None
        return consumer if node.op_type in self._config.saturates else None

    def _result_params(self, node: Node, first: Value, result: Value, activation: Node | None) -> PerTensorParams:
        """Chooses the quantization parameters of a uint8 node's result."""
        if fixed := self._config.fixed_params.get(node.op_type):
            return PerTensorParams.of(*fixed, self._config.activations)
        if node.op_type in self._config.own_range:
            return self._own_params(result)
        has_params = first.quant_params.axis is None if first.quant_params else first.made_by("FakeQuantize")
        if node.op_type in self._config.keeps_params and has_params and not self._clips_to_few_steps(node, first):
            return _params_of(first)
        if activation is None:
            return self._shared_params(result) or self._own_params(result)
        shared = self._shared_params(activation.result)
        if shared and shared.clamps_like(activation):
            return shared
        return self._own_params(activation.result, *clamp_of(activation))

    def _clips_to_few_steps(self, node: Node, first: Value) -> bool:
        return node.op_type == "Clip" and 0 < self._stats[node.result].width < FEWEST_STEPS * _params_of(first).scale

    def _own_params(self, value: Value, floor: float = -math.inf, ceiling: float = math.inf) -> PerTensorParams:
        if not self._stats[value].is_bounded:
            self._unbounded[value] = None
            return PerTensorParams.over(0, 0, self._config.activations)
        low, high = self._span(value)
        low, high = (max(low, floor), high) if low or high else (0, 1)
        return PerTensorParams.over(low, min(high, ceiling), self._config.activations)

    def _span(self, value: Value) -> tuple[float, float]:
        low, high = self._stats[value].span
        headroom = _HEADROOM[self._config.activations]
        return min(low, low * headroom), max(high, high * headroom)

    def _shared_params(self, value: Value) -> PerTensorParams | None:
        """Returns the parameters that a value gets anyway, in a Concat or from the source. They save one rounding."""
        consumer = value.sole_consumer
        if consumer is not None and consumer.op_type == "FakeQuantize":
            return self._source_params(consumer)
        if consumer is None or consumer not in self._uint8 or len(consumer.results) > 1:
            return None
        if consumer.op_type == "Concat":
            is_known = self._stats[consumer.result].is_bounded
            return self._shared_params(consumer.result) or (self._own_params(consumer.result) if is_known else None)
        passes_on = consumer.op_type in REARRANGING & self._config.keeps_params
        return self._shared_params(consumer.result) if passes_on else None

    def _source_params(self, node: Node) -> PerTensorParams:
        """Returns the parameters that cover the range of a source's FakeQuantize node in the target's type."""
        params, element = PerTensorParams(**node.attrs), self._config.activations
        ratio = self._config.steps / STEPS[params.element]
        return PerTensorParams.of(params.scale / ratio, round(params.zero_point * ratio), element)

    def _coarse_enough(self, params: PerTensorParams, x_params: PerTensorParams, weight: Value) -> PerTensorParams:
        assert weight.quant_params is not None
        least = x_params.scale * float(weight.quant_params.scale.max()) / self._config.max_multiplier * _BELOW_THE_LIMIT
        return PerTensorParams.of(max(params.scale, least), params.zero_point, params.element)


def _forced_value(node: Node) -> float:
    """Returns a number that a Pad or a Clip puts out whatever its operand's range, or else 0, which all hold."""
    if node.op_type == "Clip":
        return sorted([0, *clamp_of(node)])[1]
    return node.attrs["value"] if node.op_type == "Pad" and node.result.is_float else 0


def _params_of(value: Value) -> PerTensorParams:
    """Returns the quantization parameters of a FakeQuantize node's result, or of a constant."""
    if (params := value.quant_params) is not None:
        return PerTensorParams.of(float(params.scale), int(params.zero_point), params.zero_point.dtype.name)
    assert value.producer is not None
    return PerTensorParams(**value.producer.attrs)
