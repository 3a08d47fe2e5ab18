"""Forms that the installed LiteRT runs on the CPU, but that an older release or the GPU refuses or gets wrong."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from modelbuild.base.errors import Fault
from modelbuild.formats.protobuf import wire
from modelbuild.formats.tflite import reading
from modelbuild.formats.tflite.model import Operator, Tensor
from modelbuild.targets.litert.spec import Options
from modelbuild.targets.litert.versions import version_of


def hazards(path: Path, options: Options) -> list[Fault]:
    return [
        Fault(subgraph.tensors[operator.outputs[0]].name, operator.name, reason)
        for subgraph in reading.read(wire.mapped(path)).subgraphs
        for operator in subgraph.operators
        if operator.outputs
        for reason in _reasons(operator, subgraph.tensors)
    ]


def _reasons(operator: Operator, tensors: Sequence[Tensor]) -> Iterator[str]:
    if operator.version < (needed := version_of(operator, tensors)):
        yield f"its version is {operator.version}, expected {needed}, so an older runtime may compute it wrongly"
