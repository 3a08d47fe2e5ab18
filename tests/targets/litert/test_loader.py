"""A file is described, run, traced and cut, by signature."""

import subprocess
import sys

import numpy as np
import pytest

import modelbuild
from modelbuild.base.errors import ModelError
from modelbuild.formats.tflite import reading
from modelbuild.runtime.program import TensorInfo
from modelbuild.targets.litert.loader import LOADER
from modelbuild.targets.litert.target import TARGET
from tests.support.checking import convert, source
from tests.support.graphs import assert_close, feeds_for, graph_of, weights
from tests.support.litert import CPU, Built, in_onnxruntime, quantized_weights


def network(rows=-1):
    def body(g, x):
        hidden = g.Gemm(g.FakeQuantize(x, scale=0.05, zero_point=128), quantized_weights(g, 64, 32), weights(64))
        hidden = g.name(g.FakeQuantize(hidden, scale=0.1, zero_point=100), "hidden")
        return g.Gemm(g.name(g.Tanh(hidden), "squashed"), weights(100, 64), weights(100))

    return graph_of(body, x=(rows, 32))


@pytest.fixture
def built(tmp_path):
    return Built(network(), tmp_path)


def test_it_describes_ports_and_costs(built):
    program = LOADER.load(built.path)
    assert (program.description, program.inputs) == ("LiteRT, int8", [TensorInfo("x", (-1, 32))])
    layers = [(op.name, op.macs, op.weight_bytes) for op in program.operations() if op.type == "FULLY_CONNECTED"]
    assert layers == [("hidden", 64 * 32, 64 * 32 + 4 * 64), ("y", 6400, 4 * 6500)]


def test_a_trace_has_every_result_as_floats(built):
    program, feeds = LOADER.load(built.path), feeds_for(network(), batch=3)
    traced = program.trace(feeds)
    assert set(traced) == {tensor.name for op in program.operations() for tensor in op.outputs}
    np.testing.assert_allclose(traced["squashed"], np.tanh(traced["hidden"]), atol=1e-6)
    np.testing.assert_allclose(traced["y"], program.run(feeds)["y"], atol=1e-5)
    assert {"hidden", "squashed"} <= {port.name for port in built.model.layers}


def test_each_cut_gives_its_operators_result_and_holds_no_later_weights(built, tmp_path):
    feeds = feeds_for(network())
    traced, cuts = LOADER.load(built.path).trace(feeds), dict(TARGET.cuts(built.path, None))
    assert cuts.keys() == traced.keys()
    for name, content in cuts.items():
        (tmp_path / "cut.tflite").write_bytes(content)
        assert_close(LOADER.load(tmp_path / "cut.tflite").run(feeds), {name: traced[name]})
    assert len(cuts["hidden"]) < len(cuts["y"]) / 4


def test_signatures_share_their_weights(built, tmp_path):
    models = TARGET.emit_signatures({"short": network(2), "long": network(5)}, CPU)
    path = tmp_path / "both.tflite"
    path.write_bytes(b"".join(models["long"].files[0]))
    assert path.stat().st_size < 1.1 * built.path.stat().st_size
    assert [signature.key for signature in reading.read(path.read_bytes()).signatures] == ["short", "long"]
    assert LOADER.load(path).description == "LiteRT, int8, signature 'short' beside 'long'"
    feeds = feeds_for(network(5))
    assert_close(LOADER.load_signature(path, "long").run(feeds), in_onnxruntime(network(5), feeds), 0.02)
    with pytest.raises(ModelError, match="no signature 'medium', only 'short', 'long'"):
        LOADER.load_signature(path, "medium")


def test_a_fixed_size_is_not_resized(built):
    with pytest.raises(ModelError, match=r"'x' has shape \[2, 64\], expected \[-1, 32\]"):
        LOADER.load(built.path).run({"x": np.zeros((2, 64))})


def test_without_the_runtime_a_file_is_described_but_not_run(built, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    program = LOADER.load(built.path)
    assert program.operations()
    with pytest.raises(ModelError, match=r'pip install "\.\[litert\]"'):
        program.run(feeds_for(network()))


def test_emitting_imports_no_runtime_and_running_prints_nothing(built):
    script = f"""
import sys, numpy, modelbuild.targets.litert.target
assert "ai_edge_litert" not in sys.modules
modelbuild.run({str(built.path)!r}, {{"x": numpy.zeros((1, 32))}}, raw=True)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_an_input_may_be_called_self(tmp_path):
    artifact = convert(
        source(tmp_path / "m.onnx", "(float[1,8] self) => (float[1,8] y) { y = Neg(self) }"), to="litert"
    )
    assert_close(modelbuild.run(artifact, {"self": weights(1, 8)}), {"y": -weights(1, 8)})
