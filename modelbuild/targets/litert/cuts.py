"""A LiteRT artifact cut after its operators."""

from collections.abc import Iterator
from pathlib import Path

from modelbuild.formats.protobuf import wire
from modelbuild.formats.tflite import reading
from modelbuild.targets.litert.contents import Contents
from modelbuild.targets.protocol import runs_of


def cuts(path: Path, most: int | None = None) -> Iterator[tuple[str, bytes]]:
    """Yields each operator's name, and the model that ends with it. Of several signatures, the first is cut."""
    contents = Contents(reading.read(wire.mapped(path)))
    for run in runs_of(contents.operators, most):
        yield contents.tensors[run[-1].outputs[0]].name, contents.ending_in(run)
