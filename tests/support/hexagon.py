"""Taking a core graph through calibration, quantization and the Hexagon emitter, in process."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from modelbuild.graph.files import write_graph
from modelbuild.runtime import detection
from modelbuild.stages import calibrate, quantize
from tests.support.emitting import emit_graph
from tests.support.graphs import feeds_for, run_graph


@dataclass
class Built:
    path: Path
    feeds: dict
    expected: dict

    @property
    def operators(self):
        """The DSP's operators, without the input and output nodes."""
        return [operation.type for operation in detection.load(self.path).operations()[1:-1]]

    def run(self, feeds=None):
        return detection.run(self.path, self.feeds if feeds is None else feeds)

    def sqnr(self):
        """The worst output's signal-to-noise ratio against the float graph, in dB."""
        return min(sqnr(got, self.expected[name]) for name, got in self.run().items())


def sqnr(got, wanted):
    assert got.shape == wanted.shape
    wanted = wanted.astype(np.float64)
    return 10 * np.log10((np.square(wanted).sum() + 1e-30) / (np.square(got - wanted).sum() + 1e-40))


def build(graph, folder, feeds=None, **options):
    """Calibrated by min and max on the one input that it is then run on, so that only rounding is left."""
    feeds = feeds_for(graph) if feeds is None else feeds
    fused, samples, statistics, qdq, path = (folder / name for name in ("f.onnx", "s.npz", "lock", "q.onnx", "dsp.pb"))
    expected = run_graph(graph, feeds)
    write_graph(graph, fused)
    np.savez(samples, **{name: value[None] for name, value in feeds.items()})
    calibrate.run(fused=fused, calibration=[samples], statistics=statistics, ranges=folder / "ranges", method="minmax")
    quantize.run(fused=fused, statistics=statistics, qdq=qdq, target="hexagon", options=options)
    files = [path, path.with_suffix(".data")]
    manifest, layers = folder / "dsp.pb.json", folder / "layers.json"
    emit_graph(graph=qdq, files=files, manifest=manifest, layers=layers, target="hexagon", options=options)
    return Built(path, feeds, expected)
