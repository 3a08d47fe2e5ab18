"""The surveys, gathered by model so that the artifacts of each stand beside their source."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from modelbuild.base.frozen import frozen

STATUSES = ("failed", "unchecked", "weak", "passed")  # the worst first
_SHAPES = {"fp32": "full", "fp16": "half", "int8-weights": "weights"}  # any other quantizes activations too


@frozen
class Candidate:
    """One artifact of a model, or one signature of it."""

    name: str
    letter: str  # that stands for it in the model's plots
    survey: Mapping[str, Any]

    @property
    def label(self) -> str:
        return f"{self.survey['builder']}{' GPU' * self.survey['for_gpu']} {self.survey['precision']}"

    @property
    def shape(self) -> str:
        """The mark that stands for its precision."""
        return _SHAPES.get(self.survey["precision"], "integer")

    @property
    def relative_size(self) -> float:
        return float(self.survey["bytes"] / self.survey["source"]["bytes"])

    @property
    def layers(self) -> Sequence[Mapping[str, Any]]:
        """Those that can be compared with the source's, in the source's order."""
        return sorted(self.survey["by_layer"]["layers"], key=lambda layer: layer["position"])

    def worst_layers(self, most: int) -> list[Mapping[str, Any]]:
        """Returns the first layer outside the limits, if there is one, and then those that add the most error."""
        first_bad = self.survey["by_layer"]["first_bad"]
        return sorted(self.layers, key=lambda layer: (layer["name"] != first_bad, -layer["added_error"]))[:most]


@frozen
class Comparison:
    name: str  # of the model
    candidates: Sequence[Candidate]  # the largest first

    @property
    def source(self) -> Any:
        return self.candidates[0].survey["source"]

    @property
    def smallest(self) -> Candidate | None:
        """The smallest artifact that is within its limits."""
        return next((each for each in reversed(self.candidates) if each.survey["status"] != "failed"), None)


def read_comparisons(surveys: Sequence[Path], names: Sequence[str], models: Sequence[str]) -> list[Comparison]:
    """Returns the models in the order of their names. `names` and `models` have an entry for each survey."""
    by_model: dict[str, list[tuple[str, Any]]] = {}
    for path, name, model in zip(surveys, names, models, strict=True):
        by_model.setdefault(model, []).append((name, json.loads(path.read_bytes())))
    comparisons = []
    for model in sorted(by_model, key=_in_natural_order):
        ranked = sorted(by_model[model], key=lambda named: -named[1]["bytes"])
        candidates = [Candidate(name, _letter(rank), survey) for rank, (name, survey) in enumerate(ranked)]
        comparisons.append(Comparison(model, candidates))
    return comparisons


def statuses(candidates: Sequence[Candidate]) -> dict[str, int]:
    """Counts the artifacts that have each status, the worst first."""
    counts = Counter(candidate.survey["status"] for candidate in candidates)
    return {status: counts[status] for status in STATUSES if counts[status]}


def _in_natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


def _letter(rank: int) -> str:
    lap, index = divmod(rank, len(ascii_uppercase))
    return f"{ascii_uppercase[index]}{lap or ''}"
