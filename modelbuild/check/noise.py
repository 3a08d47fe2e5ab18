"""A precision's own noise: how far rounding alone moves each element of a model's outputs.

The float graph is run beside a twin that rounds. For uint8 the twin is the QDQ graph that the artifact was written
from. For int8 weights it is the float graph with the weights and the inputs of its products rounded. Otherwise it is
the float graph with each weight and each result rounded.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap

import numpy as np
from numpy.random import Generator

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.check.expected import Expected
from modelbuild.check.input_ranges import certain
from modelbuild.check.near_ties import MOVERS
from modelbuild.check.random_inputs import Between
from modelbuild.check.references.core import GraphReference, unchanged
from modelbuild.graph import Builder, Graph, Node, Value
from modelbuild.graph.operators.elementwise import STEPS
from modelbuild.graph.table import OPERATORS, RANDOM
from modelbuild.lowering.narrow_weights import encoding_of, weights_of
from modelbuild.spec.precision import INT8_WEIGHTS, Precision

_STEPS = STEPS["uint8"]
_MASK = -9000.0  # models add -10,000 or less
_LARGEST_ROUNDED = 1e30
_DITHER = 0.01  # enough to change how every tensor rounds, and too little to change what the model sees
_JITTER = 0.02  # of a step: it turns a few roundings the other way, as a runtime's arithmetic does
_MOST_PASSES, _FEWEST_PASSES, _MOST_CALLS = 16, 2, 128
_MOST_ROWS, _LARGEST_ROW = 16, 4096
# A target may compute these in several steps, as it may any composite, and round after each.
_IN_STEPS = ("Gelu", "GRU", "InstanceNormalization", "LayerNormalization", "LogSoftmax", "LRN", "LSTM", "Softmax")
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "LSTMCell", "GRUCell")


def noise_passes(expected: Expected, graph: Graph, qdq: Graph | None, precision: Precision) -> Iterator[Arrays]:
    """Yields the mean square of each element's noise: on the reference's inputs, then on ones that differ slightly.

    Each array has a first axis of `rows_for` its output.
    """
    names = [value.label for value in graph.fetches if value.is_float]
    names += [name for name in graph.state.values() if name not in names]
    random, count = np.random.default_rng(0), expected.counts[1]

    def runs(alter: Callable[[Arrays], Arrays]) -> Iterator[tuple[Arrays, Arrays]]:
        states: tuple[Arrays, Arrays] = {}, {}
        for call in expected.calls():
            feeds = alter(call.feeds)
            pair = exact.run(feeds | states[0]), twin.run(feeds | states[1])
            for state, results in zip(states, pair, strict=True):
                state.update({fed: results[made] for fed, made in graph.state.items()})
            yield {name: unmasked(result) for name, result in pair[0].items()}, pair[1]

    ranges = {value.label: certain(value) for value in (graph if qdq is None else qdq).feeds}
    steps = {name: (ends.high - ends.low) / _STEPS for name, ends in ranges.items() if isinstance(ends, Between)}
    least = {value.label: _step_of(value) ** 2 / 12 for value in (() if qdq is None else qdq.fetches)}
    dithered = partial(_dithered, random, steps)
    errors = partial(_rounding_errors, bits) if (bits := precision.significand_bits) else _differences
    try:
        exact = GraphReference(graph, names)
        rounding = _rounding_in_products if precision == INT8_WEIGHTS else _rounding(precision)
        if qdq is None:
            twin = GraphReference(graph, names, rounding)
        else:
            has_token_ids = not all(value.is_float for value in qdq.feeds)
            twin = GraphReference(qdq, names, _jittered if has_token_ids else unchanged)
        # Where the reference allows for the twin's error on its own inputs, only what changes in that is noise.
        allowed = list(runs(dict)) if expected.quantizing_errors is not None else None
        for index in range(min(max(_MOST_CALLS // count, _FEWEST_PASSES), _MOST_PASSES)):
            pairs = runs(dithered if index or allowed else dict)
            squares = _mean_squares(map(_change, allowed, pairs) if allowed else starmap(errors, pairs), count)
            yield {name: np.maximum(found, least.get(name, 0)) for name, found in squares.items()}
    except ModelError:  # the twin is too large, or an index that is computed in floats has left its table
        return


def _step_of(output: Value) -> float:
    """Finds the step that an output is rounded to. A runtime may round it the other way, however steady it is."""
    while (node := output.made_by("Identity", "Reshape", "Transpose")) is not None:
        output = node.operands[0]
    node = output.made_by("FakeQuantize")
    return 0.0 if node is None else float(node.attrs["scale"])


def _differences(one: Arrays, other: Arrays) -> Arrays:
    return {name: finite_difference(one[name], other[name]) for name in one}


def _rounding_errors(bits: int, exact: Arrays, rounded: Arrays) -> Arrays:
    """Counts an error as at least that of one typical rounding. In a steady element, two may cancel on every pass."""
    typical = {name: finite_difference(exact[name], np.zeros(())) * 2.0**-bits / np.sqrt(12) for name in exact}
    errors = _differences(exact, rounded)
    return {name: np.where(error, np.maximum(abs(error), abs(typical[name])), 0) for name, error in errors.items()}


def _change(before: tuple[Arrays, Arrays], after: tuple[Arrays, Arrays]) -> Arrays:
    """Measures how the twin's error changed. Where the twin clips, the error follows the signal, which is no noise."""
    exact, rounded = map(_differences, before, after)
    return {name: np.minimum(np.abs(rounded[name] - exact[name]), np.abs(rounded[name])) for name in exact}


