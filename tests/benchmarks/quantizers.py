"""modelbuild's quantizer beside onnxruntime's static one, by SQNR on samples that calibration has not seen.

    python -m tests.benchmarks.quantizers FOLDER [MODEL ...]

FOLDER holds `corpus/<model>/case.json` and `data/`. Both quantizers get the same fused float graph and the same
samples. onnxruntime's is tried with min/max and with percentile calibration, and its better score counts.
"""

import argparse
import contextlib
import io
import json
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization as peer
from PIL import Image

from modelbuild.plan.catalog import format_of, format_to_prepare
from modelbuild.stages import calibrate, frontend, fuse, prepare, quantize
from tests.support.emitting import emit_graph
from tests.support.quantizing import sqnr

CALIBRATORS = (peer.CalibrationMethod.MinMax, peer.CalibrationMethod.Percentile)
SAMPLES = 200  # to calibrate with, and as many again to score on
LARGE_SAMPLES = 16  # to calibrate with for inputs of over 64 x 64 x 3, to bound onnxruntime's memory


def views(picture, count):
    """Seeded crops, mirror images and exposures of one picture, within its own range of values."""
    random, low, high = np.random.default_rng(0), picture.min(), picture.max()
    axis = 1 if picture.shape[1] in (1, 3) else 3
    planes = np.moveaxis((picture - low) / (high - low), axis, 1)[0]
    height, width = planes.shape[1:]
    for _ in range(count):
        zoom = random.uniform(0.65, 1)
        left, top = random.uniform(0, 1 - zoom, 2)
        box = (left * width, top * height, (left + zoom) * width, (top + zoom) * height)
        view = np.stack([Image.fromarray(p).resize((width, height), Image.Resampling.BILINEAR, box) for p in planes])
        view = view[..., :: random.choice([1, -1])].clip(0, 1) ** random.uniform(0.7, 1.4) * random.uniform(0.7, 1)
        yield np.moveaxis(view[None] * (high - low) + low, 1, axis)


def samples_for(case, example):
    """Real data where there is some, and else views of the model's one example."""
    data = case.parents[1] / "data"
    if "mnist" in case.name:
        samples = np.load(data / "mnist.npz")["images"][: 2 * SAMPLES] / 255
    elif "kws" in case.name:
        stored = np.load(data / "speech_commands_mfcc.npz")
        samples = (stored["features_int8"][: 2 * SAMPLES].astype(int) - stored["zero_point"]) * stored["scale"]
    else:
        samples = np.stack(list(views(example, SAMPLES + (LARGE_SAMPLES if example.size > 64 * 64 * 3 else SAMPLES))))
    return np.split(samples.astype(np.float32).reshape(-1, *example.shape), [-SAMPLES])


class Contest:
    """One model, fused and calibrated."""

    def __init__(self, case, work):
        self._work = work
        ((self._input, example),) = np.load(case / "inputs.npz").items()
        self._seen, self._unseen = samples_for(case, example)
        sources = [case / name for name in json.loads((case / "case.json").read_text())["source"]]
        if spec := format_to_prepare(sources[0]):
            prepare.run(source=sources[0], frontend=spec.name, prepared=work / "frozen.pb")
            sources = [work / "frozen.pb"]
        ports = {"inputs": {self._input: list(example.shape)}, "outputs": list(np.load(case / "outputs.npz"))}
        frontend.run(sources=sources, graph=work / "graph", frontend=format_of(sources[0]), **ports)
        fuse.run(graph=work / "graph", fused=work / "fused")
        np.save(work / "seen.npy", self._seen)
        calibrate.run(
            fused=work / "fused", calibration=[work / "seen.npy"], statistics=work / "lock", ranges=work / "r"
        )
        self._float = self._emitted(work / "fused", {"precision": "fp32", "opset": 17})
        self._wanted = self._outputs(self._float)

    def ours(self, per_channel):
        work, options = self._work, {"precision": "uint8", "opset": 17, "per_channel": per_channel}
        quantize.run(fused=work / "fused", statistics=work / "lock", qdq=work / "qdq", target="onnx", options=options)
        return self._score(self._emitted(work / "qdq", options))

    def theirs(self, per_channel, calibrator):
        feeds = iter({self._input: sample} for sample in self._seen)
        reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
        with contextlib.redirect_stdout(io.StringIO()):
            peer.quantize_static(
                self._float,
                self._work / "peer.onnx",
                reader,
                per_channel=per_channel,
                activation_type=peer.QuantType.QUInt8,
                weight_type=peer.QuantType.QInt8 if per_channel else peer.QuantType.QUInt8,
                calibrate_method=calibrator,
            )
        return self._score(self._work / "peer.onnx")

    def _emitted(self, graph, options):
        file, work = self._work / f"{options['precision']}.onnx", self._work
        emit_graph(graph=graph, files=[file], manifest=work / "m", layers=work / "l", target="onnx", options=options)
        return file

    def _outputs(self, model):
        """Unoptimised, so that the CPU's integer kernels, which can saturate on the peer's weights, play no part."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, options)
        return [np.stack(x) for x in zip(*(session.run(None, {self._input: x}) for x in self._unseen), strict=True)]

    def _score(self, model):
        """Each output's SQNR over all the unseen samples, averaged."""
        return np.mean([sqnr(*pair) for pair in zip(self._outputs(model), self._wanted, strict=True)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    cases = [file.parent for file in sorted(arguments.folder.glob("corpus/*/case.json"))]
    cases = [case for case in cases if json.loads((case / "case.json").read_text()).get("uint8")]
    print("| Model | Per tensor | onnxruntime | Per channel | onnxruntime |\n|---|--:|--:|--:|--:|")
    behind = False
    for case in cases:
        if case.name in arguments.models or not (arguments.models or case.name.endswith("_qdq")):
            with tempfile.TemporaryDirectory() as work:
                contest = Contest(case, Path(work))
                pairs = [(contest.ours(p), max(contest.theirs(p, c) for c in CALIBRATORS)) for p in (False, True)]
            print(f"| {case.name} |", *(f"{ours:.1f} | {theirs:.1f} |" for ours, theirs in pairs), flush=True)
            behind |= any(ours <= theirs for ours, theirs in pairs)
    return int(behind)


if __name__ == "__main__":
    raise SystemExit(main())
