"""Defining a core operator by a body of other core operators."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from modelbuild.base.op_table import F
from modelbuild.graph.builder import Builder, as_values
from modelbuild.graph.structure import Graph, Value
from modelbuild.graph.table import OPERATORS, Operator, OperatorKind, Signature


def composite(op: str, kind: OperatorKind = OperatorKind.OTHER) -> Callable[[F], F]:
    """Defines `op` as a function of a builder, the operands and, by keyword, the attributes.

    The body may read its operands' shapes but not their content. Attributes are numbers, strings and sequences of
    them, and reach the body as Python scalars and tuples.
    """
    return OPERATORS.register(op, entry=lambda body: Operator(partial(_signature, body), kind, body))


def _signature(body: Callable[..., Any], /, *operands: Value, **given: Any) -> Signature:
    attrs = {name: plain(value) for name, value in sorted(((body.__kwdefaults__ or {}) | given).items())}
    results = body_graph(body, operands, attrs).fetches
    return Signature([(result.dims, result.element) for result in results], attrs)


def body_graph(body: Callable[..., Any], operands: Sequence[Value], attrs: Mapping[str, Any]) -> Graph:
    """Returns a composite's body as a graph of its own, for operands of these types."""
    g = Builder()
    inputs = [g.input(f"input{index}", value.dims, value.element) for index, value in enumerate(operands)]
    for index, result in enumerate(as_values(body(g, *inputs, **attrs))):
        g.output(result, f"output{index}")
    return g.finish()


def plain(attribute: Any) -> Any:
    """Returns an attribute as Python scalars and tuples, which compare and hash."""
    if isinstance(attribute, np.ndarray | np.generic):
        attribute = attribute.tolist()
    return tuple(map(plain, attribute)) if isinstance(attribute, list | tuple | range) else attribute
