"""Divisors and the operands of logarithms that come so near zero that rounding changes them by a large factor."""

from collections.abc import Iterator

from modelbuild.graph import Node, Value
from modelbuild.lowering.per_tensor import FEWEST_STEPS
from modelbuild.quantize.fallback.analysis import Analysis, Fallback

_REASON = "a divisor or logarithm's operand ranges from {:.3g} to {:.3g}, and {} would round its least values to 0"


def find(analysis: Analysis) -> Iterator[Fallback]:
    for node in analysis.nodes:
        divisor = _divisor(node)
        if divisor is None or divisor.is_constant or not divisor.is_float or not analysis.has_range(divisor):
            continue
        low, high = analysis.span(divisor)
        nearest, step = max(low, -high, 0), analysis.step(divisor)
        if nearest >= FEWEST_STEPS * step:
            continue
        reason, reaches_zero = _REASON.format(low, high, analysis.config.activations), nearest < step
        yield Fallback(node, reason, reaches_zero, spreads=True)
        if divisor.producer is not None:
            yield Fallback(divisor.producer, reason, reaches_zero, spreads=True)
        if node.op_type in ("Reciprocal", "Pow") or node.operands[0].is_constant:
            # The dividend is small where the divisor is, so its rounding is magnified just as much.
            products = [consumer for consumer in node.result.consumers if consumer.op_type == "Mul"]
            yield from (Fallback(product, reason, spreads=True) for product in products)


def _divisor(node: Node) -> Value | None:
    """Returns the operand at whose zero the node's result is infinite."""
    if node.op_type == "Pow":
        base, exponent = node.operands
        return base if exponent.is_constant and (exponent.array < 0).any() else None
    return node.operands[-1] if node.op_type in ("Div", "Reciprocal", "Log") else None
