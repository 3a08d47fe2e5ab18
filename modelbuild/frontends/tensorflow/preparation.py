"""Freeze: a SavedModel or a Keras file becomes one frozen GraphDef, which the frontend reads without TensorFlow."""

from pathlib import Path

from modelbuild.frontends.tensorflow.freezing.frozen import freeze
from modelbuild.frontends.tensorflow.freezing.loading import load


def prepare(source: Path, frozen: Path, signature: str | None) -> None:
    """Write the frozen graph, whose inputs and outputs are named by the signature's keys."""
    frozen.write_bytes(freeze(load(source, signature)).SerializeToString())
