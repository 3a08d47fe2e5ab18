"""What an artifact costs to ship and to run, with a dynamic batch counted as 1."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelbuild.runtime.program import Operation, TensorInfo


@dataclass(frozen=True)
class Costs:
    """The first three are what a budget may bound."""

    bytes: int  # of the files that the runtime loads
    macs: int
    peak_memory: int  # the weights as stored, and the most bytes of tensors that are needed at once
    weight_bytes: int


def costs_of(
    operations: Sequence[Operation], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], size: int
) -> Costs:
    weight_bytes = sum(operation.weight_bytes for operation in operations)
    peak_memory = weight_bytes + _most_alive(operations, inputs, outputs)
    return Costs(size, sum(operation.macs for operation in operations), peak_memory, weight_bytes)


def _most_alive(operations: Sequence[Operation], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> int:
    """Measures peak memory. A tensor lives from its producer to its last consumer, and an output to the end."""
    consumers = Counter(name for operation in operations for name in operation.inputs)
    consumers.update(tensor.name for tensor in outputs)
    sizes = {tensor.name: _bytes(tensor) for tensor in inputs}
    alive = most = sum(sizes.values())
    for operation in operations:
        written = {tensor.name: _bytes(tensor) for tensor in operation.outputs}
        sizes |= written
        alive += sum(written.values())
        most = max(most, alive)
        consumers.subtract(operation.inputs)
        alive -= sum(sizes.pop(name, 0) for name in (*operation.inputs, *written) if not consumers[name])
    return most


def _bytes(tensor: TensorInfo) -> int:
    return abs(math.prod(tensor.shape)) * np.dtype(tensor.dtype).itemsize
