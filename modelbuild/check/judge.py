"""From an artifact's outputs and the right ones to a finding for each output, and the reasons why they show little."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from modelbuild.base import progress
from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import listing
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import mention
from modelbuild.check.classes import has_no_classes
from modelbuild.check.decisions import Decisions
from modelbuild.check.expected import Expected, ReferenceCall
from modelbuild.check.metrics import Tally, Tolerances, violations
from modelbuild.check.near_ties import Doubt, NearTies
from modelbuild.check.noise import noise_passes, rows_for, unmasked
from modelbuild.check.own_scores import OwnScores, Trace, without_ties
from modelbuild.check.variation import Variation
from modelbuild.check.verdict import Finding
from modelbuild.fusion.dynamic_range import fuse_dynamic_range
from modelbuild.graph import Graph
from modelbuild.graph.dynamic_range import quantizes_at_run_time
from modelbuild.graph.files import read_graph
from modelbuild.runtime.manifest import Manifest
from modelbuild.spec.precision import INT8_WEIGHTS, Precision

_SAMPLES = mention("samples")
_SPREAD_CALLS = 8
_FEW_PASSES, _HOPELESS = 4, 10  # an error of so many times what those passes explain needs no further ones


@frozen
class Baseline:
    """What an artifact was made from. The graphs are read only if an output seems wrong, to see what explains it."""

    expected: Expected
    graph: Path  # that the frontend read
    qdq: Path | None = None
    has_range_file: bool = False  # whose ranges no calibration of this model vouches for

    @cached_property
    def _graph(self) -> Graph:
        return read_graph(self.graph)

    def near_ties(self, margin: float) -> NearTies:
        feeds = [call.feeds for call in islice(self.expected.calls(), _SPREAD_CALLS)]
        return NearTies(self._graph, [value.label for value in self._graph.fetches], feeds, margin)

    def own_scores(self, trace: Trace, margin: float) -> OwnScores | None:
        return OwnScores(self._graph, trace, margin) if OwnScores.suits(self._graph) else None

    def noise(self, precision: Precision) -> Iterator[Arrays]:
        # A quantized source equals its QDQ graph, which therefore shows no noise.
        qdq = read_graph(self.qdq) if self.qdq and not self.expected.precision.needs_calibration else None
        graph = self._graph
        if quantizes_at_run_time(graph):  # the twin rounds products of floats, not the integers that a source wrote out
            fuse_dynamic_range(graph := read_graph(self.graph))
        return noise_passes(self.expected, graph, qdq, precision)


class _Output:
    """All that is gathered about one output."""

    def __init__(
        self, name: str, parts: Array, probabilities: Array, rows: int, tolerances: Tolerances, expected: Expected
    ) -> None:
        self.tally = Tally(name, channels_last=expected.channels_last, limits=tolerances.limits)
        self.variation = Variation(parts, probabilities, rows)
        self.decisions = Decisions(tolerances.tie, are_probabilities=bool(probabilities.all()))
        self.misshapen: str | None = None
        self.near_ties = 0
        self.is_float = False
        self._name, self._parts = name, parts

    def add(self, got: Array, wanted: Array, doubt: Doubt | None, followed: Array | None) -> None:
        if got.shape != wanted.shape:
            self.misshapen = self.misshapen or f"the shape is {list(got.shape)}, expected {list(wanted.shape)}"
            return
        if followed is not None:
            got, excused = without_ties(got, wanted, followed)
            self.near_ties += excused
        if doubt:
            got, excused = doubt.excuse(got, wanted)
            self.near_ties += excused
        self.tally.add(got, wanted)
        if wanted.dtype.kind == "f" and wanted.size and wanted.shape == self._parts.shape:
            self.is_float = True
            self.variation.add(got, unmasked(wanted))
            if self._parts.min() == self._parts.max() and not has_no_classes(self._name, wanted):
                self.decisions.add(got, wanted)


class Judge:
    """`runs` gives, on each pass, the artifact's outputs by its ports' names with the call that they answer.

    `trace` gives all of the artifact's tensors for some inputs, or none if a runner hides them.
    """

    def __init__(
        self,
        model: Baseline,
        manifest: Manifest,
        tolerances: Tolerances,
        runs: Callable[[], Iterable[tuple[Arrays, ReferenceCall]]],
        trace: Trace,
    ) -> None:
        self._model, self._expected, self._manifest = model, model.expected, manifest
        self._tolerances, self._runs = tolerances, runs
        self.random = self._ports(self._expected.random_outputs)
        parts, count = self._expected.parts(), self._expected.counts[1]
        self._parts, self._probabilities = map(manifest.with_parts, parts)
        self._rows = {
            port: rows_for(count, v.size) for name, v in parts.numbers.items() for port in self._ports([name])
        }
        self._caveats: list[str] = []
        self._outputs = self._gathered(list(self._parts))
        self.findings = self._findings(self._outputs)
        if suspects := [name for name, finding in self.findings.items() if finding.problems and finding.figures]:
            ties = model.near_ties(tolerances.tie)
            if doubtful := [name for name in suspects if name in self._ports(ties.names)]:
                excused = self._gathered(doubtful, ties, model.own_scores(trace, tolerances.tie))
                self._outputs |= excused
                self.findings |= self._findings(excused)

    def weaknesses(self) -> Iterator[str]:
        """Yields each reason why the outputs that were compared show little."""
        skipped = {*self.random, *self._ports(self._expected.constant_outputs)}
        outputs = {name: output for name, output in self._outputs.items() if name not in skipped}
        if outputs and self._expected.counts[1] == 1:
            yield f"one sample cannot show that the outputs follow the inputs. Give several in {_SAMPLES}."
        elif still := [n for n, o in outputs.items() if not (o.variation.moved if o.is_float else o.tally.varied)]:
            yield f"{listing(still)} hardly changed from one input to the next. Give varied, real inputs in {_SAMPLES}."
        yield from dict.fromkeys(self._caveats)
        metrics = {name: output.tally.metrics() for name, output in outputs.items()}
        if "min_top1_agreement" in self._tolerances.limits and all(m.top1_agreement is None for m in metrics.values()):
            yield "min_top1_agreement tests nothing, since no output scores classes. Set min_cosine or min_sqnr."
        if undefined := [name for name, output in outputs.items() if 2 * metrics[name].compared < output.tally.size]:
            yield f"the source gives NaN for most of {listing(undefined)}, and those elements are not compared."

    def _ports(self, names: Iterable[str]) -> list[str]:
        """A tensor that the artifact splits may be one of its outputs as a whole too."""
        ports = {port.name for port in self._manifest.outputs}
        return [port for name in names for port in (name, *self._manifest.splits.get(name, ())) if port in ports]

    def _gathered(
        self, names: Sequence[str], ties: NearTies | None = None, scores: OwnScores | None = None
    ) -> dict[str, _Output]:
        outputs = {
            name: _Output(
                name, self._parts[name], self._probabilities[name], self._rows[name], self._tolerances, self._expected
            )
            for name in names
        }
        for got, call in self._runs():
            wanted = self._manifest.with_parts(call.results)
            doubts = self._by_port(ties.doubts(call.feeds)) if ties else {}
            followed = self._manifest.with_parts(scores.outputs(call.feeds)) if scores else {}
            for name, output in outputs.items():
                output.add(got[name], wanted[name], doubts.get(name), followed.get(name))
        return outputs

    def _by_port(self, doubts: Mapping[str, Doubt]) -> dict[str, Doubt]:
        return {
            port: doubt._replace(variants=variants)
            for name, doubt in doubts.items()
            for port, variants in self._manifest.with_parts({name: doubt.variants}).items()
        }

    def _findings(self, outputs: Mapping[str, _Output]) -> dict[str, Finding]:
        found = {name: self._finding(o) for name, o in outputs.items() if o.misshapen or name not in self.random}
        floats = [name for name in found if outputs[name].is_float]
        excusable = [name for name in floats if found[name].problems and self._may_be_noise(found[name])]
        passing = [name for name in floats if not found[name].problems]
        variations = {name: outputs[name].variation for name in (*passing, *excusable)}
        for name, problems in self._beyond_noise(variations, excusable).items():
            found[name] = replace(found[name], problems=problems)
            if name in excusable and not problems:
                self._caveats.append(
                    f"rounding alone takes {name!r} past its limits on random inputs. Give {_SAMPLES}."
                )
        return found

    def _finding(self, output: _Output) -> Finding:
        if output.misshapen:
            return Finding(None, [output.misshapen])
        metrics, tolerances = output.tally.metrics(), self._tolerances
        if not metrics.compared:
            return Finding(metrics, [f"the reference is NaN throughout. Give {_SAMPLES} on which the model is defined"])
        problems = list(violations(metrics, tolerances.limits))
        if output.is_float and self._expected.samples != "random":  # random inputs may well stir too little
            problems += output.variation.losses(tolerances, samples_differ=self._expected.samples_differ)
            problems += output.decisions.problems() if tolerances.compares_decisions else ()
        return Finding(metrics, problems, output.near_ties)

    def _may_be_noise(self, finding: Finding) -> bool:
        # Random inputs may leave a detector's scores so near zero that rounding alone passes the default limit.
        if self._expected.samples != "random" or not (finding.figures and finding.figures.compared):
            return False
        return not any(violations(finding.figures, self._tolerances.limits_in_noise))

    def _beyond_noise(self, variations: Mapping[str, Variation], excusable: Sequence[str]) -> dict[str, list[str]]:
        """Measures the noise a pass at a time, until it explains every slice or plainly cannot.

        An `excusable` output is returned only if all of its error is noise.
        """
        excess = {name: variation.excess(self._tolerances) for name, variation in variations.items()}
        explained = {name: np.zeros_like(errors) for name, errors in excess.items()}
        unexcused, misscaled, problems = set(excusable), dict[str, list[str]](), {}

        def exceeds(ratio: float) -> bool:
            return any((excess[name] > ratio**2 * explained[name]).any() for name in excess)

        passes = self._model.noise(self._tolerances.precision) if unexcused or exceeds(1) else ()
        noises = map(self._manifest.with_parts, progress.track(passes, "measuring rounding noise", "passes"))
        for count, noise in enumerate(noises, start=1):
            for name, variation in variations.items():
                join = variation.with_jumps if self._tolerances.precision == INT8_WEIGHTS else np.maximum
                explained[name] = join(explained[name], variation.explained(noise[name]))
                if count == 1 or misscaled[name]:
                    misscaled[name] = list(variation.misscaled(self._tolerances, noise[name]))
                problems[name] = [*variation.unexplained(excess[name], explained[name]), *misscaled[name]]
            unexcused = {name for name in unexcused if not variations[name].is_all_noise(noise[name])}
            if not (unexcused or any(problems.values())) or (count >= _FEW_PASSES and exceeds(_HOPELESS)):
                break
        if exceeds(1) and not problems:
            self._caveats.append("the noise of rounding could not be measured, so outputs are judged only as a whole.")
        return {name: found for name, found in problems.items() if name not in unexcused}
