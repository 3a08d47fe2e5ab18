"""Calibrating and quantizing small core graphs through the real stages."""

import numpy as np

import modelbuild
from modelbuild.graph.files import read_graph, write_graph
from modelbuild.stages import calibrate, quantize
from tests.support.emitting import emit_graph
from tests.support.graphs import feeds_for, run_graph

TARGETS = {
    "netdef": {"precision": "uint8"},
    "hexagon": {},
    "onnx": {"precision": "uint8", "opset": 17},
}


class Bench:
    """A fused graph in a folder, with the files that the stages make of it."""

    def __init__(self, folder, graph):
        self.graph = graph
        self.fused, self.samples, self.lock = folder / "fused.onnx", folder / "samples.npz", folder / "model.lock"
        self.ranges, self.qdq = folder / "model.ranges", folder / "qdq.onnx"
        write_graph(graph, self.fused)

    def calibrate(self, samples=16, **options):
        """`samples` is a list of feeds, or how many seeded ones to draw."""
        if isinstance(samples, int):
            samples = [feeds_for(self.graph, 1, seed) for seed in range(1, samples + 1)]
        np.savez(self.samples, **{name: np.stack([feeds[name] for feeds in samples]) for name in samples[0]})
        calibrate.run(fused=self.fused, calibration=[self.samples], statistics=self.lock, ranges=self.ranges, **options)
        return self

    def quantize(self, target="netdef", options=None, **keywords):
        """The QDQ graph: from the lock if there is one, unless `ranges` is given."""
        if self.lock.exists() and "ranges" not in keywords:
            keywords.setdefault("statistics", self.lock)
        options = TARGETS[target] | (options or {})
        quantize.run(fused=self.fused, qdq=self.qdq, target=target, options=options, **keywords)
        return read_graph(self.qdq)

    def run(self, target, feeds):
        """The outputs of the artifact that is emitted from the last QDQ graph."""
        suffixes = [".onnx"] if target == "onnx" else [".pb", ".data"]
        files = [self.qdq.with_name(f"{target}{suffix}") for suffix in suffixes]
        manifest, layers = (self.qdq.with_name(name) for name in (f"{files[0].name}.json", "layers"))
        emit_graph(
            graph=self.qdq, files=files, manifest=manifest, layers=layers, target=target, options=TARGETS[target]
        )
        return modelbuild.run(str(files[0]), feeds)

    def sqnr(self, qdq, feeds=None):
        """The worst output's, in decibels; by default on an input that calibration has not seen."""
        feeds = feeds or feeds_for(self.graph, 1)
        got = run_graph(qdq, feeds)
        return min(sqnr(got[name], wanted) for name, wanted in run_graph(self.graph, feeds).items())


def sqnr(got, wanted):
    wanted = np.asarray(wanted, np.float64)
    return 10 * np.log10(np.square(wanted).sum() / max(np.square(got - wanted).sum(), 1e-300))


def nodes(graph, op):
    return [node for node in graph if node.op_type == op]


def span(value):
    """The range of the grid that a FakeQuantize node's result lies on."""
    scale, zero_point = value.producer.attrs["scale"], value.producer.attrs["zero_point"]
    return -zero_point * scale, (255 - zero_point) * scale
