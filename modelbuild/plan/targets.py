"""Each target's builder name, files and own options. The first value of a choice is its default."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from modelbuild.errors import UsageError
from modelbuild.plan.kinds import BOOLEAN, choice, integer
from modelbuild.plan.options import Option, Options, Table


@dataclass(frozen=True)
class Target:
    name: str  # of its package in `modelbuild.targets`
    builder: str
    suffixes: tuple[str, ...]  # of the files that its runtime loads, the main one first
    options: Table  # each reaches the target's emitter as a keyword
    settle: Callable[[Options], Options] = lambda options: {}  # defaults that depend on other options; may refuse
    asks_frontend: Callable[[Options], Options] = lambda options: {}  # further keywords for the frontend stage


def precision(options: Options) -> str:
    """A target with no choice of precision is uint8."""
    return str(options.get("precision", "uint8"))


def _one_of(help: str, *values: str | int) -> Option:
    return Option(choice(*values), help, values[0])


def _settle_barracuda(options: Options) -> Options:
    half = options["precision"] == "fp16"
    version = options["version"] or ("1.0" if options["profile"] and not half else "3.0")  # ML-Agents 1.x ships 1.0
    if half and version != "3.0":
        raise UsageError(f"fp16 weights need Barracuda 3.0, and version is {version!r}")
    return {"version": version}


# Each applies only where the source has such a tensor.
_ML_AGENTS = {
    "optional_outputs": [
        *("action", "action_probs", "value_estimate", "continuous_actions", "discrete_actions"),
        *("deterministic_continuous_actions", "deterministic_discrete_actions", "recurrent_out"),
    ],
    "optional_constants": {"sequence_length": 1},
    "optional_state": {"recurrent_in": "recurrent_out"},
    "keep_constants": True,
}

_OBFUSCATE = Option(BOOLEAN, "replace the names of inner tensors and operators", False)
_NETDEF = Target(
    "netdef",
    "NetDef",
    (".pb", ".data"),
    {
        "runtime": _one_of("the processor that MACE runs it on", "cpu", "gpu"),
        "precision": _one_of("how numbers are stored", "fp32", "fp16", "uint8"),
        "version": _one_of("the MACE release to write for", "1.1", "1.0"),
        "obfuscate": _OBFUSCATE,
        "winograd": _one_of("the block size of Winograd convolutions on the GPU; 0 is none", 0, 2, 4),
    },
)
_BARRACUDA = Target(
    "barracuda",
    "Barracuda",
    (".nn",),
    {
        "version": Option(choice("3.0", "2.0", "1.0"), "the oldest Barracuda that must run it"),
        "precision": _one_of("how numbers are stored", "fp32", "fp16"),
        "profile": Option(choice("ml-agents"), "the conventions of the program that loads it"),
    },
    settle=_settle_barracuda,
    asks_frontend=lambda options: _ML_AGENTS if options["profile"] else {},
)
_HEXAGON = Target(
    "hexagon",
    "Hexagon",
    (".pb", ".data"),
    {"dsp_mode": Option(integer(0), "MACE's nnlib_graph_mode", 0), "obfuscate": _OBFUSCATE},
)
_ONNX = Target(
    "onnx",
    "Onnx",
    (".onnx",),
    {
        "precision": _one_of("how numbers are stored", "fp32", "fp16", "uint8"),
        "opset": Option(integer(13, 23), "the ONNX operator set to write", 17),
        "per_channel": Option(BOOLEAN, "for uint8: a weight scale for each output channel", True),
    },
)

TARGETS: Mapping[str, Target] = {target.name: target for target in (_NETDEF, _BARRACUDA, _HEXAGON, _ONNX)}
