"""ONNX with one EPContext node, which holds a context binary for one chip."""

from typing import Any

from modelbuild.base.frozen import frozen
from modelbuild.spec.kinds import Kind, Unfit, choice
from modelbuild.spec.options import option
from modelbuild.spec.precision import UINT8, UINT16, Precision
from modelbuild.spec.target import TargetSpec

COMPATIBILITY_KEY = "ep_compatibility_info.QNNExecutionProvider"  # in the metadata of every compiled file

# Each chip's `soc_model`. The provider is given the number, since it takes a name that it does not know for no chip.
SOC_MODELS = {
    "SM7325": 35,
    "SM8350": 30,
    "SM8450": 36,
    "SM8475": 42,
    "SM8550": 43,
    "SM8635": 68,
    "SM8650": 57,
    "SM8750": 69,
    "SM8850": 87,
    "SC8380XP": 60,
}
WITHOUT_FLOAT16 = frozenset({"SM7325", "SM8635"})  # the compiler refuses any arithmetic in float for these


def _soc(value: Any) -> str:
    for name, number in SOC_MODELS.items():
        if str(value).upper() in (name, str(number)):
            return name
    raise Unfit


_KNOWN = ", ".join(f"{name} ({number})" for name, number in SOC_MODELS.items())
_SOC = Kind(f"a chip's name or number: {_KNOWN}", _soc, metavar="CHIP")


@frozen
class Options:
    precision: Precision = option(UINT8, choice(UINT8, UINT16), "the type of the activations; weights have 8 bits")
    soc: str = option("SM8650", _SOC, "the chip to compile for")


SPEC = TargetSpec(
    "qnn",
    builder="Qnn",
    runtime="onnxruntime's QNN provider, on Qualcomm's HTP",
    suffixes=(".onnx",),
    options=Options,
    variants={"Qnn": Options(), "Qnn uint16": Options(UINT16)},
    narrows="onnx",
    compiler_options=("soc",),
    wider={UINT8: UINT16},
)
