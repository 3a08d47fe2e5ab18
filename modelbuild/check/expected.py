"""What the Reference stage hands to the Check stage: inputs, the right outputs, and where both came from."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from modelbuild.arrays import Arrays


@dataclass(frozen=True)
class Basis:
    """What computed the right outputs."""

    kind: Literal["source", "frontend", "qdq"]  # the user's file in its own framework, or one of our graphs
    description: str
    fallback: str | None = None  # why the source's framework was not used

    @property
    def notes(self) -> list[str]:
        caveats = {
            "frontend": f"so a fault in reading the source would pass. {self.fallback}",
            "qdq": "so what quantizing costs is not measured. Give `samples` to compare with the float source.",
        }
        return [f"the check compares with {self.description}, {caveats[self.kind]}"] if self.kind in caveats else []


class Call(NamedTuple):
    """One run of a model, by the source's names and layouts."""

    feeds: Arrays
    results: Arrays


class Trial(NamedTuple):
    """Calls in order. Each takes its state, if the model has any, from the one before."""

    batch: int  # the size given to a free batch
    calls: Sequence[Call]


@dataclass(frozen=True)
class Expected:
    basis: Basis
    samples: str  # the option that gave the inputs, or "random"
    trials: Sequence[Trial]
    random_outputs: Sequence[str]
    precision: str  # that the reference itself computes in
    channels_last: bool  # where the source's images keep their classes

    def write(self, path: Path) -> None:
        arrays: Arrays = {}

        def stored(tensors: Arrays) -> dict[str, str]:
            """Tensor names are any text, so the archive's members are numbered."""
            keys = {name: str(len(arrays) + index) for index, name in enumerate(tensors)}
            arrays.update((keys[name], tensor) for name, tensor in tensors.items())
            return keys

        trials = [
            (batch, [(stored(feeds), stored(results)) for feeds, results in calls]) for batch, calls in self.trials
        ]
        about = json.dumps(asdict(replace(self, trials=())) | {"trials": trials})
        with path.open("wb") as file:
            np.savez(file, about=np.frombuffer(about.encode(), np.uint8), **arrays)  # type: ignore[arg-type]

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path) as archive:

            def loaded(keys: dict[str, str]) -> Arrays:
                return {name: archive[key] for name, key in keys.items()}

            about = json.loads(archive["about"].tobytes())
            trials = [Trial(batch, [Call(*map(loaded, call)) for call in calls]) for batch, calls in about["trials"]]
        return cls(**about | {"basis": Basis(**about["basis"]), "trials": trials})
