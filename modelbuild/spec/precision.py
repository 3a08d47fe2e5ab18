"""The precisions that targets offer, each with what the check allows it by default."""

import math
from collections.abc import Mapping
from typing import NamedTuple


class Precision(NamedTuple):
    """How an artifact stores and computes its numbers. `check.metrics.Tolerances` explains the last five fields."""

    name: str  # as users write it
    activations: str  # as NumPy names the type
    weights: str
    significand_bits: int | None  # that a runtime can be relied on to keep; None for integers
    limits: Mapping[str, float]
    limits_in_noise: Mapping[str, float]
    variation: float
    resolution: float
    loss: float

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def needs_calibration(self) -> bool:
        """Whether activations are quantized, so that each needs a range."""
        return not self.activations.startswith("float")


# Of fp32's 24 bits, 6 are left to long sums, which runtimes add up in different orders.
FP32 = Precision("fp32", "float32", "float32", 18, {"max_error": 1e-3}, {"max_error": 1e-3}, 1e-3, 2**-18, math.inf)
FP16 = Precision("fp16", "float32", "float16", 11, {"max_error": 3e-2}, {"min_cosine": 0.98}, 3e-3, 2**-14, 0.45)
UINT8 = Precision("uint8", "uint8", "uint8", None, {"min_cosine": 0.98}, {}, 0.02, 0.006, 0.45)
INT8 = UINT8._replace(name="int8", activations="int8", weights="int8")
UINT16 = UINT8._replace(name="uint16", activations="uint16")
INT8_WEIGHTS = UINT8._replace(name="int8-weights", activations="float32", weights="int8")

PRECISIONS: Mapping[str, Precision] = {
    precision.name: precision for precision in (FP32, FP16, UINT8, INT8, UINT16, INT8_WEIGHTS)
}
