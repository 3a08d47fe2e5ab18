"""A source's products of uint8 and int8 are exact in the check, on a CPU without VNNI too."""

import numpy as np
import onnx
import pytest

from modelbuild.frontends.onnx.reference import Reference
from modelbuild.frontends.onnx.unsigned_weights import make_unsigned
from modelbuild.frontends.source import Subgraph
from tests.support.checking import check_file, convert, source
from tests.support.narrow_sources import integers

WEIGHTS = np.full((64, 128), 127, np.int8)  # any two of which saturate, on inputs of 255
WEIGHTS[:, ::2] = -128
QUANTIZED = "q, step, origin = DynamicQuantizeLinear(x)"
SCALED = "floats = Cast<to=1>(sums) y = Mul(floats, step)"
BODIES = {
    "with a zero point": f"{QUANTIZED} sums = MatMulInteger(q, w, origin, z) {SCALED}",
    "without one": f"{QUANTIZED} sums = MatMulInteger(q, w, origin) {SCALED}",
    "in a branch": f"""{QUANTIZED} yes = Equal(origin, origin)
        sums = If<then_branch = a() => (int32[1,128] p) {{ p = MatMulInteger(q, w, origin) }},
                  else_branch = b() => (int32[1,128] r) {{ r = MatMulInteger(q, w, origin, z) }}>(yes) {SCALED}""",
    "fused": "y = com.microsoft.DynamicQuantizeMatMul(x, w, one)",
}


def model(folder, body, weights=WEIGHTS):
    text = f"(float[1,64] x) => (float[1,128] y) {{ {body} }}"
    path = source(folder / "m.onnx", text, w=weights, z=np.int8(0), one=np.float32(1))
    proto = onnx.load(path)
    proto.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize("name", BODIES)
def test_the_reference_multiplies_unsigned_weights_and_gets_the_exact_sums(tmp_path, name):
    path, x = model(tmp_path, BODIES[name]), np.full((1, 64), 255, np.float32)
    assert Reference(Subgraph([path], ["x"], ["y"], {})).run({"x": x})["y"].tolist() == (x @ WEIGHTS).tolist()
    graph = onnx.load(path).graph
    make_unsigned(graph, {}, path, ["x"])
    assert '"w"' not in str(graph.node)  # which the numbers alone would not show on a CPU with VNNI


def test_a_product_of_two_signed_tensors_is_left_alone(tmp_path):
    path = model(tmp_path, "q = QuantizeLinear(x, one, z) sums = MatMulInteger(q, w, z, z) y = Cast<to=1>(sums)")
    graph = onnx.load(path).graph
    make_unsigned(graph, {}, path, ["x"])
    assert graph == onnx.load(path).graph


@pytest.mark.parametrize("target", ["onnx", "netdef"])
def test_weights_that_could_saturate_pass_the_check(tmp_path, target):
    path = model(tmp_path, BODIES["with a zero point"], integers(np.int8, 64, 128))
    report = check_file(convert(path, to=target))
    assert (report["passed"], report["reference"]["kind"]) == (True, "source")
