"""Operators that an Onnx artifact has whole again, against their source."""

import numpy as np
import onnx
import pytest

from modelbuild.fusion.passes import fuse
from modelbuild.targets.onnx.target import TARGET
from tests.frontends.onnx.test_onnxruntime_operators import in_onnxruntime, source
from tests.support.graphs import assert_close, weights
from tests.support.sources import read

POSITIONS = np.int64([[4, 0, 2], [1, 1, 3]])
CACHES = {"cos": weights(5, 2, seed=1), "sin": weights(5, 2, seed=2)}


def operators(path, feeds, **options):
    """The artifact's operators, once it has given the source's results."""
    content = b"".join(TARGET.emit(fuse(read(path)), TARGET.spec.configure(options)).files[0])
    assert_close(in_onnxruntime(content, feeds), in_onnxruntime(path, feeds))
    return [f"{node.domain}.{node.op_type}".lstrip(".") for node in onnx.load_from_string(content).graph.node]


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("dims", [(2, 3, 3, 4), (2, 3, 12)])
@pytest.mark.parametrize(
    ("op", "operands", "opset"),
    [("RotaryEmbedding", "x, cos, sin, at", 23), ("com.microsoft.RotaryEmbedding", "x, at, cos, sin", 17)],
)
def test_rotary_positions_keep_their_operator(tmp_path, op, operands, opset, dims, interleaved):
    node = f"{op}<interleaved = {interleaved}, num_heads = 3>({operands})"
    path, feeds = source(tmp_path, "y", node, {"x": dims, "at": POSITIONS}, opset, **CACHES)
    assert op in operators(path, feeds)
    assert op not in operators(path, feeds, opset=17)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_elements_keeps_its_operator(tmp_path, axis):
    indices = np.random.default_rng(0).integers(-3, 3, (3, 2, 4), np.int64)
    path, feeds = source(tmp_path, "y", f"GatherElements<axis = {axis}>(x, at)", {"x": (3, 3, 5), "at": indices})
    assert operators(path, feeds) == ["GatherElements"]
