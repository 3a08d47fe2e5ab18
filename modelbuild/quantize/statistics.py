"""All that calibration measured, and its text form, which under version control is the lock."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import LOCKING
from modelbuild.graph import Graph, Value
from modelbuild.quantize.exact import along
from modelbuild.quantize.fingerprints import fingerprints
from modelbuild.quantize.tensor_statistics import StatisticsByName, TensorStatistics
from modelbuild.quantize.tracing import is_traceable
from modelbuild.quantize.tuning.outcome import UNTUNED, Tuning

FORMAT = 2
MEAN_DIGITS, DEVIATION_DIGITS = 4, 3
RELOCK = f"Run {LOCKING}, and commit the lock."

_PREAMBLE = """\
# What calibration measured. `scons lock-models` writes this file; keep it in version control.
# Under each tensor, a line for each channel: low, high, mean, standard deviation.
"""
_ROW = f"%.6g %.6g %.{MEAN_DIGITS}g %.{DEVIATION_DIGITS}g"
_HEADING = re.compile(r"modelbuild-lock (\d+)")
_SETTING = re.compile(r"(samples|digest|method|preprocess|source|outputs) (.+)")
_TENSOR = re.compile(r'tensor (".*") (?:axis (\d+)|whole) ([0-9a-f]+)')
# Earlier releases skip these as comments.
_EXTREMES = re.compile(r"#\+ extremes (\S+ \S+)")
_TRIAL = re.compile(r"#\+ trial (.+)")


class Measurement(NamedTuple):
    name: str
    axis: int | None
    rows: list[list[float]]
    extremes: dict[int, list[float]]  # of the rows whose range was clipped to suit 8 bits

    @classmethod
    def of(cls, value: Value, entry: TensorStatistics, seen: TensorStatistics | None = None) -> Self:
        """Lists a tensor's statistics. `seen` has the extremes, where the ranges of `entry` may leave some out."""
        seen = seen or entry
        ends = np.stack([np.minimum(entry.low, seen.low).ravel(), np.maximum(entry.high, seen.high).ravel()], 1)
        clipped = np.flatnonzero((seen.low < entry.low) | (seen.high > entry.high)).tolist()
        axis = next((axis for axis, size in enumerate(entry.dims) if size > 1), None)
        rows = np.stack([array.ravel() for array in entry], 1).tolist()
        return cls(value.label, axis, rows, {index: ends[index].tolist() for index in clipped})

    def fits(self, value: Value) -> bool:
        """Tells whether it has a row for each of the tensor's channels."""
        return (self.axis is None or self.axis < value.rank) and len(self.rows) == math.prod(
            along(self.axis, value.dims)
        )

    def for_value(self, value: Value, *, unclipped: bool = False) -> TensorStatistics:
        table = np.array(self.rows)
        if unclipped and self.extremes:
            table[list(self.extremes), :2] = list(self.extremes.values())
        return TensorStatistics.of(*(column.reshape(along(self.axis, value.dims)) for column in table.T))


class Trial(NamedTuple):
    """What accuracy control found for one artifact."""

    target: str
    options: Mapping[str, Any]  # the target's
    limits: Mapping[str, float]  # that the user gave the check
    float_layers: Sequence[str]
    tuning: Tuning = UNTUNED

    def text(self) -> str:
        fields = self._asdict()
        tuning = fields.pop("tuning").to_json()
        return json.dumps(fields | ({"tuning": tuning} if tuning else {}), sort_keys=True)

    @classmethod
    def parse(cls, text: str) -> Self:
        match stored := json.loads(text):
            case {"target": str(target), "options": dict(options), "limits": dict(limits), "float_layers": list(names)}:
                if all(isinstance(name, str) for name in names):
                    return cls(target, options, limits, names, Tuning.from_json(stored.get("tuning", {})))
        raise ValueError(text)


