"""Build and simulation times, as ratios to floors that are measured side by side. Run it on a quiet machine:

python -m tests.benchmarks.speed [ROW ...] [--frozen-graph FILE INPUT=SIZES]
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import psutil
import threadpoolctl
from onnx import helper, numpy_helper

from modelbuild.runtime import detection

COPY = [sys.executable, "-c", "import onnx; onnx.save(onnx.load('model.onnx'), 'copy.onnx')"]
SCONS = [sys.executable, "-m", "SCons", "-Q"]
MODELBUILD = [sys.executable, "-m", "modelbuild"]
QUANTIZE = """import numpy
from onnxruntime.quantization import CalibrationDataReader, quant_pre_process, quantize_static
class Samples(CalibrationDataReader):
    feeds = ({'x': sample} for sample in numpy.load('samples.npy'))
    def get_next(self):
        return next(self.feeds, None)
quant_pre_process('model.onnx', 'folded.onnx', skip_symbolic_shape=True)
quantize_static('folded.onnx', 'peer.onnx', Samples(), per_channel=True)
"""
MEGABYTE = 1e6


class Network:
    """An ONNX model of convolution blocks with seeded weights, as an exporter would leave it."""

    def __init__(self, channels, size):
        self.nodes, self.weights, self.random = [], [], np.random.default_rng(0)
        self.shape = [1, channels, size, size]

    def node(self, op, *inputs, **attributes):
        names = [self.constant(entry) if isinstance(entry, np.ndarray) else entry for entry in inputs]
        self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(array.astype(np.float32), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def block(self, x, inputs, outputs, kernel=3, stride=1):
        weight = self.random.normal(0, (kernel**2 * inputs) ** -0.5, (outputs, inputs, kernel, kernel))
        y = self.node("Conv", x, weight, pads=[kernel // 2] * 4, strides=[stride] * 2)
        scale, variance = self.random.uniform(0.9, 1.1, (2, outputs))
        return self.node("BatchNormalization", y, scale, *self.random.normal(0, 0.1, (2, outputs)), variance)

    def save(self, path, y):
        x, y = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)
            for name, dims in (("x", self.shape), (y, None))
        )
        graph = helper.make_graph(self.nodes, "benchmark", [x], [y], self.weights)
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def write_chain(path, blocks, channels, size=14):
    net, x = Network(channels, size), "x"
    for _ in range(blocks):
        x = net.node("Relu", net.block(x, channels, channels))
    net.save(path, x)


def write_resnet18(path):
    net, width = Network(3, 224), 64
    x = net.node("Relu", net.block("x", 3, width, kernel=7, stride=2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // width
        y = net.block(net.node("Relu", net.block(x, width, outputs, stride=stride)), outputs, outputs)
        x = net.node("Relu", net.node("Add", y, x if stride == 1 else net.block(x, width, outputs, 1, stride)))
        width = outputs
    features = net.node("Flatten", net.node("GlobalAveragePool", x))
    net.save(path, net.node("Gemm", features, net.random.normal(0, 0.04, (1000, width)), transB=1))


def project(folder, body, chain=None, tools=("default", "modelbuild")):
    folder.mkdir(exist_ok=True)
    (folder / "SConstruct").write_text(f"env = Environment(tools={list(tools)})\n{body}\n")
    if chain:
        write_chain(folder / "model.onnx", *chain)
    return folder


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timed(command, folder):
    return seconds(partial(subprocess.run, command, cwd=folder, check=True, capture_output=True))


def cold(folder, *flags):
    timed([*SCONS, "-c"], folder)
    return timed([*SCONS, *flags], folder)


def peak_bytes(command, folder):
    """The most resident memory that a command and its children hold together, mapped files included."""
    peak, process = 0, psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children(recursive=True))))
        except psutil.Error:
            continue  # one has just ended
        time.sleep(0.002)
    assert process.returncode == 0
    return peak


def cold_peak(folder):
    timed([*SCONS, "-c"], folder)
    return peak_bytes(SCONS, folder)


def compare(label, ours, floor, rounds=5, unit="s"):
    """The median of alternating rounds, after one that warms the file cache."""
    pairs = [(ours(), floor()) for _ in range(rounds + 1)][1:]
    ratio, mine, theirs = (
        statistics.median(values) for values in ([a / b for a, b in pairs], *zip(*pairs, strict=True))
    )
    print(f"{label:<44}{ratio:6.2f} x   ({mine:.3g} {unit} against {theirs:.3g} {unit})", flush=True)


def netdef(check=False, source="'model.onnx'"):
    return f"env.NetDef('out/m', {source}, check={check})"


def conversion(folder, _):
    project(folder, netdef(), (20, 256))
    compare("47 MB to NetDef, cold", partial(cold, folder), partial(timed, COPY, folder))
    compare(
        "  its peak memory", lambda: cold_peak(folder) / MEGABYTE, lambda: peak_bytes(COPY, folder) / MEGABYTE, 1, "MB"
    )
    project(folder, netdef(check=True))
    compare("  checked", partial(cold, folder), partial(timed, COPY, folder))


def frozen(folder, arguments):
    if not arguments.frozen_graph:
        print("a frozen graph: give one with --frozen-graph")
        return
    file, (name, sizes) = Path(arguments.frozen_graph[0]).resolve(), arguments.frozen_graph[1].split("=")
    blocks = max(1, round(file.stat().st_size / (64 * 64 * 9 * 4)))  # an ONNX file of the same size
    project(folder, netdef(source=f"{str(file)!r}, inputs={{{name!r}: [{sizes}]}}"), (blocks, 64))
    compare("a frozen TensorFlow graph, cold", partial(cold, folder), partial(timed, COPY, folder))


def shell(folder, _):
    write_chain(folder / "model.onnx", 3, 16)
    convert = [*MODELBUILD, "convert", "model.onnx", "--to", "netdef", "-o", "m"]
    compare("29 kB from the shell, checked", partial(timed, convert, folder), partial(timed, COPY, folder), rounds=9)


def uint8(folder, _):
    project(folder, "env.Onnx('out/m', 'model.onnx', precision='uint8', calibration='samples.npy', check=False)")
    peer = partial(timed, [sys.executable, "-c", QUANTIZE], folder)
    for label, write, shape in (
        ("9 MB", partial(write_chain, blocks=16, channels=128, size=28), (128, 28, 28)),
        ("ResNet-18", write_resnet18, (3, 224, 224)),
    ):
        write(folder / "model.onnx")
        np.save(folder / "samples.npy", np.random.default_rng(0).normal(size=(64, 1, *shape)).astype(np.float32))
        compare(f"{label} to uint8 from 64 samples", partial(cold, folder), peer, rounds=3)


def commands(folder, _):
    """Every command and every float target, at two sizes."""
    lines = [
        *(
            f"convert model.onnx --to {target} -o new --no-check"
            for target in ("netdef", "barracuda", "onnx", "litert")
        ),
        "check m.pb model.onnx",
        "diff m.pb m.onnx",
        "run m.pb x.npz -o y.npz",
        "inspect m.pb",
        "inspect model.onnx",
        "verify m.zip",
    ]
    body = "m = env.NetDef('m', 'model.onnx')\nenv.Onnx('m', 'model.onnx', check=False)\nenv.ModelRelease('m.zip', m)"
    for blocks in (20, 200):
        here = project(folder / str(blocks), f"{body}\nenv.ModelReport('m.html', m)", (blocks, 256))
        np.savez(here / "x.npz", x=np.ones((1, 256, 14, 14), np.float32))
        timed(SCONS, here)
        print(f"{(here / 'model.onnx').stat().st_size / MEGABYTE:.0f} MB:")
        floor = partial(timed, COPY, here)
        for line in lines:
            compare(
                f"  {line.removesuffix(' -o new --no-check')}",
                partial(timed, [*MODELBUILD, *line.split()], here),
                floor,
                3,
            )
        compare("  the report", partial(reported, here), floor, 3)
        shutil.rmtree(here)


def reported(folder):
    for file in (folder / "m.html", *folder.rglob("*.survey.json")):
        file.unlink()
    return timed([*SCONS, "m.html"], folder)


def largest(folder, _):
    project(folder, netdef(), (850, 256))
    size = (folder / "model.onnx").stat().st_size / MEGABYTE
    for builder in ("NetDef", "Barracuda", "Onnx", "LiteRT"):
        project(folder, f"env.{builder}('out/m', 'model.onnx', check=False)")
        compare(f"2 GB to {builder}: peak memory", lambda: cold_peak(folder) / MEGABYTE, lambda: size, 1, "MB")
        timed([*SCONS, "-c"], folder)


def several(folder, count):
    project(folder, f"for i in range({count}): env.NetDef(f'out/{{i}}', f'{{i}}.onnx', check=False)", (20, 256))
    for index in range(count):
        shutil.copyfile(folder / "model.onnx", folder / f"{index}.onnx")
    return folder


def idle(folder, _):
    copies = "for i in range(20): env.Command(f'o{i}', 'SConstruct', Copy('$TARGET', '$SOURCE'))"
    builds = (
        partial(timed, [*SCONS, "-j2"], f)
        for f in (several(folder / "a", 20), project(folder / "b", copies, tools=["default"]))
    )
    compare("nothing to do, twenty models, 940 MB", *builds, rounds=21)


def nodes(folder, _):
    many, few = (project(folder / str(blocks), netdef(), (blocks, 4)) for blocks in (2000, 200))
    compare("6,000 nodes against 600", partial(cold, many), partial(cold, few), rounds=3)


def weights(folder, _):
    large, small = (project(folder / str(blocks), netdef(), (blocks, 256)) for blocks in (200, 20))
    compare("470 MB against 47 MB", partial(cold, large), partial(cold, small), rounds=3)
    size = (large / "model.onnx").stat().st_size
    compare("  its peak memory against the file", lambda: cold_peak(large) / MEGABYTE, lambda: size / MEGABYTE, 1, "MB")


def jobs(folder, _):
    several(folder, 8)
    compare("eight models, -j2 against -j1", partial(cold, folder, "-j2"), partial(cold, folder, "-j1"), rounds=3)


def simulators(folder, _):
    calls = {
        "float.pb": "NetDef",
        "uint8.pb": "NetDef, precision='uint8'",
        "dsp.pb": "Hexagon",
        "unity.nn": "Barracuda",
    }
    lines = [
        f"env.{call.partition(',')[0]}({file!r}, model, check=False,{call.partition(',')[2]})"
        for file, call in calls.items()
    ]
    project(folder, "\n".join(["model = env.Model('m', 'model.onnx', calibration='x.npy')", *lines]))
    write_resnet18(folder / "model.onnx")
    image = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)
    np.save(folder / "x.npy", image)
    timed([*SCONS, "-j2"], folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    reference = partial(onnxruntime.InferenceSession(folder / "model.onnx", options).run, None, {"x": image})
    with threadpoolctl.threadpool_limits(1):
        for file in calls:
            simulate = partial(detection.load(folder / file).run, {"x": image.transpose(0, 2, 3, 1)})
            compare(f"simulating ResNet-18: {file}", partial(seconds, simulate), partial(seconds, reference))


def linking(folder, _):
    body = "env.Program('app', ['main.c', env.EmbedModel('model', env.NetDef('m', 'model.onnx', check=False))])"
    project(folder, body, (21, 256))
    (folder / "main.c").write_text('#include "model.h"\nint main(void) { return model_weights[0]; }\n')
    timed(SCONS, folder)
    print(f"compiling and linking 50 MB with gcc: {timed(['gcc', 'main.c', 'model_data.c'], folder):.2f} s")


ROWS = {
    row.__name__: row
    for row in (conversion, frozen, shell, uint8, idle, nodes, weights, largest, jobs, commands, simulators, linking)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--frozen-graph", nargs=2, metavar=("FILE", "INPUT=SIZES"))
    given = parser.parse_args()
    for name in given.rows or ROWS:
        with tempfile.TemporaryDirectory() as scratch:
            ROWS[name](Path(scratch), given)
