"""How many planted faults the check finds, and whether it fails any right artifact.

    python -m tests.benchmarks.planted_faults FOLDER [MODEL ...]

FOLDER holds `corpus/<model>/case.json` and `data/`. Each fault goes into one layer of the graph that an artifact is
written from, after quantizing. The artifact's bytes are then checked as a build checks them, with samples and without.
"""

import argparse
import json
import math
import tempfile
import zlib
from dataclasses import dataclass, field, replace
from itertools import product, tee
from pathlib import Path

import numpy as np

from modelbuild.base.errors import ModelError
from modelbuild.check.comparison import compare
from modelbuild.check.expected import Expected
from modelbuild.check.judge import Baseline
from modelbuild.check.metrics import violations
from modelbuild.graph import Builder
from modelbuild.graph.files import read_graph, write_graph
from modelbuild.plan.catalog import TARGETS, format_of, format_to_prepare
from modelbuild.runtime.manifest import Manifest
from modelbuild.stages import calibrate, frontend, fuse, prepare, quantize, reference
from tests.benchmarks.quantizers import samples_for
from tests.support.emitting import emit_graph

CHECKED, CALIBRATED = 8, 16  # samples, none of which is used for both
BEYOND_NOISE = 5  # times the error of the right artifacts, on some output
THRESHOLDS = (3, BEYOND_NOISE, 10)
PRECISIONS = ("fp32", "fp16", "int8-weights", "uint8")
MODES = ("samples", "no samples")
RIGHT_ARTIFACTS = [
    *(("onnx", {"precision": precision}) for precision in PRECISIONS),
    *(("barracuda", {"precision": precision}) for precision in PRECISIONS[:2]),
    ("netdef", {"precision": "fp32"}),
    ("netdef", {"precision": "fp16", "runtime": "gpu"}),
    ("netdef", {"precision": "uint8"}),
    ("hexagon", {}),
]


def _set(node, index, array, factor=1):
    quant_params = node.operands[index].quant_params
    quant_params = quant_params and replace(quant_params, scale=np.asarray(quant_params.scale * np.float32(factor)))
    node.replace_input_with(index, Builder.constant(array * np.float32(factor), quant_params=quant_params))
    return True


def swapped_channels(node, random):
    weight = node.operands[1].array.copy()
    axis = 1 if weight.shape[1] > 1 and node.op_type != "MatMul" else 0
    if weight.shape[axis] > 1:
        pair, channels = random.choice(weight.shape[axis], 2, replace=False), weight.swapaxes(0, axis)
        channels[pair] = channels[pair[::-1]]
        return _set(node, 1, weight)
    return False


def dropped_bias(node, _):
    return len(node.operands) > 2 and node.operands[2].array.any() and _set(node, 2, node.operands[2].array * 0)


def shifted_pad(node, _):
    top, left, bottom, right = node.attrs.get("pads", (0, 0, 0, 0))
    if right and node.op_type == "Conv":
        node.attrs = {**node.attrs, "pads": (top, left + 1, bottom, right - 1)}
    return right and node.op_type == "Conv"


def wrong_scale(node, random):
    factor = random.choice([0.5, 0.9, 1.1, 2])
    return all(_set(node, index, node.operands[index].array, factor) for index in range(1, len(node.operands)))


def transposed_kernel(node, _):
    weight = node.operands[1].array
    return weight.ndim == 4 and weight.shape[2] == weight.shape[3] > 1 and _set(node, 1, weight.swapaxes(2, 3))


FAULTS = (swapped_channels, dropped_bias, shifted_pad, wrong_scale, transposed_kernel)


def plant(fault, graph, random):
    """Plants a fault in a random layer that can have it, and returns the layer's name."""
    weighted = ("Conv", "ConvTranspose", "Gemm", "MatMul")
    layers = [n for n in graph if n.op_type in weighted and all(v.is_constant for v in n.operands[1:])]
    return next((layers[i].result.label for i in random.permutation(len(layers)) if fault(layers[i], random)), None)


