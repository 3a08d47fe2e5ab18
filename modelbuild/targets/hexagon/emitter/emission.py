"""The state of one emission, and the table of the functions that emit each core operator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.memo import Memo
from modelbuild.base.op_table import F, OpTable
from modelbuild.formats.mace.format import DataType
from modelbuild.graph import Node, Value
from modelbuild.targets.hexagon.costs import Step
from modelbuild.targets.hexagon.emitter import margins, ranges
from modelbuild.targets.hexagon.legalize import MOVES, QUANTIZATION
from modelbuild.targets.hexagon.net import Extent, HexagonNet, NnlibOperand, Plain, QuantizedTensor
from modelbuild.targets.hexagon.nnlib import NnlibPadding, Range, four_dimensional

LARGEST_GAIN = 2**14  # of one Requantize

_SATURATING = frozenset({"Relu", "Clip"})
_AXIS_BY_AXIS = frozenset({"Pad", "ReduceMax", "ReduceMin"})  # beyond four axes, one of these becomes several
_MOST_SUM_GAIN = 128  # of an operand's scale over the result's; beyond it, the uint8 kernel loses the other operand

# The key is the operator, and whether it runs in float.
EMITTERS: OpTable[tuple[str, bool], Callable[..., QuantizedTensor | Plain]] = OpTable()


def emits(*ops: str, in_float: bool = False) -> Callable[[F], F]:
    """Registers a function of the emission, a node's operands and, by keyword, its attributes."""
    return EMITTERS.register(*((op, in_float) for op in ops))


emits_in_float = partial(emits, in_float=True)


