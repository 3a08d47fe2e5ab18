"""Choosing the reference for a model, and falling back where its framework cannot run it."""

import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import TypeVar

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import BrokenInstallation, ModelError
from modelbuild.base.frozen import frozen
from modelbuild.check.expected import Basis
from modelbuild.check.references.core import GraphReference
from modelbuild.check.references.padding import Padding
from modelbuild.frontends.source import Reference, Subgraph
from modelbuild.graph import Graph
from modelbuild.spec.source import source_spec

T = TypeVar("T")
Compute = Callable[[Arrays], Arrays]

# As onnxruntime, TensorFlow and OpenCV word it.
_OUT_OF_MEMORY = re.compile("bad.alloc|Failed to allocate|OOM when allocating|Insufficient memory")


@frozen
class ReferenceModel:
    """The user's files, and the graph that the frontend read from them. With no files, the graph is the reference."""

    sources: Sequence[Path]
    graph: Graph
    signature: str | None = None

    def run(self, outputs: Sequence[str], work: Callable[[Compute], T]) -> tuple[T, Basis]:
        """Returns the result of `work` with the best reference that can do all of it, and which one that was."""
        if not self.sources:
            return self._run_graph(outputs, work, "No source was given.")
        constants = {name: np.asarray(value) for name, value in self.graph.metadata.constants.items()}
        constants |= {name: np.zeros(dims) for name, dims in self.graph.metadata.empty_inputs.items()}
        padding = Padding(self.graph, outputs)
        try:
            inputs = [*(value.label for value in self.graph.feeds), *constants]
            framework = self._framework(inputs, padding.source_outputs)
            basis = Basis("source", f"the source model in {framework.description}")
            return work(lambda feeds: padding.applied_to(framework.run(constants | feeds))), basis
        except BrokenInstallation:
            raise
        except ModelError as error:
            obstacle = " ".join(str(error).split())
            if _OUT_OF_MEMORY.search(obstacle):  # it may not be next time, and a fallback would be cached
                raise MemoryError from error
        return self._run_graph(outputs, work, obstacle)

    def _run_graph(self, outputs: Sequence[str], work: Callable[[Compute], T], obstacle: str) -> tuple[T, Basis]:
        ours = GraphReference(self.graph, outputs)
        return work(ours.run), Basis("frontend", f"modelbuild's own frontend graph in {ours.description}", obstacle)

    def _framework(self, inputs: Sequence[str], outputs: Sequence[str]) -> Reference:
        spec = source_spec(self.graph.metadata.frontend)
        if spec.why_no_reference:
            raise ModelError(spec.why_no_reference)
        subgraph = Subgraph(
            self.sources, inputs, outputs, {v.label: v.element for v in self.graph.feeds}, self.signature
        )
        reference: Reference = import_module(f"modelbuild.frontends.{spec.name}.reference").Reference(subgraph)
        return reference