@frozen
class Statistics:
    settings: Mapping[str, Any]  # what was measured, and for a lock, of which source
    tensors: Mapping[str, Measurement]  # by fingerprint
    trials: Sequence[Trial] = ()

    @classmethod
    def keyed(cls, graph: Graph, measurements: Mapping[Value, Measurement], settings: Mapping[str, Any]) -> Self:
        digests = fingerprints(graph)
        return cls(settings, {digests[value]: measurement for value, measurement in measurements.items()})

    @property
    def format(self) -> int:
        """Format 1 holds the tensors of a fused graph, and is what steps hand each other. Format 2 has a source's."""
        return FORMAT if "source" in self.settings else 1

    @property
    def samples(self) -> int:
        return int(self.settings.get("samples", 1))

    def by_name(self, graph: Graph, *, unclipped: bool = False) -> StatisticsByName:
        """Returns the statistics of those of a graph's tensors that were measured."""
        found = ((value, self.tensors.get(digest)) for value, digest in fingerprints(graph).items())
        return {value.label: entry.for_value(value, unclipped=unclipped) for value, entry in found if entry}

    def text(self) -> str:
        return _PREAMBLE + "".join(f"{line}\n" for line in self._lines())

    def _lines(self) -> Iterator[str]:
        yield f"modelbuild-lock {self.format}"
        yield from (f"{key} {json.dumps(setting, sort_keys=True)}" for key, setting in self.settings.items())
        yield from (f"#+ trial {trial.text()}" for trial in self.trials)
        for fingerprint, (name, axis, rows, extremes) in self.tensors.items():
            yield f"\ntensor {json.dumps(name)} {'whole' if axis is None else f'axis {axis}'} {fingerprint}"
            for index, (low, high, mean, deviation) in enumerate(rows):
                yield _ROW % (low + 0, high + 0, mean + 0, deviation)  # adding 0 drops the sign of -0
                if index in extremes:
                    yield f"#+ extremes {extremes[index][0] + 0:.6g} {extremes[index][1] + 0:.6g}"
        yield "\nend"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            text = path.read_bytes().decode("utf-8-sig")
        except FileNotFoundError:
            raise ModelError(f"the lock {path} does not exist. {RELOCK}") from None
        except (OSError, UnicodeDecodeError) as error:
            raise ModelError(f"the lock {path} cannot be read as UTF-8 text ({error}). {RELOCK}") from error
        numbered = ((number, line.strip()) for number, line in enumerate(text.splitlines(), 1))
        lines = [(number, line) for number, line in numbered if line[:1] not in "#" or _is_addition(line)]
        if not lines or not (heading := _HEADING.fullmatch(lines[0][1])):
            raise ModelError(f"{path} is not a modelbuild lock. {RELOCK}")
        if int(heading[1]) > FORMAT:
            raise ModelError(f"the lock {path} has format {heading[1]}, which needs a newer modelbuild")
        if lines[-1][1] != "end":
            raise ModelError(f"the lock {path} is damaged: the last line is not `end`. {RELOCK}")
        settings: dict[str, Any] = {}
        tensors: dict[str, Measurement] = {}
        trials: list[Trial] = []
        last: Measurement | None = None
        for number, line in lines[1:-1]:
            try:
                if last and line[0] not in "t#":
                    last.rows.append(_row(line))
                elif tensor := _TENSOR.fullmatch(line):
                    axis = int(tensor[2]) if tensor[2] else None
                    last = tensors[tensor[3]] = Measurement(json.loads(tensor[1]), axis, [], {})
                elif trial := _TRIAL.fullmatch(line):
                    trials.append(Trial.parse(trial[1]))
                elif last and last.rows and (extremes := _EXTREMES.fullmatch(line)):
                    last.extremes[len(last.rows) - 1] = _row(f"{extremes[1]} 0 0")[:2]
                elif not last and (setting := _SETTING.fullmatch(line)):
                    settings[setting[1]] = _setting(setting[1], setting[2])
                else:
                    raise ValueError(line)
            except ValueError:
                raise ModelError(f"the lock {path} is damaged at line {number}: {line[:60]!r}. {RELOCK}") from None
        return cls(settings, tensors, trials)


def measured_values(graph: Graph) -> list[Value]:
    """Returns the tensors that calibration measures: all floats, but for those that only rearrange others."""
    results = (value for node in graph if not is_traceable(node) for value in node.results)
    return [value for value in (*graph.feeds, *results) if value.is_float]


def _is_addition(line: str) -> bool:
    return bool(_EXTREMES.fullmatch(line) or _TRIAL.fullmatch(line))


def _setting(key: str, text: str) -> Any:
    setting = json.loads(text)
    if key == "outputs" and not (isinstance(setting, list) and all(isinstance(entry, str) for entry in setting)):
        raise ValueError(text)
    if key == "samples" and not (isinstance(setting, int) and 0 < setting < 2**63):
        raise ValueError(text)
    return setting


def _row(line: str) -> list[float]:
    low, high, _, deviation = row = list(map(float, line.split()))
    if not all(map(math.isfinite, row)) or low > high or deviation < 0:
        raise ValueError(line)
    return row
