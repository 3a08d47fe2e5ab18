"""Positions, indices and copies of inputs, which must stay exact."""

from collections.abc import Iterator

from modelbuild.graph import Node, Value
from modelbuild.graph.operators.elementwise import COMPARISONS
from modelbuild.lowering.quantization_config import REARRANGING, WEIGHTED
from modelbuild.quantize.fallback.analysis import Analysis, Fallback, touching

_ROUNDINGS = frozenset({"Floor", "Ceil", "Round"})
_THRESHOLDS = _ROUNDINGS | frozenset({"Cast", "Sign", "ArgMax", "ArgMin", *COMPARISONS})
_PERIODIC = frozenset({"Sin", "Cos", "Tan"})
_MANY_SHARES = 64
_COARSE_ANGLE, _WRONG_ANGLE = 1 / 16, 1 / 2  # radians to a step


def find(analysis: Analysis) -> Iterator[Fallback]:
    yield from _after_integers(analysis)
    yield from _before_thresholds(analysis)
    yield from _expectations(analysis)
    yield from _copies(analysis)


def _after_integers(analysis: Analysis) -> Iterator[Fallback]:
    """Finds what is computed from wide integers, such as a keypoint from an ArgMax, up to the next layer."""
    last = analysis.reaching_outputs(lambda node: node.op_type not in WEIGHTED)
    exact: set[Value] = set()
    for node in analysis.nodes:
        x, y = node.operands[0], node.result
        is_wide = node.op_type == "Cast" and not x.is_float and x.element.itemsize > 1 and y.is_float
        if is_wide or (node.op_type in _ROUNDINGS and _is_exact(node, analysis)):
            is_exact = not is_wide or analysis.width(y) > (1 if y in last else 255)  # a mask or a pixel fits in uint8
        else:
            is_exact = not exact.isdisjoint(node.operands) and node.op_type not in WEIGHTED
        for value in node.results if is_exact else ():
            if value.is_float and (value in last or value not in analysis.learned):
                exact.add(value)
                yield from (Fallback(each, "the node computes with integers") for each in touching(value))


def _before_thresholds(analysis: Analysis) -> Iterator[Fallback]:
    """Finds the nodes whose result jumps at the least change of an operand."""
    for node in analysis.nodes:
        x = node.operands[0]
        if node.op_type in _PERIODIC and analysis.has_range(x):
            step = analysis.step(x)
            if step > _COARSE_ANGLE:
                levels = analysis.config.steps + 1
                reason = f"the angles span {analysis.width(x):.3g} radians, which is too wide for {levels} levels"
                yield Fallback(node, reason, step > _WRONG_ANGLE, spreads=True)
        elif node.op_type in _THRESHOLDS and x.is_float and (node.op_type == "Cast" or _is_exact(node, analysis)):
            yield Fallback(node, "the node compares with thresholds", spreads=True)


def _is_exact(node: Node, analysis: Analysis) -> bool:
    return analysis.learned.isdisjoint(node.operands)


def _expectations(analysis: Analysis) -> Iterator[Fallback]:
    """Finds sums over many probabilities, as in a soft argmax. Rounded one by one, most of them would be 0."""
    shares: set[Value] = set()
    for node in analysis.nodes:
        if node.op_type == "Softmax" and node.result.dims[node.attrs["axis"]] >= _MANY_SHARES:
            shares.add(node.result)
        elif node.op_type in REARRANGING | {"Mul", "ReduceSum"} and not shares.isdisjoint(node.operands):
            shares.update(node.results)
            if node.op_type == "ReduceSum":
                yield Fallback(node, "the node adds up many small probabilities", spreads=True)


def _copies(analysis: Analysis) -> Iterator[Fallback]:
    """Finds the nodes that hand an input back to the app."""

    def copies(node: Node) -> bool:
        return node.op_type in ("Identity", "Reshape")

    returned, given = analysis.reaching_outputs(copies), set[Value]()
    for node in filter(copies, analysis.nodes):
        x = node.operands[0]
        if node.result in returned and (x in given or (x.producer is None and not x.is_constant)):
            given.add(node.result)
            yield Fallback(node, "the node copies an input")
