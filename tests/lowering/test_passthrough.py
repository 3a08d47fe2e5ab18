"""An input that is also an output, from the source file to the artifact's results."""

import numpy as np
import pytest

import modelbuild
from modelbuild.stages import frontend
from tests.support.emitting import emit_graph
from tests.support.graphs import weights
from tests.support.sources import onnx_file

TARGETS = {
    "netdef": ([".pb", ".data"], {"precision": "fp32"}),
    "barracuda": ([".nn"], {"precision": "fp32"}),
    "onnx": ([".onnx"], {"precision": "fp32", "opset": 17}),
}


@pytest.mark.parametrize("target", TARGETS)
def test_an_input_comes_back_under_its_own_name(target, tmp_path):
    source = onnx_file(tmp_path, "(float[1, 2, 3, 4] x) => (x_out, x) { x_out = Conv(x, w) }", w=weights(2, 2, 1, 1))
    frontend.run(sources=[source], graph=tmp_path / "graph.onnx", frontend="onnx")
    suffixes, options = TARGETS[target]
    files = [tmp_path / f"out{suffix}" for suffix in suffixes]
    paths = {"manifest": tmp_path / f"{files[0].name}.json", "layers": tmp_path / "layers.json"}
    emit_graph(graph=tmp_path / "graph.onnx", files=files, target=target, options=options, **paths)
    x = weights(1, 2, 3, 4)
    results = modelbuild.run(files[0], {"x": x})
    assert list(results) == ["x_out", "x"]
    np.testing.assert_array_equal(results["x"], x)
