"""Writing small ONNX and Caffe models, and reading them through the frontend."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.base.mentions import Language, spoken
from modelbuild.formats.protobuf import wire
from modelbuild.frontends.source import Subgraph
from modelbuild.graph.files import read_graph
from modelbuild.plan.catalog import format_of
from modelbuild.stages import custom_frontend, frontend
from tests.support.graphs import assert_close, feeds_for, run_graph

CASES = Path(__file__).parents[1] / "data/sources"


def onnx_file(folder, text, opset=18, functions="", **initializers):
    """A model from a graph in ONNX's text syntax, without the graph's name."""
    imports = f'["": {opset}, "local": 1, "acme": 1, "com.microsoft": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: {imports}> model {text} {functions}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in initializers.items())
    path = _unused(folder, ".onnx")
    path.write_bytes(model.SerializeToString())
    return path


def caffe_files(folder, text, **blobs):
    """A prototxt, and a caffemodel with a list of arrays for each layer."""

    def nested(number, payload):
        return wire.header(number, len(payload)) + payload

    def blob(array):
        dims = onnx.TensorProto(dims=array.shape).SerializeToString()  # encoded as a BlobShape is
        return nested(7, nested(7, dims) + nested(5, array.astype("<f4").tobytes()))

    layers = [nested(100, nested(1, name.encode()) + b"".join(map(blob, arrays))) for name, arrays in blobs.items()]
    prototxt, caffemodel = _unused(folder, ".prototxt"), _unused(folder, ".caffemodel")
    prototxt.write_text(text, encoding="utf-8")
    caffemodel.write_bytes(b"".join(layers) or nested(100, nested(1, b"unused")))
    return [prototxt, caffemodel]


def read(sources, folder=None, **options):
    """The graph that the Frontend stage writes."""
    sources = sources if isinstance(sources, list) else [sources]
    path = _unused(folder or sources[0].parent, ".graph")
    stage = custom_frontend if "readers" in options else frontend
    stage.run(sources=sources, graph=path, frontend=format_name(sources), **options)
    return read_graph(path)


def format_name(sources):
    return next(filter(None, map(format_of, filter(Path.is_file, sources))), None)


def reference(frontend, sources, inputs, outputs):
    """A part of a source model in its own framework."""
    subgraph = Subgraph(sources if isinstance(sources, list) else [sources], inputs, outputs, {})
    return import_module(f"modelbuild.frontends.{frontend}.reference").Reference(subgraph)


def refusal(sources, **options):
    with pytest.raises(ModelError) as raised:
        read(sources, **options)
    return spoken(str(raised.value), Language.KEYWORDS)


def assert_as_onnxruntime(path, tolerance=1e-5, **options):
    """The frontend's graph computes what onnxruntime computes from the file itself. Returns the graph."""
    graph = read(path, **options)
    feeds = feeds_for(graph, batch=3)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    names = [value.label for value in graph.fetches]
    wanted = onnxruntime.InferenceSession(path, settings).run(names, feeds)
    assert_close(run_graph(graph, feeds), dict(zip(names, wanted, strict=True)), tolerance)
    return graph


def case(name):
    """A stored model's files, an input, and what its own framework made of that."""
    folder = CASES / name
    sources = [folder / file for file in json.loads((folder / "case.json").read_text())["source"]]
    return sources, dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "outputs.npz"))


def case_names(prefix=""):
    return sorted(folder.name for folder in CASES.glob(f"{prefix}*"))


def _unused(folder, suffix):
    """Files stay mapped after they are read, so none is written twice."""
    return folder / f"model{len(list(folder.glob('*' + suffix)))}{suffix}"
