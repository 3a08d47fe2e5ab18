"""A model cut after each of its layers, for finding the first that a device gets wrong."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from modelbuild import wire
from modelbuild.targets.barracuda.model import Type
from modelbuild.targets.barracuda.reader import read
from modelbuild.targets.barracuda.writer import write


def cuts(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each cut takes the whole model's inputs, memories among them, and has the one output."""
    model = read(wire.mapped(path))
    inputs = {**model.inputs, **{memory.input: memory.shape for memory in model.memories}}
    for count, layer in enumerate(model.layers, 1):
        if layer.type is not Type.Load:
            cut = replace(model, inputs=inputs, outputs=[layer.name], layers=model.layers[:count], memories=())
            yield layer.name, b"".join(write(cut))
