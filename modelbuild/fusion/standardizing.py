"""Finding (x - mean) / sqrt(variance + epsilon) by algebra, since it has too many spellings for patterns.

TensorFlow's `moments` corrects the mean of squared differences, Keras 3 subtracts the squared mean from the mean of
squares, and either may multiply out the brackets. Written as polynomials in x and its moments, they are all equal.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.fusion.forms import could_be_images
from modelbuild.fusion.normalizations import standardized
from modelbuild.graph import Builder, Graph, Node, Value

_ROUNDING = 1e-6  # relative; a mean may be a sum times a rounded reciprocal
_HIGHEST_DEGREE = 2


class _Term(NamedTuple):
    """Holds the powers of x, of its mean, and of its variance plus `epsilon`."""

    x: int = 0
    mean: int = 0
    variance: float = 0
    epsilon: float = 0


_Polynomial: TypeAlias = dict[_Term, Array]  # the coefficients broadcast against x

_ONE, _X, _MEAN, _VARIANCE = _Term(), _Term(x=1), _Term(mean=1), _Term(variance=1)


class _Average(NamedTuple):
    of: Value
    axes: Shape
    factor: int  # by which the result is larger than the mean


def fuse_standardizing(graph: Graph) -> bool:
    """Fuses instance and layer norms, and returns whether there was one."""
    averages = (average for node in graph if (average := _average(node)))
    return sum(_fused(graph, average.of, average.axes) for average in averages) > 0


def _average(node: Node) -> _Average | None:
    """Reads a mean, a sum or a pool of the whole image, which may go on from another over other axes."""
    x = node.operands[0]
    if node.op_type in ("ReduceMean", "ReduceSum"):
        axes = node.attrs["axes"]
    elif node.op_type == "AveragePool" and node.attrs["kernel_shape"] == x.dims[2:] and not any(node.attrs["pads"]):
        axes = tuple(range(2, x.rank))
    else:
        return None
    if not x.is_float or any(x.dims[axis] < 0 for axis in axes):
        return None
    factor = math.prod(x.dims[axis] for axis in axes) if node.op_type == "ReduceSum" else 1
    if x.producer and x.sole_consumer and (earlier := _average(x.producer)):
        return _Average(earlier.of, tuple(sorted({*earlier.axes, *axes})), earlier.factor * factor)
    return _Average(x, axes, factor)


def _fused(graph: Graph, x: Value, axes: Shape) -> bool:
    for value, polynomial in _polynomials(x, axes):
        epsilon = max((term.epsilon for term in polynomial), default=0)
        scaled, centring = (term._replace(variance=-0.5, epsilon=epsilon) for term in (_X, _MEAN))
        if epsilon <= 0 or polynomial.keys() - {_ONE} != {scaled, centring} or value.dims != x.dims:
            continue
        steps = _steps(x, value)
        inner = [node.result for node in steps[1:]]
        is_needed = any(each.is_graph_output() or set(each.consumers).difference(steps) for each in inner)
        if is_needed or not _cancel(polynomial[scaled], polynomial[centring]):
            return False
        g = Builder(graph, after=steps[0])
        g.sources = tuple(dict.fromkeys(source for node in reversed(steps) for source in node.sources))
        if (result := _normalized(g, x, axes, epsilon)) is None:
            return False
        result = g.Add(g.Mul(result, polynomial[scaled]), polynomial.get(_ONE, 0.0))
        g.replace(value, result)
        graph.prune(steps)
        return True
    return False


def _normalized(g: Builder, x: Value, axes: Shape, epsilon: float) -> Value | None:
    """Builds the norm. Where `x` is an image in another shape, as in a group norm, it is the image's."""
    image = reshape.operands[0] if (reshape := x.made_by("Reshape")) else x
    wide = [axis for axis, size in enumerate(x.dims) if size != 1]
    reduced = [axis for axis in wide if axis in axes]
    is_last = wide[len(wide) - len(reduced) :] == reduced
    if could_be_images(image) and is_last and math.prod(x.dims[axis] for axis in axes) == math.prod(image.dims[2:]):
        planes = standardized(g, image, (2, 3), epsilon)
        return planes and g.Reshape(planes, shape=x.dims)
    return standardized(g, x, axes, epsilon)