class Emission:
    """A value's tensor holds its elements in order, in any 4-D shape. It is reshaped only for a consumer that cares."""

    node: Node  # the one being emitted

    def __init__(self, net: HexagonNet) -> None:
        self.net = net
        self.held: dict[Value, QuantizedTensor | Plain] = {}
        self._floats: dict[tuple[Value, Shape | None], Plain] = {}
        self._derived: dict[tuple[QuantizedTensor, Range | Shape | None], QuantizedTensor] = {}
        self.shared: Memo[Sequence[QuantizedTensor]] = Memo()  # the results of operators that several nodes read

    def emit(self, node: Node) -> None:
        self.node = node
        self.held[node.result] = EMITTERS[node.op_type, self._runs_in_float()](self, *node.operands, **node.attrs)

    def _runs_in_float(self) -> bool:
        """Tells whether the node falls back, which shows as a FakeQuantize missing before or after it.

        Between two of them either kernel gives the graph's numbers, except where the uint8 one cannot give the range.
        """
        node = self.node
        if (node.op_type, True) not in EMITTERS:
            return False
        if any(isinstance(self.held.get(value), Plain) for value in node.operands):
            return True
        if node.op_type in MOVES | {"Cast"}:
            is_float_constant = node.operands[0].is_constant and node.operands[0].quant_params is None
            return is_float_constant or (node.operands[0].is_float and not node.result.is_float)
        if self.rounding is None:
            return True
        if fixed := QUANTIZATION.fixed_params.get(node.op_type):
            return not ranges.alike(self.out, ranges.range_of(*fixed))
        return node.op_type in ("Add", "Sub") and max(map(self._scale, node.operands)) > _MOST_SUM_GAIN * self.out.scale

    def _scale(self, value: Value) -> float:
        """Returns the scale that an operand has, or would have, in uint8. An infinite mask's is infinite."""
        if value.is_constant:
            return Range(float(value.array.min(initial=0)), float(value.array.max(initial=0))).scale
        return self.tensor(value).scale

    @property
    def dims(self) -> Shape:
        """The shape of the node's result."""
        return self.node.result.dims

    @property
    def rounding(self) -> Node | None:
        """The FakeQuantize that the node's result goes to, past any activation that its range does."""
        node: Node | None = self.node
        passing = MOVES | _SATURATING | {"FakeQuantize"} | ({self.node.op_type} & _AXIS_BY_AXIS)
        while node is not None and node.op_type != "FakeQuantize":
            node = node.result.sole_consumer
            if node is not None and node.op_type not in passing:
                return None
        return node

    @property
    def out(self) -> Range:
        """The range that the quantizer chose for the node's result."""
        assert self.rounding is not None, f"{self.node} was not quantized"
        return ranges.range_of(self.rounding.attrs["scale"], self.rounding.attrs["zero_point"])

    def tensor(self, value: Value) -> QuantizedTensor:
        """Returns a quantized value, in whatever shape it is held."""
        if value not in self.held:
            self.held[value] = self.constant(value.array.reshape(folded(value.dims)))
        held = self.held[value]
        assert isinstance(held, QuantizedTensor), f"{value} was not quantized"
        return held

    def floats(self, value: Value) -> Plain:
        """Returns a value as floats, in whatever shape it is held."""
        if (value, None) not in self._floats:
            if value.is_constant:
                plain = self.net.floats(value.array.reshape(folded(value.dims)), f"{self.name}/constant")
            else:
                held = self.held[value]
                plain = held if isinstance(held, Plain) else self.dequantized(held)
            self._floats[value, None] = plain
        return self._floats[value, None]

    def shaped_floats(self, value: Value) -> Plain:
        """Returns a value as floats, in its own shape."""
        x, shape = self.floats(value), four_dimensional(value.dims)
        if x.shape != shape and (value, shape) not in self._floats:
            self._floats[value, shape] = self.plain_op("Reshape", shape, x=x, shape=shape)
        return self._floats.get((value, shape), x)

    def dequantized(self, x: QuantizedTensor) -> Plain:
        return self.plain_op("Dequantize", x.shape, x=x)

    def shaped(self, value: Value, dims: Sequence[int] | None = None) -> QuantizedTensor:
        """Returns a value in its own shape, or in the given one."""
        return self.reshaped(self.tensor(value), value.dims if dims is None else dims)

    def on(self, ends: Range, value: Value) -> QuantizedTensor:
        """Returns a value in its own shape, with the given range."""
        if value.is_constant:
            return self.constant(value.array.reshape(folded(value.dims)), ends)
        return self.requantized(self.shaped(value), ends)

    def constant(self, values: Array, ends: Range | None = None) -> QuantizedTensor:
        ends = ends or ranges.holding(values)
        return self.net.quantized(ranges.quantize(values, ends), ends, f"{self.name}/constant")

    def op(
        self,
        operator: str,
        dims: Sequence[int],
        *,
        padding: NnlibPadding = NnlibPadding.NA,
        gives: Range | None = None,
        **operands: NnlibOperand,
    ) -> QuantizedTensor:
        """Adds an operator. Its range is `gives`, or else the one that it is given, or else its input's."""
        given = operands.get("out") or operands.get("x")
        ends = gives or (given.range if isinstance(given, QuantizedTensor) else given)
        assert ends is None or isinstance(ends, Range)
        if margins.needs_full_margin(operator, padding):
            operands |= {name: self.with_margin(x) for name, x in operands.items() if isinstance(x, QuantizedTensor)}
        listed = (x for operand in operands.values() for x in (operand if isinstance(operand, list) else [operand]))
        read = [x for x in listed if isinstance(x, QuantizedTensor)]
        result = self.net.add(operator, self.name, dims, operands, padding=padding, ends=ends)
        step = Step(operator, read[0].shape if read else result.shape, result.shape)
        return replace(
            result,
            has_full_margin=margins.leaves_full_margin(operator, result.shape, all(x.has_full_margin for x in read)),
            is_in_d32=step.is_in_d32(any(x.is_in_d32 for x in read)),
        )

    def int32_op(self, operator: str, dims: Sequence[int], **operands: NnlibOperand) -> QuantizedTensor:
        return self.net.add(operator, f"{self.name}/sums", dims, operands, data_type=DataType.INT32)

    def plain_op(
        self, operator: str, dims: Sequence[int], data_type: DataType = DataType.FLOAT, **operands: NnlibOperand
    ) -> Plain:
        """Adds an operator whose result is not quantized."""
        return self.net.add_plain(operator, f"{self.name}/{operator}", dims, operands, data_type)

    def reshaped(self, x: QuantizedTensor, dims: Sequence[int]) -> QuantizedTensor:
        shape = four_dimensional(dims)
        if x.shape != shape and (x, shape) not in self._derived:
            operands: dict[str, NnlibOperand] = {"x": x, "shape": shape}
            self._derived[x, shape] = self.net.add(
                "QuantizedReshape", f"{x.data.name}/reshaped", shape, operands, ends=x.range
            )
        return self._derived.get((x, shape), x)

    def requantized(self, x: QuantizedTensor, ends: Range) -> QuantizedTensor:
        if x.range and ranges.alike(x.range, ends):
            return x
        if x.range and x.scale > 2 * LARGEST_GAIN * ends.scale:
            return self.requantized(self.requantized(x, ranges.no_finer_than(x.scale / LARGEST_GAIN, ends)), ends)
        if (x, ends) not in self._derived:
            self._derived[x, ends] = self.op("Requantize_8to8", x.shape, x=x, out=ends)
        return self._derived[x, ends]

    def with_margin(self, x: QuantizedTensor) -> QuantizedTensor:
        # A pool of one cell is the cheapest copy that restores the margin.
        if not x.has_full_margin and (x, None) not in self._derived:
            operands: dict[str, NnlibOperand] = {"x": x, "window": Extent(1, 1), "stride": Extent(1, 1)}
            name = f"{x.data.name}/margin"
            copy = self.net.add("QuantizedMaxPool_8", name, x.shape, operands, padding=NnlibPadding.VALID, ends=x.range)
            self._derived[x, None] = replace(copy, is_in_d32=True)
        return self._derived.get((x, None), x)

    def scaled(self, x: QuantizedTensor, factor: float) -> QuantizedTensor:
        """Multiplies by a positive number at no cost: the same quantized values are read with another range."""
        ends = ranges.range_of(x.scale * factor, x.known_range.zero_point)
        return replace(x, min=self.net.number(ends.min), max=self.net.number(ends.max), range=ends)

    @property
    def name(self) -> str:
        return (self.rounding or self.node).result.label


def folded(dims: Shape) -> Shape:
    """Returns four axes for a tensor of any rank."""
    return (math.prod(dims[:-3]), *four_dimensional(dims)[-3:])
