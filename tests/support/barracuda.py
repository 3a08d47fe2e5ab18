"""Converting core graphs for Barracuda in-process, and making `.nn` files layer by layer."""

import json
from pathlib import Path

import numpy as np
import pytest

from modelbuild.runtime.manifest import Manifest
from modelbuild.runtime.running import run_as_source
from modelbuild.targets.barracuda.model import BarracudaModel, Dataset, Release
from modelbuild.targets.barracuda.portability import find_hazards
from modelbuild.targets.barracuda.reader import read
from modelbuild.targets.barracuda.simulator.worker import Worker
from modelbuild.targets.barracuda.target import TARGET
from modelbuild.targets.barracuda.writer import write
from tests.support.graphs import assert_close, feeds_for, run_graph

VERSIONS = ("3.0", "2.0", "1.0")
every_setting = pytest.mark.parametrize(
    "options", [*({"version": version} for version in VERSIONS), {"precision": "fp16"}], ids=[*VERSIONS, "fp16"]
)

# Small files, with what Barracuda 3.0.0's reference back end gave for them and the engines that gave the same.
VECTORS = Path(__file__).parents[1] / "data" / "barracuda"
ACCEPTED = json.loads((VECTORS / "accepted" / "index.json").read_text())


class Converted:
    """A graph's artifact, read back from its bytes. The graph is used up."""

    def __init__(self, graph, **options):
        self.artifact = artifact = TARGET.emit(graph, TARGET.spec.configure(options))
        self.content = b"".join(artifact.files[0])
        self.model = read(memoryview(self.content))
        self.worker = Worker(self.model)
        self.manifest = Manifest(
            "barracuda", options, artifact.inputs, artifact.outputs, artifact.state, splits=artifact.splits
        )
        self.hazards = list(find_hazards(self.worker, Release.named(options.get("version", "3.0"))))

    @property
    def kinds(self):
        return [layer.kind for layer in self.model.layers]

    def run(self, feeds):
        return run_as_source(self.worker, self.manifest, feeds)


def assert_converts(graph, feeds=None, **options):
    """The artifact holds no hazard, and computes what onnxruntime does."""
    feeds = feeds or feeds_for(graph, batch=3)
    wanted = run_graph(graph, feeds)
    converted = Converted(graph, **options)
    assert converted.hazards == []
    assert_close(converted.run(feeds), wanted, 3e-2 if options.get("precision") == "fp16" else 5e-5)
    return converted


def datasets(*arrays):
    return [Dataset(f"weights{index}", np.asarray(array, np.float32)) for index, array in enumerate(arrays)]


def file_of(*layers, x=(1, 6, 7, 2), version=16, **fields):
    """The bytes of a model with the input `x`, whose last layer is its output."""
    return b"".join(write(BarracudaModel(version, {"x": x}, [layers[-1].name], layers, **fields)))


def worker_of(content):
    return Worker(read(memoryview(content)))
