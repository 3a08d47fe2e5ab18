"""LiteRT's .tflite file, for a phone's CPU or GPU."""

from modelbuild.base.errors import UsageError
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import mention
from modelbuild.spec.kinds import choice
from modelbuild.spec.options import option
from modelbuild.spec.precision import FP16, FP32, INT8, INT8_WEIGHTS, Precision
from modelbuild.spec.target import TargetSpec


@frozen
class Options:
    precision: Precision = option(
        FP32, choice(FP32, FP16, INT8, INT8_WEIGHTS), "the type of the weights; int8 quantizes activations too"
    )
    runtime: str = option("cpu", choice("cpu", "gpu"), "the processor that LiteRT runs the model on")

    def __post_init__(self) -> None:
        if self.gpu and self.precision.needs_calibration:
            raise UsageError(
                f"LiteRT's GPU computes in floats. Use {mention('runtime', 'cpu')} for int8, "
                f"or {mention('precision', 'int8-weights')} for the GPU."
            )

    @property
    def gpu(self) -> bool:
        return self.runtime == "gpu"


SPEC = TargetSpec(
    "litert",
    builder="LiteRT",
    runtime="LiteRT, formerly TensorFlow Lite",
    suffixes=(".tflite",),
    options=Options,
    variants={"LiteRT CPU": Options(), "LiteRT GPU": Options(runtime="gpu"), "LiteRT int8": Options(INT8)},
    dynamic_batch=lambda options: not options.gpu,
    rounds_unpredictably=lambda options: options.gpu,
    keeps_dynamic_range=True,
    has_signatures=True,
)