def unmasked(tensor: Array) -> Array:
    """Puts NaN in place of a mask's huge negative numbers, beside which the other scores would not count."""
    is_masked = tensor <= _MASK
    return np.where(is_masked, np.nan, tensor) if is_masked.any() and abs(tensor.max()) < -_MASK / 10 else tensor


def finite_difference(one: Array, other: Array) -> Array:
    """Subtracts in float64, and gives 0 wherever either side is NaN or infinite."""
    with np.errstate(invalid="ignore"):
        difference = np.subtract(one, other, dtype=np.float64)
    return np.where(np.isfinite(difference), difference, 0)


def rows_for(count: int, size: int) -> int:
    # A small output's few samples are kept apart, since a classifier's noise differs widely between them.
    return count if count <= _MOST_ROWS and size <= _LARGEST_ROW else 1


def _mean_squares(errors: Iterator[Arrays], count: int) -> Arrays:
    # An element with no error, such as a ReLU's zero, may just have been lucky, so it counts as a typical one.
    totals: Arrays = {}
    for index, each in enumerate(errors):
        for name, error in each.items():
            rows, squares = rows_for(count, error.size), np.square(error)
            total = totals.setdefault(name, np.zeros((rows, *error.shape)))
            total[index % rows] += np.where(squares, squares, squares.sum() / max(squares.size, 1)) * (rows / count)
    return totals


def _dithered(random: Generator, steps: Mapping[str, float], feeds: Arrays) -> Arrays:
    """Shrinks each float a little, and moves it by up to a step, since a faint input must round otherwise too."""

    def dithered(name: str, tensor: Array) -> Array:
        shrinking, shift = random.random((2, *tensor.shape), np.float32)
        return np.asarray(tensor * (1 - _DITHER * shrinking) + steps.get(name, 0) * (shift - 0.5))

    return {name: dithered(name, tensor) if tensor.dtype.kind == "f" else tensor for name, tensor in feeds.items()}


def _jittered(g: Builder, node: Node, operands: list[Value]) -> Sequence[Value]:
    """Moves what is about to be quantized by a sliver of a step, anew on each run. Integers cannot be dithered."""
    if node.op_type == "FakeQuantize":
        reach = _JITTER * node.attrs["scale"]
        operands = [g.Add(operands[0], g.RandomUniformLike(operands[0], low=-reach, high=reach, seed=1))]
    return unchanged(g, node, operands)


