"""Running an artifact's bytes on the reference's inputs, and judging what comes out."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from modelbuild.base import progress
from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError, listing
from modelbuild.base.mentions import mention
from modelbuild.base.parallel import in_parallel
from modelbuild.check.expected import Expected, ReferenceCall
from modelbuild.check.judge import Baseline, Judge
from modelbuild.check.metrics import OutputLimits, Tolerances
from modelbuild.check.runner import Runner
from modelbuild.check.spool import Spool
from modelbuild.check.verdict import RanOn, Verdict
from modelbuild.graph.shapes import at_batch
from modelbuild.runtime import running
from modelbuild.runtime.manifest import Manifest, Port
from modelbuild.runtime.program import Program
from modelbuild.spec.precision import INT8_WEIGHTS
from modelbuild.spec.target import target_spec

_UNFIT = 3  # times the loss that real samples may show, since random inputs pass even right ranges


def compare(
    path: Path, manifest: Manifest, model: Baseline, given: OutputLimits, runner: Runner | None = None
) -> Verdict:
    """Returns the verdict on the artifact at `path`."""
    expected = model.expected
    tolerances = tolerances_of(manifest, model, given, on_device=runner is not None)
    has_dynamic_batch = any(-1 in port.shape for port in manifest.inputs)
    batches = [batch for batch in expected.counts if batch == 1 or has_dynamic_batch]
    count = sum(map(expected.counts.__getitem__, batches))
    samples = {"origin": expected.samples, "count": expected.counts[1], "batches": batches}
    ran_on = _ran_on(manifest.target, runner)
    verdict = Verdict(
        manifest.target, expected.basis, samples, tolerances.limits, ran_on=ran_on, signature=manifest.signature
    )
    with TemporaryDirectory(prefix="modelbuild-", ignore_cleanup_errors=True) as folder:
        try:
            _require_same_outputs(manifest, manifest.with_parts(next(expected.calls()).results))
            program = runner or running.load(path, manifest.target, manifest.signature)
            replays = (_replayed(program, manifest, expected.calls(batch)) for batch in batches)
            results = progress.track(chain.from_iterable(replays), "running the artifact", "samples", count)
            got = Spool(Path(folder, "outputs"), results)
        except ModelError as error:
            return replace(verdict, problems=[str(error).removeprefix(f"{path}: ")])

        def runs() -> Iterator[tuple[Arrays, ReferenceCall]]:
            pairs = zip(got, chain.from_iterable(map(expected.calls, batches)), strict=True)
            return progress.track(pairs, "comparing outputs", "samples", count)

        judge = Judge(model, manifest, tolerances, runs, partial(_traced, program, manifest))
    verdict = replace(
        verdict,
        artifact=_format_of(path, manifest) if runner else program.description,
        outputs=judge.findings,
        not_compared=dict.fromkeys(judge.random, "the output depends on random numbers"),
        problems=[*_hazards(path, manifest), *(_unfit_ranges(expected, tolerances) if model.has_range_file else ())],
    )
    weak = [*expected.basis.notes, *_unseen(verdict, model, manifest), *judge.weaknesses()]
    return replace(verdict, weak=weak)


def tolerances_of(manifest: Manifest, model: Baseline, given: OutputLimits, *, on_device: bool = False) -> Tolerances:
    """Lays the user's limits over the defaults for the artifact's precision or the source's, if that is coarser."""
    spec, options = target_spec(manifest.target), manifest.target_options
    kept = [INT8_WEIGHTS] if model.expected.dynamic_range and spec.keeps_dynamic_range else []
    precision = max(model.expected.precision, options.precision, *kept, key=lambda each: each.resolution)
    known = not (on_device and spec.rounds_unpredictably(options)) and not _lacks_qdq(manifest, model)
    return Tolerances.of(precision, given, noise_is_known=known)


def _lacks_qdq(manifest: Manifest, model: Baseline) -> bool:
    quantized_here = manifest.target_options.precision.needs_calibration
    return quantized_here and not model.expected.precision.needs_calibration and not model.qdq


