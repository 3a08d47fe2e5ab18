"""The quantization parameters of a whole tensor: one scale and one zero point."""

import math
from typing import NamedTuple, Self

import numpy as np

from modelbuild.graph import Node
from modelbuild.graph.operators.elementwise import STEPS

FEWEST_STEPS = 16  # for a signal that matters. With fewer, rounding alone can take its cosine below 0.99
_LEAST_SCALE = 2.0**-40  # a product of two stays a normal float32
_SLACK = 0.501  # steps


class PerTensorParams(NamedTuple):
    """Holds a FakeQuantize node's attributes. A quantized value `q` stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int
    element: str = "uint8"

    @classmethod
    def over(cls, low: float, high: float, element: str = "uint8") -> Self:
        """Covers a range and 0, to within half a step. A range of only 0 is widened to 1."""
        low, high = min(low, 0.0), max(high, 0.0)
        scale = max((high - low or 1.0) / STEPS[element], _LEAST_SCALE)
        return cls.of(scale, round(-low / scale), element)

    @classmethod
    def of(cls, scale: float, zero_point: int, element: str = "uint8") -> Self:
        return cls(float(np.float32(scale)), zero_point, element)

    @property
    def low(self) -> float:
        return -self.zero_point * self.scale

    @property
    def high(self) -> float:
        return (STEPS[self.element] - self.zero_point) * self.scale

    def holds(self, number: float) -> bool:
        return self.low - _SLACK * self.scale <= number <= self.high + _SLACK * self.scale

    def clamps_like(self, activation: Node) -> bool:
        """Tells whether saturating does all that a Relu or a Clip does."""
        low, high = clamp_of(activation)
        return low <= self.low + _SLACK * self.scale and self.high - _SLACK * self.scale <= high


def clamp_of(activation: Node) -> tuple[float, float]:
    """Returns the bounds of a Relu or a Clip."""
    return activation.attrs.get("low", 0.0), activation.attrs.get("high", math.inf)
