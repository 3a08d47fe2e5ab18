"""What a model holds and costs, in one form for artifacts and source models. A dynamic batch counts as 1."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from modelbuild.base.frozen import frozen
from modelbuild.check.memory import most_alive
from modelbuild.runtime.program import Operation, Program, TensorInfo

_DEAREST_SHOWN = 5


@frozen
class Costs:
    """The first three are what a budget may bound."""

    bytes: int  # of the files that the runtime loads
    macs: int
    peak_memory: int  # the weights as stored, and the most bytes of tensors that are needed at once
    weight_bytes: int


@frozen
class Estimate:
    """The work of one run, by the target's cost model."""

    cost: int
    unit: str
    dearest: Sequence[Operation]


@frozen
class Summary:
    description: str
    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    memories: Sequence[tuple[TensorInfo, TensorInfo]]
    operations: Sequence[Operation]
    size: int  # of its files

    @classmethod
    def of(cls, program: Program, files: Sequence[Path]) -> Self:
        size = sum(path.stat().st_size for path in files)
        return cls(program.description, program.inputs, program.outputs, program.memories, program.operations(), size)

    @property
    def operators(self) -> dict[str, int]:
        """How often each occurs, the commonest first."""
        return dict(Counter(operation.type for operation in self.operations).most_common())

    @property
    def costs(self) -> Costs:
        inputs = [*self.inputs, *(fed for fed, _ in self.memories)]
        outputs = [*self.outputs, *(made for _, made in self.memories)]
        return costs_of(self.operations, inputs, outputs, self.size)

    @property
    def estimate(self) -> Estimate | None:
        costed = sorted((op for op in self.operations if op.cost), key=lambda op: op.cost, reverse=True)
        return Estimate(sum(op.cost for op in costed), costed[0].cost_unit, costed[:_DEAREST_SHOWN]) if costed else None

    def as_json(self) -> dict[str, Any]:
        return {
            "description": self.description,
            "inputs": [asdict(tensor) for tensor in self.inputs],
            "outputs": [asdict(tensor) for tensor in self.outputs],
            "memories": [{"input": asdict(fed), "output": asdict(made)} for fed, made in self.memories],
            **asdict(self.costs),
            "estimate": asdict(estimate) if (estimate := self.estimate) else None,
            "operators": self.operators,
            "falls_back": [operation.name for operation in self.operations if operation.falls_back],
            "operations": [asdict(operation) for operation in self.operations],
        }


def costs_of(
    operations: Sequence[Operation], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], size: int
) -> Costs:
    weight_bytes = sum(operation.weight_bytes for operation in operations)
    peak_memory = weight_bytes + most_alive(operations, inputs, outputs)
    return Costs(size, sum(operation.macs for operation in operations), peak_memory, weight_bytes)
