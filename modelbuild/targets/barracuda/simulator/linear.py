"""Matrix products, and the LSTM layer."""

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.runtime.kernels.activations import sigmoid
from modelbuild.targets.barracuda.model import Layer, Type
from modelbuild.targets.barracuda.simulator.axes import bounded, image, matrix, vector
from modelbuild.targets.barracuda.simulator.table import simulates

# For each rank, the order of N, H, W and C that puts a stack of matrices in the last two axes.
_STACK_ORDERS = {2: (1, 2, 0, 3), 3: (1, 0, 3, 2), 4: (0, 3, 1, 2)}
_DEEPEST_WITHOUT_DRIFT = 2**15  # up to here, equal terms drift by less than 4e-4


def product_shape(a: Array, b: Array) -> Shape:
    require(a.shape[-1] == b.shape[-2], f"rows of {a.shape[-1]} meet columns of {b.shape[-2]}, expected equal lengths")
    return bounded((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


def _product(a: Array, b: Array) -> Array:
    # Barracuda adds one term after another. That is slow to follow, and shows only in a very deep product.
    shape = product_shape(a, b)
    if a.shape[-1] <= _DEEPEST_WITHOUT_DRIFT:
        return np.asarray(a @ b)
    result = np.zeros(shape, np.float32)
    for column, row in zip(np.moveaxis(a[..., None], -2, 0), np.moveaxis(b[..., None, :], -3, 0), strict=True):
        result += column * row
    return result


def _stack(x: Array, rank: int) -> Array:
    stack = image(x).transpose(_STACK_ORDERS[rank])
    if any(size != 1 for size in stack.shape[: 4 - rank]):
        raise ModelError(f"{list(image(x).shape)} is not a tensor of rank {rank}")
    return stack


def unstack(stack: Array, rank: int) -> Array:
    return stack.transpose(np.argsort(_STACK_ORDERS[rank]).tolist())


def _guessed_rank(x: Array) -> int:
    _, height, width, _ = image(x).shape
    if height > 1 or width > 1:
        raise ModelError(f"no rank is stated for an operand of {list(image(x).shape)}, and a guess is not simulated")
    return 2


def stacks_of(layer: Layer, a: Array, b: Array) -> tuple[Array, Array, int]:
    """Returns a MatMul's operands as stacks of matrices, and the rank of its result."""
    rank_a, rank_b = layer.pool or (_guessed_rank(a), _guessed_rank(b))
    return _stack(a, rank_a), _stack(b, rank_b), max(rank_a, rank_b)


@simulates(Type.Dense)
def dense(layer: Layer, x: Array, weights: Array, bias: Array) -> Array:
    return np.asarray(_product(matrix(x), matrix(weights)) + vector(bias, matrix(weights).shape[1]))


@simulates(Type.Dense3)
def dense3(layer: Layer, x: Array, weights: Array, bias: Array) -> Array:
    return unstack(_product(_stack(x, 3), matrix(weights)) + vector(bias, weights.shape[-1]), 3)


@simulates(Type.MatMul)
def matmul(layer: Layer, a: Array, b: Array) -> Array:
    a, b, rank = stacks_of(layer, a, b)
    return unstack(_product(a, b), rank)


@simulates(Type.LSTM)
def lstm(layer: Layer, x: Array, hidden: Array, cell: Array, *datasets: Array) -> Array:
    # The datasets are input weights, recurrent weights, input biases and recurrent biases, four gates of each.
    require(len(datasets) == 16, f"the weights are in {len(datasets)} datasets, expected 16")
    weights, recurrent, *biases = (np.hstack(list(map(matrix, datasets[at : at + 4]))) for at in range(0, 16, 4))
    hidden, cell = matrix(hidden), matrix(cell)
    steps = []
    for features in _stack(x, 3)[0]:
        gates = _product(features, weights) + _product(hidden, recurrent) + sum(biases)
        admit, emit, keep, candidate = np.split(gates, 4, axis=1)
        cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(candidate)
        hidden = sigmoid(emit) * np.tanh(cell)
        steps.append(hidden)
    return np.stack(steps)[..., None]
