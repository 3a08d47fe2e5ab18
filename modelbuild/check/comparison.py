"""Running an artifact's bytes on the reference's inputs, and judging what comes out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from modelbuild.arrays import Array, Arrays
from modelbuild.check.expected import Expected, Trial
from modelbuild.check.metrics import DEFAULT_LIMITS, Limits, breaches, measure
from modelbuild.check.near_ties import doubts, excuse
from modelbuild.check.verdict import Finding, Verdict
from modelbuild.errors import ModelError, listing
from modelbuild.graph.files import read_graph
from modelbuild.graph.shapes import at_batch
from modelbuild.targets import running
from modelbuild.targets.manifest import Manifest, Port
from modelbuild.targets.program import Program


def compare(path: Path, manifest: Manifest, expected: Expected, graph: Path, given: Limits) -> Verdict:
    """The verdict on the artifact at `path`. `graph` is read only if an output seems wrong, to look for near-ties."""
    limits = limits_of(manifest, expected, given)
    batch_is_free = any(-1 in port.shape for port in manifest.inputs)
    trials = [trial for trial in expected.trials if trial.batch == 1 or batch_is_free]
    calls = [call for trial in trials for call in trial.calls]
    samples = {"origin": expected.samples, "count": len(calls), "batches": [trial.batch for trial in trials]}
    verdict = Verdict(manifest.target, expected.basis, samples, limits)
    wanted = [manifest.with_parts(call.results) for call in calls]
    try:
        _require_same_outputs(manifest, wanted[0])
        program = running.load(path, manifest.target)
        got = [results for trial in trials for results in _replayed(program, manifest, trial)]
    except ModelError as error:
        return replace(verdict, problems=[str(error).removeprefix(f"{path}: ")])
    random = [part for name in expected.random_outputs for part in manifest.splits.get(name, [name])]

    def judged(name: str, spans: Sequence[Arrays] = ()) -> Finding:
        ours, theirs, doubt = ([arrays[name] for arrays in side] for side in (got, wanted, spans))
        return _finding(ours, theirs, doubt, None if name in random else limits, expected.channels_last)

    findings = {name: judged(name) for name in wanted[0]}
    if suspects := [name for name, finding in findings.items() if finding.problems and finding.figures]:
        spans = doubts(read_graph(graph), list(calls[0].results), [call.feeds for call in calls], limits)
        findings |= {name: judged(name, [manifest.with_parts(span) for span in spans]) for name in suspects}
    return replace(
        verdict,
        artifact=program.description,
        outputs={name: finding for name, finding in findings.items() if finding.problems or name not in random},
        not_compared=dict.fromkeys(random, "it depends on random numbers"),
        problems=_hazards(path, manifest),
    )


def limits_of(manifest: Manifest, expected: Expected, given: Limits) -> Limits:
    """The user's limits, over the defaults for the artifact's precision or the source's, whichever is coarser."""
    precisions = expected.precision, manifest.options.get("precision", "uint8")  # Hexagon has no choice
    return {**DEFAULT_LIMITS[max(precisions, key=list(DEFAULT_LIMITS).index)], **given}


def _require_same_outputs(manifest: Manifest, wanted: Arrays) -> None:
    names = [port.name for port in manifest.outputs]
    if set(names) != set(wanted):
        raise ModelError(f"its outputs are {listing(names)}, but the model's are {listing(wanted)}")


def _replayed(program: Program, manifest: Manifest, trial: Trial) -> Iterator[Arrays]:
    """The artifact's outputs at each call. It carries its own state, so that errors add up as they would in use."""
    state: Arrays = {}
    for call in trial.calls:
        raw = program.run(running.artifact_feeds(manifest, call.feeds | state))
        results = {port.name: _as_source(port, raw) for port in manifest.outputs}
        state = {fed: results[made] for fed, made in manifest.state.items()}
        yield results


def _as_source(port: Port, raw: Arrays) -> Array:
    """An output in the source's layout. A bare reshape would hide a manifest that misleads an application."""
    if port.artifact_name not in raw:
        raise ModelError(f"it has no output {port.artifact_name!r}, although its manifest says so")
    tensor = raw[port.artifact_name]
    stated = at_batch(port.artifact_shape, tensor.size // abs(math.prod(port.artifact_shape)))
    if [size for size in tensor.shape if size != 1] != [size for size in stated if size != 1]:
        shapes = f"{list(tensor.shape)}, but its manifest says {list(port.artifact_shape)}"
        raise ModelError(f"output {port.name!r} has the shape {shapes}")
    return port.to_source(tensor)


def _finding(
    got: Sequence[Array], wanted: Sequence[Array], doubt: Sequence[Array], limits: Limits | None, channels_last: bool
) -> Finding:
    """With no limits, only the shape counts."""
    for ours, theirs in zip(got, wanted, strict=True):
        if ours.shape != theirs.shape:
            return Finding(None, [f"its shape is {list(ours.shape)}, not {list(theirs.shape)}"])
    if limits is None:
        return Finding(None, [])
    got, near_ties = excuse(got, wanted, doubt) if doubt else (got, 0)
    figures = measure(got, wanted, channels_last=channels_last)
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
