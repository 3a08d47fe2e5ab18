"""Small ONNX sources, and the `modelbuild` command run on them in this process."""

import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from modelbuild import cli
from tests.support.graphs import weights


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*words):
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        status = cli.main(list(map(str, words)))
    assert "bug in modelbuild" not in err.getvalue(), err.getvalue()
    return Outcome(status, out.getvalue(), err.getvalue())


def source(path, text, *, opset=17, **constants):
    """An ONNX file from a graph in ONNX's text form, less its name, and its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> model {text}')
    for name, value in constants.items():
        array = np.asarray(value)
        model.graph.initializer.append(
            numpy_helper.from_array(np.float32(array) if array.dtype == float else array, name)
        )
    onnx.save(model, path)
    return path


def cnn(path, *, batch=1, **changed):
    """Three convolutions, of 9,216 + 18,432 + 2,048 multiply-adds, and a softmax over their averages."""
    text = f"""(float[{batch},4,8,8] image) => (float[{batch},4] scores) {{
        c1 = Conv<pads=[1,1,1,1]>(image, w1)
        first = Relu(c1)
        c2 = Conv<pads=[1,1,1,1]>(first, w2)
        second = Relu(c2)
        third = Conv(second, w3)
        pooled = GlobalAveragePool(third)
        flat = Flatten(pooled)
        scores = Softmax(flat)
    }}"""
    filters = {"w1": weights(4, 4, 3, 3) / 6, "w2": weights(8, 4, 3, 3) / 6, "w3": weights(4, 8, 1, 1)}
    return source(path, text, **filters | changed)


def convert(model, *flags, to="onnx", name=None):
    """The main file of the artifact, which must build, in a folder `out` beside the model."""
    done = command("convert", model, "--to", to, "-o", model.parent / "out" / (name or model.stem), *flags)
    assert done.status == 0, done.err
    return Path(done.out.splitlines()[0]).absolute()


def check_file(artifact):
    return json.loads(Path(f"{artifact}.check.json").read_text())


def samples(path, **arrays):
    np.savez(path, **{name: np.asarray(values, np.float32) for name, values in arrays.items()})
    return path


def verdict(folder, right, wrong, *flags, built_with=(), to="onnx", **constants):
    """The check, against the graph `right`, of an artifact that was converted from the graph `wrong`."""
    artifact = convert(source(folder / "wrong.onnx", wrong, **constants), "--no-check", *built_with, to=to)
    done = command("check", artifact, source(folder / "right.onnx", right, **constants), "--json", *flags)
    assert done.status == (0 if done.json["passed"] else 1)
    return done.json


def unary(body, dims="1,8", result="float[1,8]"):
    return f"(float[{dims}] x) => ({result} y) {{ {body} }}"
