"""The options of the NetDef builder."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from modelbuild.errors import UsageError


@dataclass(frozen=True)
class Options:
    runtime: str = "cpu"
    precision: str = "fp32"
    version: str = "1.1"
    obfuscate: bool = False
    winograd: int = 0

    def __post_init__(self) -> None:
        if self.gpu and self.quantized:
            raise UsageError('MACE runs uint8 on the CPU only. Use runtime="cpu", or precision="fp16" for the GPU.')

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        """The emitter's own options. The builder's others are the quantizer's."""
        return cls(**{field.name: given[field.name] for field in fields(cls) if field.name in given})

    @property
    def gpu(self) -> bool:
        return self.runtime == "gpu"

    @property
    def quantized(self) -> bool:
        return self.precision == "uint8"
