"""Pieces of patterns, for what exporters write in more than one way."""

from modelbuild.graph import Value
from modelbuild.graph.patterns import Pattern, Wildcard, op

x = Wildcard("x")


def could_be_images(*values: Value) -> bool:
    """Returns whether spatial operators could take these values, in one layout or the other."""
    return all(value.is_float and value.rank == 4 and min(value.dims[1:]) > 0 for value in values)


def over(dividend: Pattern, divisor: Pattern) -> Pattern:
    return op.Div(dividend, divisor) | op.Mul(dividend, op.Reciprocal(divisor))


def times(factor: Pattern, number: float) -> Pattern:
    return op.Mul(factor, number) | op.Div(factor, 1 / number)


def product(a: Pattern, b: Pattern, number: float) -> Pattern:
    """Matches `a * b * number`, however it is bracketed."""
    return times(op.Mul(a, b), number) | op.Mul(times(a, number), b) | op.Mul(a, times(b, number))
