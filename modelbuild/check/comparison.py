"""Running an artifact's bytes on the reference's inputs, and judging what comes out."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from modelbuild.arrays import Array, Arrays
from modelbuild.check.expected import Call, Expected
from modelbuild.check.metrics import DEFAULT_LIMITS, Limits, Tally, breaches
from modelbuild.check.near_ties import Doubt, NearTies
from modelbuild.check.runner import Runner
from modelbuild.check.spool import Spool
from modelbuild.check.verdict import Finding, RanOn, Verdict
from modelbuild.errors import ModelError, listing
from modelbuild.graph.files import read_graph
from modelbuild.graph.shapes import at_batch
from modelbuild.targets import running
from modelbuild.targets.manifest import Manifest, Port

_SPREAD_CALLS = 8


def compare(
    path: Path, manifest: Manifest, expected: Expected, graph: Path, given: Limits, runner: Runner | None = None
) -> Verdict:
    """The verdict on the artifact at `path`. `graph` is read only if an output seems wrong, to look for near-ties."""
    limits = limits_of(manifest, expected, given)
    batch_is_free = any(-1 in port.shape for port in manifest.inputs)
    batches = [batch for batch in expected.counts if batch == 1 or batch_is_free]
    samples = {"origin": expected.samples, "count": sum(map(expected.counts.__getitem__, batches)), "batches": batches}
    verdict = Verdict(manifest.target, expected.basis, samples, limits, ran_on=_ran_on(manifest.target, runner))
    random = [part for name in expected.random_outputs for part in manifest.splits.get(name, [name])]

    def calls() -> Iterator[Call]:
        return chain.from_iterable(map(expected.calls, batches))

    with TemporaryDirectory(prefix="modelbuild-", ignore_cleanup_errors=True) as folder:
        try:
            _require_same_outputs(manifest, manifest.with_parts(next(calls()).results))
            program = runner or running.load(path, manifest.target)
            replays = (_replayed(program.run, manifest, expected.calls(batch)) for batch in batches)
            got = Spool(Path(folder, "outputs"), chain.from_iterable(replays))
        except ModelError as error:
            return replace(verdict, problems=[str(error).removeprefix(f"{path}: ")])

        def judged(names: Sequence[str], ties: NearTies | None = None) -> dict[str, Finding]:
            tallies = {name: Tally(channels_last=expected.channels_last) for name in names}
            misshapen: dict[str, str] = {}
            excused: Counter[str] = Counter()
            for ours, call in zip(got, calls(), strict=True):
                theirs = manifest.with_parts(call.results)
                doubts = _by_port(manifest, ties.doubts(call.feeds)) if ties else {}
                for name in names:
                    if (tensor := ours[name]).shape != (wanted := theirs[name]).shape:
                        misshapen.setdefault(name, f"its shape is {list(tensor.shape)}, not {list(wanted.shape)}")
                    elif name not in random:
                        tensor, count = doubts[name].excuse(tensor, wanted) if name in doubts else (tensor, 0)
                        excused[name] += count
                        tallies[name].add(tensor, wanted)
            found = {name: _finding(tallies[name], limits, excused[name]) for name in names if name not in random}
            return found | {name: Finding(None, [problem]) for name, problem in misshapen.items()}

        findings = judged(list(manifest.with_parts(next(calls()).results)))
        if suspects := [name for name, finding in findings.items() if finding.problems and finding.figures]:
            feeds = [call.feeds for call in islice(expected.calls(), _SPREAD_CALLS)]
            findings |= judged(suspects, NearTies(read_graph(graph), list(next(calls()).results), feeds, limits))
    return replace(
        verdict,
        artifact=_format_of(path, manifest) if runner else program.description,
        outputs=findings,
        not_compared=dict.fromkeys(random, "it depends on random numbers"),
        problems=_hazards(path, manifest),
    )


def limits_of(manifest: Manifest, expected: Expected, given: Limits) -> Limits:
    """The user's limits, over the defaults for the artifact's precision or the source's, whichever is coarser."""
    precisions = expected.precision, manifest.options.get("precision", "uint8")  # Hexagon has no choice
    return {**DEFAULT_LIMITS[max(precisions, key=list(DEFAULT_LIMITS).index)], **given}


def _ran_on(target: str, runner: Runner | None) -> RanOn:
    if runner:
        return RanOn("runner", runner.description)
    runtime = running.real_runtime(target)
    return RanOn("runtime", runtime) if runtime else RanOn("simulator", f"modelbuild's {target} simulator")


def _format_of(path: Path, manifest: Manifest) -> str:
    """A runner's word stands even where the simulator refuses the file."""
    with suppress(ModelError):
        return running.load(path, manifest.target).description
    return manifest.target


def _require_same_outputs(manifest: Manifest, wanted: Arrays) -> None:
    names = [port.name for port in manifest.outputs]
    if set(names) != set(wanted):
        raise ModelError(f"the artifact's outputs are {listing(names)}, but the model's are {listing(wanted)}")


def _replayed(run: Callable[[Arrays], Arrays], manifest: Manifest, calls: Iterable[Call]) -> Iterator[Arrays]:
    """The artifact's outputs at each call. It carries its own state, so that errors add up as they would in use."""
    state: Arrays = {}
    for call in calls:
        raw = run(running.artifact_feeds(manifest, call.feeds | state))
        results = {port.name: _as_source(port, raw) for port in manifest.outputs}
        state = {fed: results[made] for fed, made in manifest.state.items()}
        yield results


def _as_source(port: Port, raw: Arrays) -> Array:
    """An output in the source's layout. A bare reshape would hide a manifest that misleads an application."""
    if port.artifact_name not in raw:
        raise ModelError(f"the run gave {listing(raw) or 'no output'}, but the manifest lists {port.artifact_name!r}")
    tensor = raw[port.artifact_name]
    stated = at_batch(port.artifact_shape, tensor.size // abs(math.prod(port.artifact_shape)))
    if [size for size in tensor.shape if size != 1] != [size for size in stated if size != 1]:
        shapes = f"{list(tensor.shape)}, but its manifest says {list(port.artifact_shape)}"
        raise ModelError(f"output {port.name!r} has the shape {shapes}")
    return port.to_source(tensor)


def _by_port(manifest: Manifest, doubts: Mapping[str, Doubt]) -> dict[str, Doubt]:
    return {
        port: doubt._replace(variants=variants)
        for name, doubt in doubts.items()
        for port, variants in manifest.with_parts({name: doubt.variants}).items()
    }


def _finding(tally: Tally, limits: Limits, near_ties: int) -> Finding:
    figures = tally.figures()
    if not figures.compared:
        return Finding(figures, ["the reference is NaN throughout. Give `samples` on which the model is defined"])
    return Finding(figures, list(breaches(figures, limits)), near_ties)


def _hazards(path: Path, manifest: Manifest) -> list[str]:
    """What no one run can show: forms that some other back end or release of Barracuda, or Sentis, gets wrong."""
    if manifest.target not in ("barracuda", "onnx"):
        return []
    portability = import_module(f"modelbuild.targets.{manifest.target}.portability")  # signs only this target's checks
    faults = portability.hazards(path, **manifest.options)
    return [f"{fault.operator} {fault.node!r}: {fault.reason}" for fault in faults]
