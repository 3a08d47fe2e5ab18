"""What the Reference stage hands to the Check stage: inputs, the right outputs, and where both came from."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal, NamedTuple, Self
from zipfile import ZipFile, ZipInfo

from modelbuild.base.arrays import Arrays
from modelbuild.base.frozen import frozen
from modelbuild.check.parts import Parts
from modelbuild.check.spool import read_tensors, write_tensors
from modelbuild.spec.precision import PRECISIONS, Precision

_ABOUT, _PARTS = "about.json", "parts"


@frozen
class Basis:
    """What computed the right outputs."""

    kind: Literal["source", "frontend", "qdq"]  # the user's file in its own framework, or a graph; "qdq" is only read
    description: str
    fallback: str | None = None  # why the source's framework was not used

    @property
    def notes(self) -> list[str]:
        caveat = f"the check compares with {self.description}, so a fault in reading the source would pass."
        return [f"{caveat} {self.fallback}"] if self.kind == "frontend" else []


class ReferenceCall(NamedTuple):
    """One run of a model, by the source's names and layouts."""

    feeds: Arrays
    results: Arrays


class Trial(NamedTuple):
    """Calls in order. Each takes its state, if the model has any, from the one before."""

    batch: int  # the size given to a dynamic batch
    calls: Iterable[ReferenceCall]


@frozen
class Expected:
    """The description of a file of trials. The calls stay in the file, and are read anew on each pass."""

    path: Path
    basis: Basis
    samples: str  # the option that gave the inputs, or "random"
    counts: Mapping[int, int]  # the number of calls for each batch size
    random_outputs: Sequence[str]
    precision: Precision  # that the reference itself computes in
    channels_last: bool  # where the source's images keep their classes
    constant_outputs: Sequence[str] = ()
    samples_differ: bool = False  # enough for the outputs to be expected to differ too
    dynamic_range: bool = False  # whether the source has products that round their inputs at run time
    # Where the right outputs allow for what quantizing costs: the least relative size of that on any input, by output.
    quantizing_errors: Mapping[str, float] | None = None

    def calls(self, batch: int = 1) -> Iterator[ReferenceCall]:
        with ZipFile(self.path) as archive, archive.open(str(batch)) as member:
            records = read_tensors(member)
            yield from map(ReferenceCall, records, records)

    def parts(self) -> Parts:
        with ZipFile(self.path) as archive, archive.open(_PARTS) as member:
            return Parts(*read_tensors(member))

    def seal(self, parts: Parts) -> None:
        """Adds this description and the outputs' parts to the file that `write_trials` wrote."""
        about = asdict(self) | {"precision": self.precision.name}
        del about["path"]
        with ZipFile(self.path, "a") as archive:
            archive.writestr(ZipInfo(_ABOUT), json.dumps(about))
            with archive.open(ZipInfo(_PARTS), "w", force_zip64=True) as member:
                for tensors in parts:
                    write_tensors(member, tensors)

    @classmethod
    def read(cls, path: Path) -> Self:
        with ZipFile(path) as archive:
            about = json.loads(archive.read(_ABOUT))
        counts = {int(batch): count for batch, count in about["counts"].items()}
        about["precision"] = PRECISIONS[about["precision"]]
        return cls(**about | {"path": path, "basis": Basis(**about["basis"]), "counts": counts})


def write_trials(path: Path, trials: Iterable[Trial]) -> dict[int, int]:
    """Writes each call as it comes, and returns the number of calls for each batch size."""
    counts = {}
    with ZipFile(path, "w") as archive:
        for batch, calls in trials:
            counts[batch] = 0
            with archive.open(ZipInfo(str(batch)), "w", force_zip64=True) as member:
                for call in calls:
                    write_tensors(member, call.feeds)
                    write_tensors(member, call.results)
                    counts[batch] += 1
    return counts