def _steps(x: Value, result: Value) -> list[Node]:
    """Returns the nodes that compute `result` from `x`, starting with the last."""
    steps: dict[Node, None] = {}
    pending = [result]
    while pending:
        value = pending.pop()
        if value is not x and value.producer and value.producer not in steps:
            steps[value.producer] = None
            pending += value.producer.operands
    return list(steps)


def _polynomials(x: Value, axes: Shape) -> Iterator[tuple[Value, _Polynomial]]:
    """Yields the values that follow from `x` and constants alone, and that can be written in its moments."""
    known: dict[Value, _Polynomial] = {x: {_X: np.ones(())}}
    pending = list(x.consumers)
    while pending:
        node = pending.pop()
        if node.result in known:
            continue
        polynomial = None
        if average := _average(node):
            if average.axes != axes:  # it may be the first of two stages
                pending += [later for later in node.result.consumers if _average(later)]
            elif average.of in known:
                polynomial = _mean(known[average.of], average.factor)
        elif all(value in known or value.is_constant for value in node.operands) and node.result.is_float:
            operands = [known[v] if v in known else {_ONE: v.array.astype(np.float64)} for v in node.operands]
            with np.errstate(all="ignore"):
                polynomial = _evaluated(node.op_type, *operands)
        if polynomial is not None and all(np.isfinite(factor).all() for factor in polynomial.values()):
            known[node.result] = polynomial
            pending += node.result.consumers
            yield node.result, polynomial


def _evaluated(op: str, *operands: _Polynomial) -> _Polynomial | None:
    match op, operands:
        case "Add", (a, b):
            return _sum([*a.items(), *b.items()])
        case "Sub", (a, b):
            return _sum([*a.items(), *((term, -factor) for term, factor in b.items())])
        case "Neg", (a,):
            return {term: -factor for term, factor in a.items()}
        case "Mul", (a, b):
            return _product(a, b)
        case "Div", (a, b):
            return (inverse := _power(b, -1)) and _product(a, inverse)
        case "Reciprocal", (a,):
            return _power(a, -1)
        case "Sqrt", (a,):
            return _power(a, 0.5)
        case "Relu", (a,) if a.keys() == {_VARIANCE} and (a[_VARIANCE] > 0).all():
            return a  # only rounding can make a variance negative
    return None


def _cancel(a: Array, b: Array) -> bool:
    return bool((np.abs(a + b) <= _ROUNDING * np.abs(a)).all())


def _sum(terms: Iterable[tuple[_Term, Array]]) -> _Polynomial:
    total: _Polynomial = {}
    for term, factor in terms:
        if term in total and _cancel(total[term], factor):
            del total[term]
        else:
            total[term] = total.get(term, 0) + factor
    return total


def _product(a: _Polynomial, b: _Polynomial) -> _Polynomial | None:
    terms = []
    for (one, first), (other, second) in itertools.product(a.items(), b.items()):
        x, mean, power = one.x + other.x, one.mean + other.mean, one.variance + other.variance
        epsilons = {term.epsilon for term in (one, other) if term.variance}
        if x + mean > _HIGHEST_DEGREE or abs(power) > 1 or len(epsilons) > 1:
            return None
        epsilon = epsilons.pop() if power else 0
        if power == 1 and epsilon:
            terms.append((_Term(x, mean), first * second * epsilon))
        terms.append((_Term(x, mean, power, 0 if power == 1 else epsilon), first * second))
    return _sum(terms)


def _power(a: _Polynomial, exponent: float) -> _Polynomial | None:
    """Raises a constant, a power of the variance, or the variance plus a number."""
    if a.keys() == {_ONE, _VARIANCE} and np.ptp(epsilon := np.ravel(a[_ONE] / a[_VARIANCE])) == 0:
        a = {_Term(variance=1, epsilon=epsilon.item(0)): a[_VARIANCE]}
    if len(a) != 1:
        return None
    ((term, factor),) = a.items()
    return None if term.x or term.mean else {term._replace(variance=term.variance * exponent): factor**exponent}


def _mean(a: _Polynomial, count: int) -> _Polynomial | None:
    """Averages each term, and multiplies by `count`. The mean of x * x is the variance plus the squared mean."""
    terms = []
    for term, factor in a.items():
        if np.size(factor) > 1 or term.variance:
            return None
        terms.append((_Term(mean=term.mean + term.x), factor * count))
        if term.x == _HIGHEST_DEGREE:
            terms.append((_VARIANCE, factor * count))
    return _sum(terms)
