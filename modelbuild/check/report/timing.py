"""The time that a run takes on this machine, for the runtimes that are really here. No simulator is ever timed."""

import platform
import re
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field
from datetime import UTC, datetime
from pathlib import Path

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.check.expected import ReferenceCall
from modelbuild.formats.protobuf import wire
from modelbuild.runtime import running
from modelbuild.runtime.manifest import Manifest
from modelbuild.runtime.program import Program

_WARM_UPS, _FEWEST_RUNS, _SECONDS = 2, 5, 0.25
_LEAST_SHARE = 0.9  # of a core that the runs must get, or the machine counts as busy


@frozen
class Timing:
    runtime: str | None  # with its version
    seconds: float  # the median
    least: float
    runs: int
    was_busy: bool


@frozen
class Times:
    """Holds a timing, or the reason why there is none, for each source and artifact by its name."""

    occasion: str
    sources: dict[str, Timing | str] = field(default_factory=dict)
    artifacts: dict[str, Timing | str] = field(default_factory=dict)

    @property
    def was_busy(self) -> bool:
        timings = (*self.sources.values(), *self.artifacts.values())
        return any(isinstance(timing, Timing) and timing.was_busy for timing in timings)


def occasion() -> str:
    """Names this machine's processor and system, and the time of day."""
    processor = platform.processor()
    with suppress(OSError):  # Linux names it only here
        named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        processor = named[1] if named else processor
    machine = ", ".join(filter(None, (processor, f"{platform.system()} on {platform.machine()}")))
    return f"{machine}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"


def time_artifact(path: Path, manifest: Manifest, feeds: Arrays) -> Timing | str:
    """Times an artifact on the source's `feeds`, or says why not."""
    loader = running.loader_of(manifest.target)
    if not loader.is_native:
        return "only simulated here"
    if manifest.options.get("runtime") == "gpu":
        return "built for a GPU"
    program = running.load(path, manifest.target, manifest.signature)
    return _time(program, running.artifact_feeds(manifest, feeds), loader.runtime())


def time_source(path: Path, signature: str | None, call: ReferenceCall, targets: Sequence[str]) -> Timing | str:
    """Times a source that the runtime of one of `targets` runs as it is, or says why not.

    The check's reference will not do, since it runs with no optimisation and would flatter every artifact.
    """
    native = [target for target in targets if running.loader_of(target).is_native and path.is_file()]
    target = next((target for target in native if running.loader_of(target).recognizes(wire.mapped(path))), None)
    if target is None:
        return "needs its framework"
    try:
        program = running.load(path, target, signature)
        ports = [{port.name for port in side} for side in (program.inputs, program.outputs)]
        if ports != [call.feeds.keys(), call.results.keys()]:
            return "has other inputs or outputs"
        return _time(program, call.feeds, running.loader_of(target).runtime())
    except ModelError:
        return "does not run here as it is"


def _time(program: Program, feeds: Arrays, runtime: str | None) -> Timing:
    feeds = {name: tensor.copy() for name, tensor in feeds.items()}  # or each run would copy a transposed view
    for _ in range(_WARM_UPS):
        program.run(feeds)
    durations: list[float] = []
    start, cpu_start = time.perf_counter(), time.thread_time()
    while (before := time.perf_counter()) - start < _SECONDS or len(durations) < _FEWEST_RUNS:
        program.run(feeds)
        durations.append(time.perf_counter() - before)
    share = (time.thread_time() - cpu_start) / (time.perf_counter() - start)
    return Timing(runtime, statistics.median(durations), min(durations), len(durations), share < _LEAST_SHARE)
