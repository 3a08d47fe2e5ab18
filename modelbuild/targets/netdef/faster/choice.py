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
# The likelier winner comes first, so that the trials of the others end sooner.
FORMS: Mapping[str, Sequence[Form]] = {
    "Conv": (convolutions.by_patches, convolutions.by_columns, depthwise.by_tiles, depthwise.by_taps),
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
        """Returns the forms that beat the plain one and those before them, the cheapest first."""
        room = max(_SMALL_TENSOR, *(_MOST_GROWTH * math.prod(value.dims) for value in (*node.operands, *node.results)))

        def cost_of(form: Form, budget: float) -> float:
            trial = _Trial(budget, room)
            try:
                return trial.cost if form(NetBuilder(self._options, trial), *operands, **node.attrs) else math.inf
            except _OverBudget:
                return math.inf

        plain, ranked = cost_of(EMITTERS[node.op_type], math.inf), list[Form]()
        budget = _MARGIN * plain
        for form in FORMS[node.op_type] if plain >= _LEAST_COST else ():
            if (estimate := cost_of(form, budget)) < budget:
                budget, ranked = estimate, [form, *ranked]
        return ranked


class _OverBudget(Exception):
    """Ends the trial of a form that can no longer win."""


class _Trial(list[OperatorDef]):
    """Takes a form's operators, and adds up their costs. No result may have more elements than `room`."""

    def __init__(self, budget: float, room: int) -> None:
        self.cost, self._budget, self._room = 0, budget, room

    def append(self, operator: OperatorDef) -> None:
        self.cost += _cost(operator)
        if self.cost >= self._budget or any(math.prod(buffer.dims) > self._room for buffer in operator.outputs):
            raise _OverBudget
        super().append(operator)


def _cost(operator: OperatorDef) -> int:
    """Estimates an operator, with the Transposes that MACE inserts between the two layouts."""
    tag = operator.arguments["data_format"]

    def held(buffer: Buffer) -> Shape:
        is_filter = buffer.content is not None and "Conv" in operator.type
        is_planar = tag == DataFormat.AUTO and len(buffer.dims) == 4 and not is_filter
        return permuted(buffer.dims, TO_CHANNELS_FIRST) if is_planar else buffer.dims

    inputs, outputs = list(map(held, operator.inputs)), list(map(held, operator.outputs))
    moved = [x.dims for x in operator.inputs if len(x.dims) == 4 and {x.tag, tag} == {DataFormat.AUTO, DataFormat.NHWC}]
    calls = [cost.Call("Transpose", [dims], [dims], {}) for dims in moved]
    return sum(map(cost.instructions, [*calls, cost.Call(operator.type, inputs, outputs, operator.arguments)]))
