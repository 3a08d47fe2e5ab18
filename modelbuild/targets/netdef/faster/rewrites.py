"""Operators that MACE lacks, in fewer and cheaper operators than their standard rewrites take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import split_evenly
from modelbuild.lowering.legalization import Action, standard_rewrite
from modelbuild.lowering.rewrites.recurrent import lstm_with_inputs_at_once
from modelbuild.targets.netdef import cost
from modelbuild.targets.netdef.cost_rates import RATES

# The normal distribution is sigmoid(x * P(x * x)). This P, highest power first, has the least largest error in Gelu.
_LOGIT = (3.61123396e-9, -2.66892869e-7, 7.93821973e-6, -1.10480323e-4, -6.6259968e-5, 0.072668567, 1.59576843)
_KALDI_GATES = (0, 2, 3, 1)  # i, f, c and o, among the core LSTM's
_OPERATORS_SAVED = 6  # by LSTMNonlinear in each step, beside the products


def gelu(x: Value, *, approximate: str) -> Action:
    return _gelu_by_sigmoid if approximate == "none" else standard_rewrite("Gelu")


def _gelu_by_sigmoid(g: Builder, x: Value, **_: str) -> Value:
    """Approximates Gelu within 7e-8, in 16 operators where the formula for Erf takes 24."""
    square = g.Mul(x, x)
    logit = g.Add(g.Mul(square, _LOGIT[0]), _LOGIT[1])
    for coefficient in _LOGIT[2:]:
        logit = g.Add(g.Mul(logit, square), coefficient)
    return g.Mul(x, g.Sigmoid(g.Mul(x, logit)))


def lstm(
    x: Value, weight: Value, recurrence: Value, bias: Value, hidden: Value, cell: Value, *_: Value, **__: bool
) -> Action:
    """Chooses between a product for each gate of each step, and one for the inputs of all the steps."""
    (steps, batch, features), size = x.dims, recurrence.dims[2]
    step = _product_cost(batch, size, 4 * size) - _OPERATORS_SAVED * RATES["operator"]
    at_once = _product_cost(steps * batch, features, 4 * size) + steps * step
    is_cheaper = at_once < steps * 4 * _product_cost(batch, features + size, size)
    # LSTMNonlinear multiplies the cell state by its peepholes, and zeros would make NaN of an infinity.
    is_finite = cell.is_constant and np.isfinite(cell.array).all()
    return _lstm_by_kernel if is_cheaper and is_finite else standard_rewrite("LSTM")


def _product_cost(rows: int, depth: int, columns: int) -> int:
    return cost.instructions(
        cost.Call("MatMul", [(rows, depth), (columns, depth)], [(rows, columns)], {"transpose_b": 1})
    )


def _lstm_by_kernel(
    g: Builder, x: Value, weight: Value, recurrence: Value, bias: Value, *rest: Value, **attrs: Any
) -> list[Value]:
    """Gives the gates of each step to Kaldi's LSTMNonlinear, in its order."""
    size = recurrence.dims[2]
    order = np.arange(4 * size).reshape(4, size)[list(_KALDI_GATES)].ravel()
    weight, recurrence = (g.Gather(matrix, order, axis=1) for matrix in (weight, recurrence))
    bias = g.Gather(bias, np.concatenate([order, order + 4 * size]), axis=1)

    def states(g: Builder, gates: Value, cell: Value) -> Sequence[Value]:
        both = g.LSTMNonlinear(g.Concat(gates, cell, axis=1), np.zeros((3, size), np.float32))
        return split_evenly(g, both, 1, 2)[::-1]

    return lstm_with_inputs_at_once(g, x, weight, recurrence, bias, *rest, states=states, **attrs)
