"""Narrow and tied weights, from a source's file to the artifact in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

from modelbuild.fusion.passes import fuse
from modelbuild.graph.files import read_graph, write_graph
from modelbuild.runtime.onnx_contents import Contents
from modelbuild.runtime.session import Session
from modelbuild.targets.onnx.portability import find_hazards
from modelbuild.targets.onnx.spec import SPEC
from modelbuild.targets.onnx.target import emit
from tests.support import narrow_sources
from tests.support.graphs import assert_close, feeds_for
from tests.support.narrow_sources import DYNAMIC, EXACT, TIED
from tests.support.sources import onnx_file, read


def built(source, tolerance, **options):
    """Returns the artifact, which gives the source's numbers, and its size as a share of the source's."""
    graph = read(source)
    feeds = feeds_for(graph)
    write_graph(fuse(graph), source.with_suffix(".fused"))
    content = b"".join(emit(read_graph(source.with_suffix(".fused")), SPEC.configure(options)).files[0])
    onnx.checker.check_model(content, full_check=True)
    assert_close(Session(content, optimized=True).run(feeds), Session(source).run(feeds), tolerance)
    model = onnx.load_from_string(content)
    return model, sum(len(t.raw_data) for t in model.graph.initializer) / narrow_sources.stored_bytes(source)


def operators(model):
    return {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("opset", [None, 13, 21])
@pytest.mark.parametrize("name", [*EXACT, *DYNAMIC])
def test_narrow_weights_keep_their_size(tmp_path, name, opset):
    options = {"opset": opset} if opset else {}
    model, share = built((EXACT | DYNAMIC)[name](tmp_path), 1e-5 if name in EXACT else 0.03, **options)
    assert share < 1.06
    assert not opset or [entry.domain for entry in model.opset_import] == [""]
    assert opset != 13 or not find_hazards(model)


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("MatMulInteger", "MatMulInteger"),
        ("MatMulIntegerToFloat", "MatMulInteger"),
        ("MatMulNBits", "MatMulNBits"),
        ("DynamicQuantizeLSTM", "DynamicQuantizeLSTM"),
        ("DynamicQuantizeLSTM by direction", "DynamicQuantizeLSTM"),
    ],
)
def test_a_source_s_fast_product_is_kept_with_its_very_numbers(tmp_path, name, kept):
    model, _ = built(DYNAMIC[name](tmp_path), 1e-5)
    assert kept in operators(model)


@pytest.mark.parametrize(("precision", "most"), [("fp32", 1.02), ("fp16", 0.52), ("int8-weights", 0.27)])
@pytest.mark.parametrize("name", [*TIED, "autoencoder"])
def test_tied_weights_are_stored_once(tmp_path, name, precision, most):
    source = TIED.get(name, narrow_sources.tied_autoencoder)(tmp_path)
    assert built(source, 1e-5 if precision == "fp32" else 0.03, precision=precision)[1] < most


@pytest.mark.parametrize("options", [{}, {"opset": 17}, {"opset": 21}])
@pytest.mark.parametrize("name", ["MatMulInteger", "MatMulNBits"])
def test_budgets_count_a_narrow_product_and_its_stored_bytes(tmp_path, name, options):
    model, _ = built(DYNAMIC[name](tmp_path), 0.03, **options)
    onnx.save(model, tmp_path / "artifact.onnx")
    operations = Contents(tmp_path / "artifact.onnx").operations()
    assert sum(each.macs for each in operations) == 4 * narrow_sources.WIDTH**2
    assert sum(each.weight_bytes for each in operations) == narrow_sources.stored_bytes(tmp_path / "artifact.onnx")


def test_int8_weights_lets_onnxruntime_multiply_4_bit_weights_as_they_are(tmp_path):
    model, share = built(EXACT["DequantizeLinear of int4 blocks"](tmp_path), 0.03, precision="int8-weights")
    assert (model.opset_import[0].version, share) == (21, pytest.approx(1, abs=0.01))
    assert "DequantizeLinear" in operators(model)


@pytest.mark.parametrize(("source", "chosen", "written"), [(20, None, 20), (22, None, 20), (20, 17, 17)])
def test_the_default_opset_keeps_a_source_s_gelu(tmp_path, source, chosen, written):
    path = onnx_file(tmp_path, "(float[2,8] x) => (float[2,8] y) { y = Gelu(x) }", opset=source, unused=np.zeros(1))
    model, _ = built(path, 1e-5, **{"opset": chosen} if chosen else {})
    assert (model.opset_import[0].version, "Gelu" in operators(model)) == (written, written == 20)


@pytest.mark.parametrize("op", ["Gelu", "FastGelu"])
def test_below_opset_20_onnxruntime_fuses_a_gelu_again(tmp_path, op):
    text = f"(float[2,8] x) => (float[2,8] y) {{ smooth = com.microsoft.{op}(x)\n y = Neg(smooth) }}"
    model, _ = built(onnx_file(tmp_path, text, unused=np.zeros(1)), 1e-5)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimized.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert (model.opset_import[0].version, operators(onnx.load(tmp_path / "optimized.onnx"))) == (17, {op, "Neg"})
