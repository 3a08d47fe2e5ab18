"""Unity Barracuda's `.nn` file."""

from modelbuild.base.errors import UsageError
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import mention
from modelbuild.spec.kinds import choice
from modelbuild.spec.options import option
from modelbuild.spec.precision import FP16, FP32, Precision
from modelbuild.spec.target import TargetSpec

_VERSIONS = ("3.0", "2.0", "1.0")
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


@frozen
class Options:
    version: str = option(
        None, choice(*_VERSIONS), "the oldest Barracuda to support; by default 3.0, or 1.0 for ML-Agents in fp32"
    )
    precision: Precision = option(FP32, choice(FP32, FP16), "the type of the weights; arithmetic stays float32")
    profile: str | None = option(
        None, choice("ml-agents"), "follow the conventions of the package that loads the model"
    )

    def __post_init__(self) -> None:
        half = self.precision == FP16
        if not self.version:  # ML-Agents 1.x ships 1.0
            object.__setattr__(self, "version", "1.0" if self.profile and not half else "3.0")
        if half and self.version != "3.0":
            raise UsageError(f"fp16 weights need Barracuda 3.0, and {mention('version')} is {self.version!r}")


SPEC = TargetSpec(
    "barracuda",
    builder="Barracuda",
    runtime="Unity's Barracuda",
    suffixes=(".nn",),
    options=Options,
    variants={f"Barracuda {version}": Options(version) for version in _VERSIONS},
    dynamic_batch=lambda options: True,
    frontend_options=lambda options: _ML_AGENTS if options.profile else {},
    loads_in_unity=True,
)