def _rounding(precision: Precision) -> Callable[[Builder, Node, list[Value]], list[Value]]:
    """Makes a rewrite that rounds a node's weights and results."""
    weights: dict[Value, Value] = {}

    def rounded(g: Builder, x: Value, lost_bits: int = 0) -> Value:
        if bits := precision.significand_bits:
            return _to_bits(g, x, bits - lost_bits)
        return _to_steps(g, x, STEPS.get(precision.activations, _STEPS))

    def operand(g: Builder, node: Node, x: Value) -> Value:
        in_integers = precision.needs_calibration
        is_weight = x.is_constant and (node.op_type in _WEIGHTED if in_integers else precision.weights != "float32")
        if not x.is_float or not ((x.producer is None and not x.is_constant) or (is_weight and x.rank > in_integers)):
            return x
        if x not in weights:
            weights[x] = g.constant(_stored(x.array, precision)) if is_weight else rounded(g, x)
        return weights[x]

    def rewrite(g: Builder, node: Node, operands: list[Value]) -> list[Value]:
        results = unchanged(g, node, [operand(g, node, x) for x in operands])
        if precision.weights == "float16" and node.op_type in ("Sigmoid", "Softmax"):
            results = [g.Sub(g.Add(results[0], 0.5), 0.5)]  # a probability underflows in steps of 2 ** -24
        computes = node.op_type not in MOVERS and node.op_type not in RANDOM
        lost_bits = 2 if node.op_type in _IN_STEPS or OPERATORS[node.op_type].body else 0
        return [rounded(g, result, lost_bits) if computes and result.is_float else result for result in results]

    return rewrite


def _rounding_in_products(g: Builder, node: Node, operands: list[Value]) -> Sequence[Value]:
    """Rounds each channel of a node's weights to 8 bits, and the input that they multiply, as runtimes do."""
    for position, axis in weights_of(node):
        weight, own = operands[position].array, encoding_of(node.operands[position])
        if own is None or own.bits > 8:
            operands[position] = g.constant(_stored(weight, INT8_WEIGHTS, axis))
        if position == 1:
            # A dynamic-range source may take one range for the whole input.
            by_rows = node.op_type in ("Gemm", "MatMul") and not (own and own.dynamic)
            operands[0] = _to_steps(g, operands[0], _STEPS, [-1] if by_rows else None)
    return unchanged(g, node, operands)


def _stored(weight: Array, precision: Precision, axis: int | None = None) -> Array:
    """Rounds a weight's digits, but keeps its range: a weight that the precision cannot hold is no noise."""
    if precision.significand_bits:
        fraction, exponent = np.frexp(weight)
        return np.asarray(np.ldexp(fraction.astype(np.float16).astype(np.float32), exponent))
    others = tuple(other for other in range(weight.ndim) if other != axis)
    step = 2 * np.abs(weight).max(others, keepdims=True, initial=0) / _STEPS
    with np.errstate(all="ignore"):
        return np.where((step > 0) & (step < np.inf), np.rint(weight / step) * step, weight)


def _to_bits(g: Builder, x: Value, bits: int) -> Value:
    """Rounds by Veltkamp's splitting."""
    scaled = g.Mul(x, 2.0 ** (24 - bits) + 1)
    return g.Where(g.Less(g.Abs(x), _LARGEST_ROUNDED), g.Sub(scaled, g.Sub(scaled, x)), x)


def _to_steps(g: Builder, x: Value, steps: int, axes: Sequence[int] | None = None) -> Value:
    """Rounds to that many steps over the tensor's own extremes, or over those along some axes."""
    axes = axes or range(x.rank)
    step = g.Div(g.Sub(g.Max(g.ReduceMax(x, axes=axes), 0.0), g.Min(g.ReduceMin(x, axes=axes), 0.0)), float(steps))
    usable = g.And(g.Greater(step, 0.0), g.Less(step, _LARGEST_ROUNDED))
    return g.Where(usable, g.Mul(g.Round(g.Div(x, step)), step), x)
