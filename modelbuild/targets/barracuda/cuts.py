"""A model cut after each of its layers, for finding the first that a device gets wrong."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from modelbuild.formats.protobuf import wire
from modelbuild.targets.barracuda.model import Type
from modelbuild.targets.barracuda.reader import read
from modelbuild.targets.barracuda.writer import write
from modelbuild.targets.protocol import runs_of


def cuts(path: Path, most: int | None = None) -> Iterator[tuple[str, bytes]]:
    """Yields the cuts. Each takes the whole model's inputs, memories among them."""
    model = read(wire.mapped(path))
    inputs = {**model.inputs, **{memory.input: memory.shape for memory in model.memories}}
    computing = [index for index, layer in enumerate(model.layers) if layer.type is not Type.Load]
    for run in runs_of(computing, most):
        outputs = [model.layers[index].name for index in run]
        cut = replace(model, inputs=inputs, outputs=outputs, layers=model.layers[: run[-1] + 1], memories=())
        yield outputs[-1], b"".join(write(cut))