@dataclass(frozen=True)
class MeasuredOnce(Baseline):
    """The noise does not depend on the artifact, so all the faults share its passes."""

    passes: dict = field(default_factory=dict)

    def noise(self, precision):
        self.passes[precision], copy = tee(self.passes.get(precision) or super().noise(precision))
        return copy


def varied_samples(case, example):
    """Real data or views of a picture where the model takes those, and else the example, shifted and rescaled."""
    count, random = CALIBRATED + CHECKED, np.random.default_rng(0)
    name, first = next(iter(example.items()))
    if len(example) == 1 and (first.ndim == 4 or "kws_ds" in case.name):
        return {name: np.concatenate(samples_for(case, first))[:count]}

    def varied(tensor):
        if np.isin(tensor, (0, 1)).all():  # a mask, an action or an empty state
            return tensor
        axis = int(np.argmax(tensor.shape))
        return np.roll(tensor, random.integers(tensor.shape[axis]), axis) * np.float32(random.uniform(0.5, 1.2))

    return {name: np.stack([varied(tensor) for _ in range(count)]) for name, tensor in example.items()}


class Subject:
    """One model, taken as far as its fused graph and its statistics."""

    def __init__(self, case, work):
        facts, example = json.loads((case / "case.json").read_text()), dict(np.load(case / "inputs.npz"))
        self.name, self.work, self.is_quantizable = case.name, work, facts["uint8"]
        self._sources = read = [case / name for name in facts["source"]]
        if spec := format_to_prepare(read[0]):
            prepare.run(source=read[0], frontend=spec.name, prepared=work / "frozen.pb")
            read = [work / "frozen.pb"]
        ports = {
            "inputs": {k: list(v.shape) for k, v in example.items()},
            "outputs": list(np.load(case / "outputs.npz")),
        }
        frontend.run(
            sources=read, graph=work / "graph", frontend=format_of(read[0]), **ports | facts.get("options", {})
        )
        fuse.run(graph=work / "graph", fused=work / "fused")
        samples = varied_samples(case, example)
        np.savez(work / "seen.npz", **{name: tensors[:CALIBRATED] for name, tensors in samples.items()})
        np.savez(work / "unseen.npz", **{name: tensors[CALIBRATED:] for name, tensors in samples.items()})
        self._with_samples = self._expected("samples", samples=[work / "unseen.npz"])
        self._without = self._expected("random")
        self.arrives_quantized = self._without.precision.needs_calibration
        if self.is_quantizable:
            outputs = {"statistics": work / "statistics", "ranges": work / "ranges"}
            calibrate.run(fused=work / "fused", calibration=[work / "seen.npz"], **outputs)

    def prepared(self, target, given):
        """Returns the target's options, the graph to write, and what to check against in each mode."""
        options, work = TARGETS[target].as_json(TARGETS[target].configure(given)), self.work
        qdq, without = None, self._without
        if given.get("precision", "uint8") == "uint8":
            qdq = work / f"{target}.qdq"
            quantize.run(fused=work / "fused", statistics=work / "statistics", qdq=qdq, target=target, options=options)
            without = self._expected(f"{target}.random", qdq=qdq)
        models = [MeasuredOnce(expected, work / "graph", qdq) for expected in (self._with_samples, without)]
        return options, qdq or work / "fused", models

    def verdicts(self, graph, target, options, models):
        with tempfile.TemporaryDirectory() as folder:
            files, manifest = [Path(folder, f"m{suffix}") for suffix in TARGETS[target].suffixes], Path(folder, "json")
            emit_graph(
                graph=graph, files=files, manifest=manifest, layers=Path(folder, "l"), target=target, options=options
            )
            return [compare(files[0], Manifest.read(manifest), model, {}) for model in models]

    def _expected(self, name, **inputs):
        reference.run(graph=self.work / "graph", sources=self._sources, expected=self.work / name, **inputs)
        return Expected.read(self.work / name)


def error_of(verdict, name):
    """An output's RMS error, relative to the source's."""
    figures = verdict.outputs[name].figures
    return math.inf if figures.not_finite else 10 ** (-figures.sqnr / 20)


