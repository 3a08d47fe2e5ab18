"""LiteRT's operators in core operators. Most are TensorFlow's under other names, and go to its readers."""

from modelbuild.frontends.tflite.readers import (  # noqa: F401 - importing them fills the table
    control,
    detection,
    elementwise,
    layers,
    mediapipe,
    movement,
    recurrent,
    renamed,
)
from modelbuild.frontends.tflite.readers.table import reads

__all__ = ["reads"]
