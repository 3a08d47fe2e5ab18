"""The outcome of a check, as a file and in words."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from modelbuild.base.amounts import sample_count
from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import Language, spoken_json
from modelbuild.check.expected import Basis
from modelbuild.check.metrics import Metrics, OutputLimits

T = TypeVar("T")

FORMAT = 1


@frozen
class Finding:
    """How one output fared."""

    figures: Metrics | None  # None if its shape is wrong
    problems: Sequence[str]
    near_ties: int = 0  # elements that differ only as far as `near_ties` allows, and so count as right


@frozen
class RanOn:
    """What ran the artifact."""

    kind: Literal["simulator", "runtime", "runner"]
    description: str


@frozen
class Verdict:
    artifact: str  # its format
    reference: Basis
    samples: Mapping[str, Any]  # their origin, their count and the batch sizes
    limits: OutputLimits
    outputs: Mapping[str, Finding] = field(default_factory=dict)
    not_compared: Mapping[str, str] = field(default_factory=dict)  # with the reason
    problems: Sequence[str] = ()  # of the artifact as a whole
    ran_on: RanOn | None = None  # None in a file that does not say
    weak: Sequence[str] = ()  # the reasons why the check shows little
    signature: str | None = None  # of the artifact, if this is about that one alone

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Returns one verdict for all the signatures of an artifact. Each output is called `signature/output`."""

        def keyed(entries: Callable[[Self], Mapping[str, T]]) -> dict[str, T]:
            return {f"{part.signature}/{name}": entry for part in parts for name, entry in entries(part).items()}

        least_sure = max(parts, key=lambda part: (part.reference.kind != "source", part.samples["origin"] == "random"))
        return replace(
            least_sure,
            samples={**least_sure.samples, "count": sum(part.samples["count"] for part in parts)},
            outputs=keyed(lambda part: part.outputs),
            not_compared=keyed(lambda part: part.not_compared),
            problems=[f"{part.signature}: {problem}" for part in parts for problem in part.problems],
            weak=[f"{part.signature}: {reason}" for part in parts for reason in part.weak],
            signature=None,
        )

    @property
    def faults(self) -> list[str]:
        by_output = [(name, finding.problems) for name, finding in self.outputs.items() if finding.problems]
        return [*self.problems, *(f"output {name!r}: {'; '.join(problems)}" for name, problems in by_output)]

    @property
    def passed(self) -> bool:
        return not self.faults

    @property
    def shapes_only(self) -> bool:
        """Whether every output is random, so that a pass says nothing of the numbers."""
        return bool(self.not_compared) and self.outputs.keys() <= self.not_compared.keys()

    @property
    def outcome(self) -> str:
        if not self.passed:
            return "failed"
        return "the shapes are right, but no numbers were compared" if self.shapes_only else "passed"

    @property
    def summary(self) -> str:
        compared = "only shapes compared" if self.shapes_only else "compared"
        if self.ran_on and self.ran_on.kind == "runner":
            compared = f"run by `{self.ran_on.description}` and {compared}"
        return f"{compared} with {self.reference.description}, on {sample_count(self.samples)}"

    @property
    def notes(self) -> list[str]:
        """The reasons why the check shows little, but for those that the Reference step has already given."""
        return [reason for reason in self.weak if reason not in self.reference.notes]

    def as_json(self) -> dict[str, Any]:
        outputs = {
            name: {
                "passed": not finding.problems,
                **(asdict(finding.figures) if finding.figures else {}),
                "near_ties": finding.near_ties,
                "problems": finding.problems,
            }
            for name, finding in self.outputs.items()
        }
        verdict = {"format": FORMAT, "passed": self.passed, "shapes_only": self.shapes_only}
        entries = {name: entry for name, entry in asdict(self).items() if name != "signature" or entry}
        # A cache shares the file among all callers, so it has one language.
        return dict(spoken_json({**verdict, **entries, "outputs": outputs}, Language.KEYWORDS))

    def write(self, path: Path) -> None:
        path.write_bytes(json.dumps(self.as_json(), indent=2, allow_nan=False).encode() + b"\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            entries = json.loads(path.read_bytes())
            if (version := entries.pop("format")) != FORMAT:
                raise ModelError(f"{path}: check file format {version} needs a newer modelbuild")
            for derived in ("passed", "shapes_only"):
                entries.pop(derived, None)
            outputs = {name: _finding(**entry) for name, entry in entries["outputs"].items()}
            ran_on = entries.get("ran_on") and RanOn(**entries["ran_on"])
            return cls(**entries | {"reference": Basis(**entries["reference"]), "outputs": outputs, "ran_on": ran_on})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(f"{path}: not a modelbuild check file ({error!r}). Build the artifact again.") from error


def _finding(*, passed: bool, near_ties: int, problems: Sequence[str], **figures: Any) -> Finding:
    return Finding(Metrics(**figures) if figures else None, problems, near_ties)
