"""MACE's minima and maxima, which treat NaN in several ways.

The CPU's `std::min` and `std::max` return their first operand if either is NaN. NEON returns the NaN. The GPU's `fmin`
and `fmax` return the other operand.
"""

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.targets.netdef.simulator.context import KernelContext

LARGEST = np.finfo(np.float32).max
_LANES = 4


def pairwise(op: KernelContext, extreme: np.ufunc, a: Array, b: Array) -> Array:
    """Computes `np.fmin` or `np.fmax`, of operands in the order that the kernel passes them."""
    return np.asarray(extreme(a, b) if op.on_gpu else np.where(b < a if extreme is np.fmin else b > a, b, a))


def along(op: KernelContext, extreme: np.ufunc, x: Array, axes: tuple[int, ...]) -> Array:
    """Computes reduce's MIN or MAX. The CPU starts from the first element, and the GPU from a finite number."""
    result: Array = extreme.reduce(x, axes, keepdims=True)
    if op.on_gpu:
        result = extreme(result, LARGEST if extreme is np.fmin else -LARGEST)
    return pairwise(op, extreme, x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))], result)


def clamped(op: KernelContext, x: Array, high: float) -> Array:
    """Clamps to `[0, high]`. The last elements, which fill no NEON vector, lose a NaN."""
    result: Array = np.clip(x, 0, high) + 0.0  # which leaves no negative zero
    if op.on_gpu:
        result = np.fmax(result, 0)
    elif tail := x.size % _LANES:
        result.flat[-tail:] = np.nan_to_num(result.flat[-tail:], nan=high if high < np.inf else 0, posinf=np.inf)
    return result
