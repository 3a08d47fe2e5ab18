"""Rebuilding a lowered graph with a grid on every tensor that a uint8 node reads or writes."""

import math
from collections.abc import Mapping, Sequence, Set

from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.lowering.quantization_config import REARRANGING, WEIGHTED, QuantizationConfig, WeightType
from modelbuild.quantize.activations import FEWEST_STEPS, ActivationParams, clamp_of
from modelbuild.quantize.layers import WeightedLayer
from modelbuild.quantize.tensor_statistics import TensorStatistics
from modelbuild.quantize.weights import coded_constant, coded_layer

_BELOW_THE_LIMIT = 1 + 2**-10


class Unbounded(Exception):
    """Tensors need a grid, but have no known range."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.values = values


def with_quant_params(
    graph: Graph, scheme: QuantizationConfig, uint8: Set[Node], profiles: Mapping[Value, TensorStatistics]
) -> Graph:
    """The QDQ graph. `uint8` are the nodes to quantize."""
    return _Rebuilder(graph, scheme, uint8, profiles).rebuilt()


class _Rebuilder:
    def __init__(
        self, graph: Graph, scheme: QuantizationConfig, uint8: Set[Node], profiles: Mapping[Value, TensorStatistics]
    ) -> None:
        self._graph, self._scheme, self._uint8, self._profiles = graph, scheme, uint8, profiles
        self._g = Builder(graph.emptied())
        self._plain: dict[Value, Value] = {}  # what float nodes read
        self._coded: dict[Value, Value] = {}  # what uint8 nodes read
        self._unbounded: dict[Value, None] = {}

    def rebuilt(self) -> Graph:
        g = self._g
        self._plain = {value: g.input(value.label, value.dims, value.element) for value in self._graph.feeds}
        for node in self._graph:
            g.sources = node.sources
            if node.op_type == "FakeQuantize":
                self._define(node.result, self._on(self._plain[node.operands[0]], ActivationParams(**node.attrs)))
            elif node not in self._uint8:
                self._add_float(node)
            elif node.result not in self._plain:  # else it is an activation that its producer has done
                self._add_uint8(node)
        if self._unbounded:
            raise Unbounded(list(self._unbounded))
        for value in self._graph.fetches:
            g.output(self._plain[value], value.label)
        return g.finish()

    def _add_float(self, node: Node) -> None:
        operands = [
            Builder.constant(value.array) if value.is_constant else self._plain[value] for value in node.operands
        ]
        for old, new in zip(node.results, self._g.restore(node.op_type, operands, node.attrs).results, strict=True):
            self._define(old, new)

    def _add_uint8(self, node: Node) -> None:
        layer = WeightedLayer.of(node)
        operands = [self._operand(node, value) for value in (node.operands[:1] if layer else node.operands)]
        if (forced := _forced_value(node)) and not _steps_of(operands[0]).holds(forced):
            operands[0] = self._on(operands[0], self._own_steps(node.result))
        activation = self._activation_after(node)
        grids = [
            self._steps(node, operands[0], value, activation) if value.is_float else None for value in node.results
        ]
        if layer and grids[0]:
            input_steps = _steps_of(operands[0])
            operands += coded_layer(layer, self._scheme, self._profiles[layer.input], input_steps, grids[0])
            grids[0] = self._coarse_enough(grids[0], input_steps, operands[1])

        results = self._g.restore(node.op_type, operands, node.attrs).results
        if activation is not None and grids[0] and grids[0].clamps_like(activation):
            self._define(node.result, results[0])
            self._g.sources = activation.sources
            node, results = activation, self._g.restore(activation.op_type, list(results), activation.attrs).results
        for old, new, steps in zip(node.results, results, grids, strict=True):
            self._define(old, self._on(new, steps) if steps else new)

    def _define(self, old: Value, new: Value) -> None:
        if new.is_anonymous or old.is_graph_output() or not old.is_anonymous:
            new.stand_for(old)
        self._plain[old] = new
        if new.made_by("FakeQuantize"):
            self._coded[old] = new

    def _operand(self, node: Node, value: Value) -> Value:
        """What a uint8 node reads for a value."""
        if not value.is_float:
            return self._plain.get(value, value)
        if value.is_constant:
            if node.op_type in WEIGHTED:  # but no layer, as when the constant is on the left
                return value if value.rank == 1 else coded_constant(value, self._scheme.per_tensor)
            if node.op_type not in self._scheme.quantized_constants:
                return value
            return coded_constant(self._saturated(node, value), WeightType())
        if value not in self._coded:
            self._coded[value] = self._on(self._plain[value], self._shared_steps(value) or self._own_steps(value))
        return self._coded[value]

    def _saturated(self, node: Node, constant: Value) -> Value:
        """A constant that the node only selects from, without the entries that lie beyond the result's range."""
        if node.op_type not in ("Min", "Max", "Concat"):
            return constant
        low, high = self._profiles[node.result].span
        is_inside = low <= constant.array.min() and constant.array.max() <= high
        return constant if is_inside else Builder.constant(constant.array.clip(low, high))

    def _on(self, value: Value, steps: ActivationParams) -> Value:
        if value.made_by("FakeQuantize") and _steps_of(value) == steps:
            return value
        return self._g.restore("FakeQuantize", [value], steps._asdict()).result

    def _activation_after(self, node: Node) -> Node | None:
        """The Relu or Clip that the node might do by saturating."""
        reader = node.result.sole_consumer
        if reader is None or reader.op_type not in ("Relu", "Clip") or reader not in self._uint8:
            return None
        return reader if node.op_type in self._scheme.saturates else None

    def _steps(self, node: Node, first: Value, result: Value, activation: Node | None) -> ActivationParams:
        """The grid of a uint8 node's result."""
        if fixed := self._scheme.fixed_params.get(node.op_type):
            return ActivationParams.of(*fixed)
        has_steps = first.quant_params.axis is None if first.quant_params else first.made_by("FakeQuantize")
        if node.op_type in self._scheme.keeps_params and has_steps and not self._clips_to_few_steps(node, first):
            return _steps_of(first)
        if activation is None:
            return self._shared_steps(result) or self._own_steps(result)
        shared = self._shared_steps(activation.result)
        if shared and shared.clamps_like(activation):
            return shared
        return self._own_steps(activation.result, *clamp_of(activation))

    def _clips_to_few_steps(self, node: Node, first: Value) -> bool:
        return node.op_type == "Clip" and 0 < self._profiles[node.result].width < FEWEST_STEPS * _steps_of(first).scale

    def _own_steps(self, value: Value, floor: float = -math.inf, ceiling: float = math.inf) -> ActivationParams:
        profile = self._profiles[value]
        if not profile.is_bounded:
            self._unbounded[value] = None
            return ActivationParams.over(0, 0)
        low, high = profile.span
        return (
            ActivationParams.over(max(low, floor), min(high, ceiling))
            if low or high
            else ActivationParams.over(0, min(1, ceiling))
        )

    def _shared_steps(self, value: Value) -> ActivationParams | None:
        """The grid that a value ends on anyway, in a Concat or by the source's own choice. It saves one rounding."""
        reader = value.sole_consumer
        if reader is not None and reader.op_type == "FakeQuantize":
            return ActivationParams(**reader.attrs)
        if reader is None or reader not in self._uint8 or len(reader.results) > 1:
            return None
        if reader.op_type == "Concat":
            is_known = self._profiles[reader.result].is_bounded
            return self._shared_steps(reader.result) or (self._own_steps(reader.result) if is_known else None)
        passes_on = reader.op_type in REARRANGING & self._scheme.keeps_params
        return self._shared_steps(reader.result) if passes_on else None

    def _coarse_enough(self, steps: ActivationParams, input_steps: ActivationParams, weight: Value) -> ActivationParams:
        assert weight.quant_params is not None
        least = (
            input_steps.scale * float(weight.quant_params.scale.max()) / self._scheme.max_multiplier * _BELOW_THE_LIMIT
        )
        return ActivationParams.of(max(steps.scale, least), steps.zero_point)


def _forced_value(node: Node) -> float:
    """A number that a Pad or a Clip puts out whatever its operand's grid, or else 0, which every grid holds."""
    if node.op_type == "Clip":
        return sorted([0, *clamp_of(node)])[1]
    return node.attrs["value"] if node.op_type == "Pad" and node.result.is_float else 0


def _steps_of(value: Value) -> ActivationParams:
    """The grid of a FakeQuantize node's result, or of a constant."""
    if value.quant_params is not None:
        return ActivationParams.of(float(value.quant_params.scale), int(value.quant_params.zero_point))
    assert value.producer is not None
    return ActivationParams(**value.producer.attrs)
