"""An artifact as something to feed, where there is no source model to go by."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

from modelbuild.base.arrays import Arrays
from modelbuild.check.excitation import declared_distributions
from modelbuild.check.random_inputs import Between, Distributions, Integers, random_samples
from modelbuild.graph import Builder, Graph
from modelbuild.quantize.samples import Samples
from modelbuild.runtime import detection, running
from modelbuild.runtime.manifest import Manifest, Port, manifest_path
from modelbuild.runtime.program import TensorInfo


class ArtifactInterface:
    """By the source's names and layouts, which the manifest gives, or with `raw` by the artifact's own."""

    def __init__(self, path: Path, *, raw: bool, signature: str | None = None) -> None:
        self.program = program = detection.load(path, signature)
        self.manifest = None if raw else Manifest.read(manifest_path(path), signature)
        self._carried: Arrays = {}
        if self.manifest:
            self.inputs = whole_tensors(self.manifest.inputs, self.manifest.splits)
            self.outputs = whole_tensors(self.manifest.source_outputs, self.manifest.splits)
            self.state = dict(self.manifest.state)
        else:
            self.inputs = [*program.inputs, *(fed for fed, _ in program.memories)]
            self.outputs = [*program.outputs, *(made for _, made in program.memories)]
            self.state = {fed.name: made.name for fed, made in program.memories}

    def samples(self, paths: Sequence[Path], *, random_count: int) -> Iterable[Arrays]:
        """Returns the inputs that the files hold, or with no files some seeded random ones."""
        graph, preprocess = self._inputs_alone(), self.manifest.preprocess if self.manifest else None
        if paths:
            return Samples(paths, graph, preprocess)
        safe: Distributions = {v.label: Between(0.01, 1) if v.is_float else Integers(1, 2) for v in graph.feeds}
        declared = declared_distributions(graph, preprocess)
        return list(islice(random_samples(graph, {**safe, **declared}), random_count))

    def step(self, sample: Arrays) -> Arrays:
        """Returns the outputs for one sample. State that the sample lacks comes from the step before."""
        if self.manifest:
            feeds = self._carried | self.manifest.with_parts(sample)
            results = running.run_as_source(self.program, self.manifest, feeds)
        else:
            results = self.program.run(self._carried | sample)
        self._carried = {fed: results[made] for fed, made in self.state.items()}
        return results

    def _inputs_alone(self) -> Graph:
        """Makes a graph of the inputs alone, since `Samples` asks a graph what it takes."""
        g = Builder()
        for tensor in self.inputs:
            g.input(tensor.name, tensor.shape, tensor.dtype)
        splits = self.manifest.splits if self.manifest else {}
        g.graph.state = self.state | {whole: whole for whole, parts in splits.items() if parts[0] in self.state}
        return g.graph


def whole_tensors(ports: Sequence[Port], splits: Mapping[str, Sequence[str]]) -> list[TensorInfo]:
    """Returns the source's tensors behind some ports, with the parts of a split one joined."""
    wholes = {part: whole for whole, parts in splits.items() for part in parts}
    tensors = {}
    for port in ports:
        name = wholes.get(port.name, port.name)
        shape = (*port.shape[:-1], port.shape[-1] * len(splits[name])) if port.name in wholes else port.shape
        tensors[name] = TensorInfo(name, shape, port.dtype)
    return list(tensors.values())
