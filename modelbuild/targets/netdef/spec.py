"""MACE's NetDef, for a phone's CPU or GPU."""

from modelbuild.base.errors import UsageError
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import mention
from modelbuild.spec.kinds import BOOLEAN, choice
from modelbuild.spec.options import option
from modelbuild.spec.precision import FP16, FP32, UINT8, Precision
from modelbuild.spec.target import TargetSpec


@frozen
class Options:
    runtime: str = option("cpu", choice("cpu", "gpu"), "the processor that MACE runs the model on")
    precision: Precision = option(
        FP32, choice(FP32, FP16, UINT8), "the type of the weights; uint8 quantizes activations too"
    )
    version: str = option("1.1", choice("1.1", "1.0"), "the MACE release to write for")
    obfuscate: bool = option(False, BOOLEAN, "hide the names of inner tensors, weights and operators")
    winograd: int = option(0, choice(0, 2, 4), "the block size of Winograd convolutions on the GPU; 0 turns them off")

    def __post_init__(self) -> None:
        if self.gpu and self.quantized:
            hint = f"Use {mention('runtime', 'cpu')}, or {mention('precision', 'fp16')} for the GPU."
            raise UsageError(f"MACE runs uint8 on the CPU only. {hint}")

    @property
    def gpu(self) -> bool:
        return self.runtime == "gpu"

    @property
    def quantized(self) -> bool:
        return self.precision.needs_calibration


SPEC = TargetSpec(
    "netdef",
    builder="NetDef",
    runtime="MACE",
    suffixes=(".pb", ".data"),
    options=Options,
    variants={"NetDef CPU": Options(), "NetDef GPU": Options("gpu"), "NetDef uint8": Options(precision=UINT8)},
    rounds_unpredictably=lambda options: options.gpu,
)
