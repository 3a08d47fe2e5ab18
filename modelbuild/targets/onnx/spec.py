"""The Onnx target's options."""

from modelbuild.base.frozen import frozen
from modelbuild.spec.kinds import BOOLEAN, choice, integer
from modelbuild.spec.options import option
from modelbuild.spec.precision import FP16, FP32, INT8_WEIGHTS, UINT8, Precision
from modelbuild.spec.target import TargetSpec

USUAL_OPSET = 17
SENTIS_OPSET = 15  # the newest that every release of Sentis documents


@frozen
class Options:
    precision: Precision = option(
        FP32, choice(FP32, FP16, INT8_WEIGHTS, UINT8), "the type of the weights; uint8 quantizes activations too"
    )
    opset: int | None = option(
        None,
        integer(13, 23),
        f"the ONNX operator set to write; by default {USUAL_OPSET}, unless the source's fused operators need more",
    )
    per_channel: bool = option(True, BOOLEAN, "for uint8: give each output channel its own weight scale")

    @property
    def for_sentis(self) -> bool:
        """Sentis imports no QDQ model, so a quantized file is for another runtime whatever its opset."""
        return (self.opset or USUAL_OPSET) <= SENTIS_OPSET and not self.precision.needs_calibration


SPEC = TargetSpec(
    "onnx",
    builder="Onnx",
    runtime="onnxruntime and Unity's Sentis",
    suffixes=(".onnx",),
    options=Options,
    variants={"Onnx": Options(), "Onnx 15": Options(opset=SENTIS_OPSET), "Onnx uint8": Options(UINT8)},
    dynamic_batch=lambda options: not options.precision.needs_calibration,
    loads_in_unity=True,
    keeps_dynamic_range=True,
)
