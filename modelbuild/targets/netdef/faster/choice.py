"""Emitting each node in whichever of its forms the cost model finds cheapest."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeAlias

from modelbuild.base.arrays import Shape
from modelbuild.formats.mace.format import DataFormat, Eltwise
from modelbuild.graph import Graph, Node
from modelbuild.graph.shapes import TO_CHANNELS_FIRST, permuted
from modelbuild.lowering.non_finite import Risks
from modelbuild.targets.netdef import cost
from modelbuild.targets.netdef.emitter.net import EMITTERS, NetBuilder
from modelbuild.targets.netdef.emitter.tensors import Buffer, BufferView, OperatorDef
from modelbuild.targets.netdef.faster import broadcasts, convolutions, depthwise, movement
from modelbuild.targets.netdef.spec import Options

# Takes what the node's emitter takes, and returns None for a node that it does not fit.
Form: TypeAlias = Callable[..., BufferView | Sequence[BufferView] | None]

_ARITHMETIC = {"Add": Eltwise.SUM, "Sub": Eltwise.SUB, "Mul": Eltwise.PROD, "Div": Eltwise.DIV}
FORMS: Mapping[str, Sequence[Form]] = {
    "Conv": (convolutions.by_patches, convolutions.by_columns, depthwise.by_taps, depthwise.by_tiles),
    "MaxPool": (movement.max_pool_by_axes,),
    "Resize": (movement.nearest_by_gather,),
    "Slice": (movement.slice_by_axes,),
    "Split": (movement.split_by_slices,),
    **{
        op: (partial(broadcasts.by_vector, type), partial(broadcasts.by_tile, type)) for op, type in _ARITHMETIC.items()
    },
}

_LEAST_COST = 30_000  # below this, a node is not worth more operators
_MARGIN = 0.9  # the share of the plain form's cost that another must beat, since the estimates are not exact
# No tensor of a form may have more elements than both of these allow.
_SMALL_TENSOR = 2**20
_MOST_GROWTH = 4  # over the node's largest operand or result


class Chooser:
    """Ranks a node's forms by emitting each into a net of its own. Nodes of the same geometry share a ranking."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph = graph
        self._options = options
        self._rankings: dict[Hashable, list[Form]] = {}

    def emitted(
        self, net: NetBuilder, node: Node, operands: Sequence[BufferView]
    ) -> BufferView | Sequence[BufferView] | None:
        """Adds the node in its cheapest form, or returns None if that is the plain one."""
        if self._options.gpu or self._options.quantized or node.op_type not in FORMS or not node.results[0].is_float:
            return None
        held = [(x.dims, x.buffer.dims, x.is_image, x.is_constant) for x in operands]
        key = (node.op_type, *held, *node.attrs.items())
        if key not in self._rankings:
            self._rankings[key] = self._ranked(node, operands)
        forms = self._rankings[key]
        # Only MACE's own pool skips every NaN.
        if forms and node.op_type == "MaxPool" and self._risks[node.operands[0]]:
            return None
        return next(filter(None, (form(net, *operands, **node.attrs) for form in forms)), None)

    @cached_property
    def _risks(self) -> Risks:
        return Risks(self._graph)

    def _ranked(self, node: Node, operands: Sequence[BufferView]) -> list[Form]:
        """Returns the forms that beat the plain one, the cheapest first."""
        room = max(_SMALL_TENSOR, *(_MOST_GROWTH * math.prod(value.dims) for value in (*node.operands, *node.results)))

        def cost_of(form: Form) -> float:
            trial = NetBuilder(self._options)
            fits = form(trial, *operands, **node.attrs)
            sizes = [math.prod(buffer.dims) for operator in trial.operators for buffer in operator.outputs]
            return sum(map(_cost, trial.operators)) if fits and max(sizes, default=0) <= room else math.inf

        plain = cost_of(EMITTERS[node.op_type])
        costs = {form: cost_of(form) for form in FORMS[node.op_type] if plain >= _LEAST_COST}
        return sorted((form for form in costs if costs[form] < _MARGIN * plain), key=costs.__getitem__)


def _cost(operator: OperatorDef) -> int:
    """Estimates an operator, with the Transposes that MACE inserts between the two layouts."""
    tag = operator.arguments["data_format"]

    def held(buffer: Buffer) -> Shape:
        is_filter = buffer.content is not None and "Conv" in operator.type
        is_planar = tag == DataFormat.AUTO and len(buffer.dims) == 4 and not is_filter
        return permuted(buffer.dims, TO_CHANNELS_FIRST) if is_planar else buffer.dims

    inputs, outputs = ([held(buffer) for buffer in buffers] for buffers in (operator.inputs, operator.outputs))
    moved = [x.dims for x in operator.inputs if len(x.dims) == 4 and {x.tag, tag} == {DataFormat.AUTO, DataFormat.NHWC}]
    calls = [cost.Call("Transpose", [dims], [dims], {}) for dims in moved]
    return sum(map(cost.instructions, [*calls, cost.Call(operator.type, inputs, outputs, operator.arguments)]))