def _unseen(verdict: Verdict, model: Baseline, manifest: Manifest) -> Iterator[str]:
    if verdict.shapes_only:
        hint = f"Add a tensor from before the random operator to {mention('outputs')}."
        yield f"the check compares no numbers, since every output is random. {hint}"
    elif verdict.not_compared:
        yield f"the check does not compare {listing(verdict.not_compared)}, being random."
    rounds_weights = manifest.target_options.precision == INT8_WEIGHTS and model.expected.samples == "random"
    if rounds_weights or model.expected.quantizing_errors is not None:
        yield f"random inputs cannot show how much accuracy quantizing costs. Give real ones in {mention('samples')}."
    if _lacks_qdq(manifest, model):
        ranges = f"{mention('lock')} or {mention('calibration')}"
        yield f"a small fault cannot be told from uint8's noise without the {ranges} of the build."


def _unfit_ranges(expected: Expected, tolerances: Tolerances) -> Iterator[str]:
    for name, error in (expected.quantizing_errors or {}).items():
        if error > _UNFIT * tolerances.loss and name not in expected.random_outputs:
            yield (
                f"the ranges do not fit the model: on every input within the inputs' ranges, quantizing moves {name!r} "
                f"by at least {error:.2g} times its size. "
                f"Measure them again, or give real inputs in {mention('samples')}."
            )


def _ran_on(target: str, runner: Runner | None) -> RanOn:
    if runner:
        return RanOn("runner", runner.description)
    runtime = running.loader_of(target).runtime()
    return RanOn("runtime", runtime) if runtime else RanOn("simulator", f"modelbuild's {target} simulator")


def _format_of(path: Path, manifest: Manifest) -> str:
    # A runner's word stands even where the simulator refuses the file.
    with suppress(ModelError):
        return running.load(path, manifest.target, manifest.signature).description
    return manifest.target


def _require_same_outputs(manifest: Manifest, wanted: Arrays) -> None:
    names = [port.name for port in manifest.outputs]
    if set(names) != set(wanted):
        raise ModelError(f"the artifact's outputs are {listing(names)}, but the model's are {listing(wanted)}")


def _replayed(program: Program | Runner, manifest: Manifest, calls: Iterable[ReferenceCall]) -> Iterator[Arrays]:
    """Yields the artifact's outputs at each call. It carries its own state, so that errors add up as in use."""
    state: Arrays = {}

    def run(call: ReferenceCall) -> Arrays:
        raw = program.run(running.artifact_feeds(manifest, call.feeds | state))
        results = {port.name: _as_source(port, raw) for port in manifest.outputs}
        state.update((fed, results[made]) for fed, made in manifest.state.items())
        return results

    return map(run, calls) if manifest.state or isinstance(program, Runner) else in_parallel(run, calls)


def _traced(program: Program | Runner, manifest: Manifest, feeds: Arrays) -> list[Array]:
    if isinstance(program, Runner):
        return []
    tensors = program.trace(running.artifact_feeds(manifest, feeds))
    return [tensors[made.name] for step in program.operations() for made in step.outputs if made.name in tensors]


def _as_source(port: Port, raw: Arrays) -> Array:
    """Returns an output in the source's layout. A bare reshape would hide a manifest that misleads an application."""
    if port.artifact_name not in raw:
        raise ModelError(f"the run gave {listing(raw) or 'no output'}, but the manifest lists {port.artifact_name!r}")
    tensor = raw[port.artifact_name]
    stated = at_batch(port.artifact_shape, tensor.size // abs(math.prod(port.artifact_shape)))
    if [size for size in tensor.shape if size != 1] != [size for size in stated if size != 1]:
        shapes = f"{list(tensor.shape)}, but its manifest says {list(port.artifact_shape)}"
        raise ModelError(f"output {port.name!r} has the shape {shapes}")
    return port.to_source(tensor)


def _hazards(path: Path, manifest: Manifest) -> list[str]:
    faults = running.loader_of(manifest.target).hazards(path, manifest.target_options)
    return [f"{fault.operator} {fault.node!r}: {fault.reason}" for fault in faults]
