"""The options of the NetDef builder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    runtime: str = "cpu"
    precision: str = "fp32"
    version: str = "1.1"
    obfuscate: bool = False
    winograd: int = 0

    @property
    def gpu(self) -> bool:
        return self.runtime == "gpu"

    @property
    def quantized(self) -> bool:
        return self.precision == "uint8"
