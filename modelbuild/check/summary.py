"""What a model holds and costs, in one form for artifacts and for source models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from modelbuild.check.costs import Costs, costs_of
from modelbuild.runtime.program import Operation, Program, TensorInfo


@dataclass(frozen=True)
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

    def as_json(self) -> dict[str, Any]:
        return {
            "description": self.description,
            "inputs": [asdict(tensor) for tensor in self.inputs],
            "outputs": [asdict(tensor) for tensor in self.outputs],
            "memories": [{"input": asdict(fed), "output": asdict(made)} for fed, made in self.memories],
            **asdict(self.costs),
            "operators": self.operators,
            "falls_back": [operation.name for operation in self.operations if operation.falls_back],
            "operations": [asdict(operation) for operation in self.operations],
        }
