"""Seeded random inputs that suit what a graph does with them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from modelbuild.arrays import Array, Arrays, Shape
from modelbuild.check.near_ties import MOVERS
from modelbuild.graph import Graph, Node, Value
from modelbuild.graph.shapes import at_batch


class Distribution(NamedTuple):
    reals: Callable[[Generator, Shape], Array]
    least_integer: int


# Later ones test less, but more models are defined on them: roots, logarithms, quotients.
DISTRIBUTIONS = (
    Distribution(lambda random, dims: random.normal(size=dims), 0),
    Distribution(lambda random, dims: random.uniform(0.01, 1, dims), 1),
    Distribution(lambda random, dims: random.uniform(1, 2, dims), 1),
)


def random_samples(graph: Graph, distribution: Distribution) -> Iterator[Arrays]:
    """Samples of batch 1, without end. State is left out."""
    random = np.random.default_rng(0)
    readers = {value: list(_final_readers(value)) for value in graph.feeds if value.label not in graph.state}
    while True:
        yield {
            value.label: np.asarray(_drawn(random, distribution, value, uses), value.element)
            for value, uses in readers.items()
        }


def _drawn(random: Generator, distribution: Distribution, value: Value, readers: list[Node]) -> Array:
    dims = at_batch(value.dims, 1)
    if counts := [count for node in readers if (count := _index_count(node))]:
        return random.integers(0, min(counts), dims)
    if value.element.itemsize == 1:  # pixels, or truth values
        return random.integers(0, 2 if value.element.kind == "b" else 128, dims)
    if not value.is_float:
        return random.integers(distribution.least_integer, distribution.least_integer + 2, dims)
    if grid := next((node.attrs for node in readers if node.op_type == "FakeQuantize"), None):
        return np.asarray((random.uniform(0, 255, dims) - grid["zero_point"]) * grid["scale"])
    return distribution.reals(random, dims)


def _index_count(node: Node) -> int | None:
    """How many indices a node tells apart, if it reads indices."""
    if node.op_type == "Gather":
        return int(node.operands[0].dims[node.attrs["axis"]])
    return node.attrs["depth"] if node.op_type == "OneHot" else None


def _final_readers(start: Value) -> Iterator[Node]:
    """The nodes that compute with a value's elements, after any that only move them."""
    pending, seen = [start], {start}
    while pending:
        value = pending.pop()
        for node in value.readers:
            if node.op_type not in MOVERS or (node.op_type == "Gather" and node.operands[1] is value):
                yield node
            else:
                pending += [result for result in node.results if result not in seen]
                seen.update(node.results)
