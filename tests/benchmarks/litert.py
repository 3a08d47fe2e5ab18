"""The LiteRT target beside onnx2tf: the CPU time of a conversion, and the latency of its result on one thread.

python -m tests.benchmarks.litert CORPUS --onnx2tf PROGRAM [--keep FOLDER] [--only MODEL ...]

CORPUS has a folder for each model, with model.onnx, inputs.npz and outputs.npz. Install onnx2tf in an environment of
its own. Its files and times stay in the folder given as --keep, and a later run uses them again.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from itertools import permutations, product
from json import dumps
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import modelbuild

MODELS = (
    *("blazeface", "dtln_lstm", "fastestdet", "mlagents_3dball", "mnist_cntk", "mnist_qdq", "ppocr_cls", "ppocr_rec"),
    *("style_transfer", "ultraface_rfb_onnx", "yunet"),
)
TOLERANCE = 2e-4  # of an output's largest value
TOLERANCES = {"mnist_qdq": 2e-2}  # a quantized model may round one step the other way
CONVERSIONS, ROUNDS, SECONDS_A_ROUND = 3, 150, 1e-3


def cpu_seconds(command, folder, path=None):
    """Returns the least CPU time that a command and its children take."""
    environment = os.environ | ({"PATH": f"{path}{os.pathsep}{os.environ['PATH']}"} if path else {})
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


class Model:
    def __init__(self, folder):
        self.name, self.source = folder.name, folder / "model.onnx"
        self.inputs, self.outputs = (dict(np.load(folder / f"{role}.npz")) for role in ("inputs", "outputs"))

    def agrees(self, name, got):
        wanted = self.outputs[name]
        limit = TOLERANCES.get(self.name, TOLERANCE) * max(np.abs(wanted).max(), 1e-6)
        return got.shape == wanted.shape and np.abs(got - wanted).max() <= limit

    def ours(self, folder, runs):
        """Returns the artifact and its CPU time. Neither tool is asked to check its result."""
        shapes = dumps({name: value.shape for name, value in self.inputs.items()})
        command = [sys.executable, "-m", "modelbuild", "convert", self.source, "--to", "litert", "--no-check"]
        command += ["--inputs", shapes, "--outputs", dumps(list(self.outputs))]
        seconds = min(cpu_seconds([*command, "-o", f"{self.name}{run}"], folder) for run in range(runs))
        return folder / f"{self.name}0.tflite", seconds

    def theirs(self, program, folder, runs):
        folder = folder / self.name
        if not (record := folder / "seconds").exists():
            folder.mkdir(parents=True, exist_ok=True)
            shapes = [f"{name}:{','.join(map(str, value.shape))}" for name, value in self.inputs.items()]
            command = [program, "-i", "model.onnx", "-o", ".", "-tb", "flatbuffer_direct", "-ois", *shapes]
            seconds = []
            for _ in range(runs):
                shutil.copy(self.source, folder)  # onnx2tf overwrites its input
                seconds.append(cpu_seconds(command, folder, program.parent))
            record.write_text(str(min(seconds)))
        return folder / "model_float32.tflite", float(record.read_text())

    def ours_is_right(self, file):
        got = modelbuild.run(file, self.inputs)
        return all(self.agrees(name, got[name]) for name in self.outputs)

    def theirs_is_right(self, file):
        """onnx2tf does not record how it moves axes, so any order of them that gives the right numbers counts."""
        try:
            interpreter = loaded(file)
            ports = interpreter.get_input_details()
            choices = [
                [moved for value in self.inputs.values() for moved in orders(value) if moved.shape == (*port["shape"],)]
                for port in ports
            ]
            for feeds in product(*choices):
                for port, value in zip(ports, feeds, strict=True):
                    interpreter.set_tensor(port["index"], np.ascontiguousarray(value))
                interpreter.invoke()
                results = [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
                got = [moved for result in results for moved in orders(result)]
                if all(any(self.agrees(name, moved) for moved in got) for name in self.outputs):
                    return True
        except (RuntimeError, ValueError):
            return False
        return False


def orders(array):
    return [array.transpose(perm) for perm in permutations(range(array.ndim))]


def loaded(file):
    interpreter = Interpreter(str(file), num_threads=1)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.tensor(port["index"])().fill(1)
    return interpreter


def milliseconds(*files):
    """Returns the least CPU time of a run of each file. They take turns, so that all meet the same load."""
    timers = [timeit.Timer(loaded(file).invoke, timer=time.thread_time) for file in files]
    number = max(1, round(SECONDS_A_ROUND / min(timers[0].repeat(3, 1))))
    rounds = [[timer.timeit(number) for timer in timers] for _ in range(ROUNDS)]
    return [min(times) / number * 1000 for times in zip(*rounds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--onnx2tf", type=Path, required=True, help="the peer's program")
    parser.add_argument("--keep", type=Path, help="where the peer's files are kept between runs")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--conversions", type=int, default=CONVERSIONS, help="how many to take the quickest of")
    arguments = parser.parse_args()
    print("| Model | Right | onnx2tf right | CPU s | onnx2tf CPU s | Ratio | ms | onnx2tf ms | Ratio |")
    print("|---|---|---|---|---|---|---|---|---|")
    ratios = []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for model in (Model(arguments.corpus.resolve() / name) for name in arguments.only):
            peer = arguments.onnx2tf.absolute(), (arguments.keep or scratch).resolve()
            theirs, their_seconds = model.theirs(*peer, arguments.conversions)
            ours, seconds = model.ours(scratch, arguments.conversions)
            right = [model.ours_is_right(ours), model.theirs_is_right(theirs)]
            cells = [model.name, *("yes" if each else "no" for each in right)]
            cells += [f"{figure:.2f}" for figure in (seconds, their_seconds, seconds / their_seconds)]
            if all(right):
                latency, their_latency = milliseconds(ours, theirs)
                ratios.append(latency / their_latency)
                cells += [f"{latency:.3g}", f"{their_latency:.3g}", f"{ratios[-1]:.2f}"]
            else:
                cells += [f"{milliseconds(ours)[0]:.3g}", "", ""]
            print(f"| {' | '.join(cells)} |", flush=True)
    if ratios:
        print(f"\nThe geometric mean of the latency ratios is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
