"""The Barracuda releases that a file can be written for, and the first to have each layer."""

from enum import IntEnum

from modelbuild.targets.barracuda.model import Activation, Type


class Release(IntEnum):
    V1 = 1
    V2 = 2
    V3 = 3

    @classmethod
    def named(cls, version: str) -> "Release":
        return {release.version: release for release in cls}[version]

    @property
    def version(self) -> str:
        """As the `version` option spells it."""
        return f"{self.value}.0"


_TYPES_OF_V2 = (
    Type.ArgMax, Type.ArgMin, Type.Conv3D, Type.Dense3, Type.LSTM, Type.MatMul, Type.Sign, Type.Tile,
    Type.TopKIndices, Type.TopKValues, Type.Where,
)  # fmt: skip
_ACTIVATIONS_OF_V2 = (
    Activation.Acos, Activation.Acosh, Activation.Asin, Activation.Asinh, Activation.Atan, Activation.Atanh,
    Activation.Cos, Activation.Cosh, Activation.Round, Activation.Sin, Activation.Sinh, Activation.Softplus,
    Activation.Tan,
)  # fmt: skip
_ACTIVATIONS_OF_V3 = (Activation.Erf, Activation.HardSigmoid)


def first_release(kind: Type | Activation) -> Release:
    """Before this release the layer throws or, worse, copies its input."""
    if isinstance(kind, Type):
        return Release.V2 if kind in _TYPES_OF_V2 else Release.V1
    if kind in _ACTIVATIONS_OF_V3:
        return Release.V3
    return Release.V2 if kind in _ACTIVATIONS_OF_V2 else Release.V1
