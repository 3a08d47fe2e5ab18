"""Builds current models for each target, and prints their size, accuracy and time beside the source's.

    python -m tests.benchmarks.models FOLDER [--models NAME ...] [--targets NAME ...] [--again]

FOLDER holds what `export_models.py` wrote. Each row is kept in FOLDER/results.json as soon as it is measured, and is
measured only once unless `--again` is given. The table shows every row that is kept.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from modelbuild.plan.catalog import TARGETS
from modelbuild.runtime import detection, running
from modelbuild.runtime.manifest import Manifest, manifest_path
from tests.support.quantizing import sqnr

MODELS = ("minilm", "smollm2", "whisper_encoder", "whisper_decoder", "dinov2", "detr", "yolo26n")
BUILDS = {
    "onnx": ("onnx", "fp32"),
    "litert": ("litert", "fp32"),
    "netdef": ("netdef", "fp32"),
    "barracuda": ("barracuda", "fp32"),
    "onnx-int8-weights": ("onnx", "int8-weights"),
    "litert-int8-weights": ("litert", "int8-weights"),
    "onnx-uint8": ("onnx", "uint8"),
    "litert-int8": ("litert", "int8"),
    "qnn-uint16": ("qnn", "uint16"),
}
CALIBRATED = ("uint8", "int8", "uint16")
ROUNDS = 7


def session(file, feeds):
    """Opens a model as an application would, on one thread, with any dynamic size fixed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    opened = onnxruntime.InferenceSession(file, options)
    sizes = {pair for port in opened.get_inputs() for pair in zip(port.shape, feeds[port.name].shape, strict=True)}
    if not (dynamic := [(name, size) for name, size in sizes if isinstance(name, str)]):
        return opened
    for name, size in dynamic:
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(file, options)


def onnx_run(file, feeds):
    return partial(session(file, feeds).run, None, feeds)


def litert_run(file, feeds):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(file), num_threads=1).get_signature_runner()
    types = {name: details["dtype"] for name, details in runner.get_input_details().items()}
    return partial(runner, **{name: value.astype(types[name]) for name, value in feeds.items()})


REAL_RUNTIMES = {"onnx": onnx_run, "litert": litert_run}


def least_milliseconds(*runs):
    """Times the runs in turn, so that a busy machine slows them alike."""
    rounds = [[timeit.timeit(run, number=1, timer=time.process_time) for run in runs] for _ in range(ROUNDS)]
    return (1000 * np.min(rounds, axis=0)).tolist()


def build(stem, source, example, target, precision):
    """Converts with the default check. Returns the error of a build that fails."""
    command = [sys.executable, "-m", "modelbuild", "convert", source, "--to", target, "-o", stem]
    command += ["--precision", precision, "--samples", source.with_suffix(".unseen.npz")]
    for name, value in example.items():
        command += ["--inputs", f"{name}={','.join(map(str, value.shape))}"]
    if precision in CALIBRATED:
        command += ["--calibration", source.with_suffix(".calibration.npz")]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode and (done.stderr.strip() or f"the build ended with status {done.returncode}")


def measure(source, target, precision):
    stored = dict(np.load(source.with_suffix(".unseen.npz")))
    samples = [dict(zip(stored, arrays, strict=True)) for arrays in zip(*stored.values(), strict=True)]
    with tempfile.TemporaryDirectory() as work:
        stem = Path(work, source.stem)
        if error := build(stem, source, samples[0], target, precision):
            return {"error": error}
        artifact = stem.with_suffix(TARGETS[target].suffixes[0])
        original, manifest = session(source, samples[0]), Manifest.read(manifest_path(artifact))
        row = {"bytes": sum(file.stat().st_size for file in detection.files_of(artifact))}
        row |= accuracy(original, partial(running.run_as_source, detection.load(artifact), manifest), samples)
        if target in REAL_RUNTIMES:
            run = REAL_RUNTIMES[target](artifact, running.artifact_feeds(manifest, samples[0]))
            row["ms"], row["source_ms"] = least_milliseconds(run, partial(original.run, None, samples[0]))
        return row


def accuracy(original, run, samples):
    """Compares each output over all the samples, and returns the worst."""
    results = [run(sample) for sample in samples]
    expected = zip(*(original.run(None, sample) for sample in samples), strict=True)
    pairs = [
        (np.float64([result[port.name] for result in results]).ravel(), np.float64(wanted).ravel())
        for port, wanted in zip(original.get_outputs(), expected, strict=True)
    ]
    return {
        "cosine": min(got @ wanted / np.linalg.norm(got) / np.linalg.norm(wanted) for got, wanted in pairs),
        "sqnr": min(math.inf if np.array_equal(got, wanted) else sqnr(got, wanted) for got, wanted in pairs),
    }


def cells(row, source):
    if "error" in row:
        return ["fails its check" if "failed its check" in row["error"] else "does not build", "", "", ""]
    size = f"{row['bytes'] / 1e6:.1f} ({row['bytes'] / source.stat().st_size:.2f})"
    speed = f"{row['ms']:.1f} ({row['ms'] / row['source_ms']:.2f})" if "ms" in row else ""
    return [size, f"{row['cosine']:.4f}", f"{row['sqnr']:.0f}".replace("inf", "exact"), speed]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS)
    parser.add_argument("--targets", nargs="*", choices=BUILDS, default=BUILDS)
    parser.add_argument("--again", action="store_true", help="measure the chosen rows even if they are kept")
    arguments = parser.parse_args()
    kept = arguments.folder / "results.json"
    results = json.loads(kept.read_text()) if kept.exists() else {}
    print("| Model | Target | MB (of the source's) | Cosine | SQNR, dB | ms (of the source's) |")
    print("|---|---|--:|--:|--:|--:|")
    for model in MODELS:
        source, rows = arguments.folder / f"{model}.onnx", results.setdefault(model, {})
        for name, (target, precision) in BUILDS.items():
            if model in arguments.models and name in arguments.targets and (arguments.again or name not in rows):
                rows[name] = measure(source, target, precision)
                kept.write_text(json.dumps(results, indent=1))
                if "error" in rows[name]:
                    print(f"{model} for {name}: {rows[name]['error']}", file=sys.stderr)
            if name in rows:
                label = f"{TARGETS[target].builder} {precision}"
                print("|", " | ".join([model, label, *cells(rows[name], source)]), "|", flush=True)


if __name__ == "__main__":
    main()