def right_verdicts(subject, precision):
    """Yields the verdicts on each right artifact of a precision."""
    for target, given in RIGHT_ARTIFACTS:
        if given.get("precision", "uint8") == precision:
            try:
                options, graph, models = subject.prepared(target, given)
                verdicts = subject.verdicts(graph, target, options, models)
            except ModelError:  # the target refuses the model
                continue
            yield target, verdicts


def measure(subject, precision, repeats, rights, faults):
    """Appends (precision, mode, passed) to `rights`, and the same with the fault's size to `faults`."""
    unharmed = dict(right_verdicts(subject, precision))
    for target, verdicts in unharmed.items():
        about = f"{subject.name} {target} {precision}"
        if any(any(violations(found.figures, verdicts[0].limits)) for found in verdicts[0].outputs.values()):
            print(f"TOO LOSSY {about}: {verdicts[0].faults[0]}", flush=True)
            continue
        for mode, verdict in zip(MODES, verdicts, strict=True):
            rights.append((precision, mode, verdict.passed))
            for fault in verdict.faults:
                print(f"FAILED {about} {mode}: {fault}", flush=True)
    if not all(verdict.passed for verdict in unharmed["onnx"]):  # every fault would seem to be found
        return
    if subject.arrives_quantized:  # its own precision is 8 bits, whatever the artifact's
        unharmed = dict(right_verdicts(subject, "uint8"))
    noise = {
        name: math.sqrt(np.mean([error_of(verdicts[0], name) ** 2 for verdicts in unharmed.values()]))
        for name in unharmed["onnx"][0].outputs
    }
    options, graph, models = subject.prepared("onnx", {"precision": precision})
    for repeat, fault in product(range(repeats), FAULTS):
        random = np.random.default_rng(zlib.crc32(f"{repeat} {fault.__name__} {subject.name}".encode()))
        if layer := plant(fault, faulty := read_graph(graph), random):
            write_graph(faulty, subject.work / "faulty")
            verdicts = subject.verdicts(subject.work / "faulty", "onnx", options, models)
            size = max(error_of(verdicts[0], name) / noise[name] for name in noise)
            for mode, verdict in zip(MODES, verdicts, strict=True):
                faults.append((precision, mode, verdict.passed, size))
                if verdict.passed and size > min(THRESHOLDS):
                    print(f"MISSED {subject.name} {precision}, {mode}: {fault.__name__} in {layer}, {size:.1f} times")


def print_row(heading, rights, faults):
    """Returns the share that was found of the faults beyond the noise."""
    found = {least: [not passed for *_, passed, size in faults if size > least] for least in THRESHOLDS}
    cells = [f"{sum(each)} of {len(each)} ({np.mean(each or 1):.1%})" for each in found.values()]
    print(f"| {heading} | {len(faults)} |", *(f"{cell} |" for cell in cells), end=" ")
    print(f"{sum(not passed for *_, passed in rights)} of {len(rights)} |")
    return np.mean(found[BEYOND_NOISE] or 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--repeats", type=int, default=2, help="faults of each kind, for each model and precision")
    arguments, rights, faults = parser.parse_args(), [], []
    for file in sorted(arguments.folder.glob("corpus/*/case.json")):
        case = file.parent
        if case.name in arguments.models or not (arguments.models or case.name.startswith("tflite")):
            with tempfile.TemporaryDirectory() as work:
                subject = Subject(case, Path(work))
                for precision in PRECISIONS if subject.is_quantizable else PRECISIONS[:3]:
                    measure(subject, precision, arguments.repeats, rights, faults)
    print("| | Faults |", *(f"Found, of those over {least} times the noise |" for least in THRESHOLDS), end=" ")
    print("Right artifacts that failed |\n|---|" + "--:|" * (len(THRESHOLDS) + 2))
    for row in product(PRECISIONS, MODES):
        print_row(", ".join(row), *([each for each in rows if each[:2] == row] for rows in (rights, faults)))
    return int(print_row("All", rights, faults) < 0.99 or not all(passed for *_, passed in rights))


if __name__ == "__main__":
    raise SystemExit(main())
