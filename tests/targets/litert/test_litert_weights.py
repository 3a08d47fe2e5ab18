"""Narrow and tied weights, from a source's file to the artifact in LiteRT."""

import pytest

from modelbuild.formats.tflite import reading
from modelbuild.fusion.passes import fuse
from modelbuild.runtime.litert_session import LiteRtSession
from modelbuild.runtime.session import Session
from modelbuild.targets.litert.spec import SPEC
from modelbuild.targets.litert.target import DEFAULT_SIGNATURE, emit
from tests.support.graphs import assert_close, feeds_for
from tests.support.narrow_sources import DYNAMIC, EXACT, TIED
from tests.support.sources import read

pytest.importorskip("ai_edge_litert")


def built(source, tolerance, **options):
    """Returns the artifact's subgraph, which gives the source's numbers, and its size as a share of the source's."""
    graph = read(source)
    feeds = feeds_for(graph)
    model = emit(fuse(graph), SPEC.configure(options))
    content = b"".join(model.files[0])
    fed = {p.artifact_name: p.to_artifact(feeds[p.name]).astype(p.artifact_dtype) for p in model.inputs}
    raw = LiteRtSession(content, DEFAULT_SIGNATURE).run(fed)
    got = {port.name: port.to_source(raw[port.artifact_name]) for port in model.outputs}
    assert_close(got, Session(source).run(feeds), tolerance)
    return reading.read(memoryview(content)).subgraphs[0], len(content) / source.stat().st_size


def weight_types(subgraph, name):
    return {(subgraph.tensors[op.inputs[1]].type, op.version) for op in subgraph.operators if op.name == name}


@pytest.mark.parametrize("name", [*EXACT, *DYNAMIC])
def test_narrow_weights_keep_their_size(tmp_path, name):
    _, share = built((EXACT | DYNAMIC)[name](tmp_path), 1e-5 if name in EXACT else 0.03)
    assert share < 1.15


@pytest.mark.parametrize("name", [*EXACT, *DYNAMIC])
def test_for_the_gpu_only_filters_are_dequantized_and_no_other_constant_is_computed(tmp_path, name):
    subgraph, _ = built((EXACT | DYNAMIC)[name](tmp_path), 1e-5 if name in EXACT else 0.03, runtime="gpu")
    widening = [op for op in subgraph.operators if op.name == "DEQUANTIZE"]
    widened = {op.outputs[0] for op in widening if subgraph.tensors[op.inputs[0]].type != "FLOAT16"}
    for op in subgraph.operators:
        assert op.name == "DEQUANTIZE" or any(subgraph.tensors[index].data is None for index in op.inputs)
        assert op.name == "CONV_2D" or widened.isdisjoint(op.inputs)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("MatMulInteger", {("INT8", 12)}),
        ("MatMulInteger of uint8", {("INT8", 9)}),
        ("DynamicQuantizeLSTM", {("INT8", 12)}),
        ("MatMulNBits", {("INT4", 10), ("FLOAT32", 1)}),
    ],
)
def test_dynamic_range_layers_multiply_integers(tmp_path, name, wanted):
    assert weight_types(built(DYNAMIC[name](tmp_path), 0.03)[0], "FULLY_CONNECTED") == wanted


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("4 bits, symmetric", "INT4"), ("DequantizeLinear of int4", "INT4"), ("4 bits, with a short last block", "INT8")],
)
def test_int8_weights_gives_every_dense_layer_an_integer_kernel(tmp_path, name, wanted):
    subgraph, _ = built(EXACT[name](tmp_path), 0.03, precision="int8-weights")
    assert wanted in dict(weight_types(subgraph, "FULLY_CONNECTED"))


@pytest.mark.parametrize(("precision", "most"), [("fp32", 1.02), ("fp16", 0.52), ("int8-weights", 0.28)])
@pytest.mark.parametrize("name", TIED)
def test_tied_weights_are_stored_once(tmp_path, name, precision, most):
    assert built(TIED[name](tmp_path), 1e-5 if precision == "fp32" else 0.03, precision=precision)[1] < most
