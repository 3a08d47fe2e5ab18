import numpy as np

from modelbuild.runtime.onnx_contents import Contents
from tests.support.checking import source
from tests.support.graphs import weights


def test_shapes_and_costs_follow_large_constants_that_stay_in_the_file(tmp_path):
    parts = ", ".join(f"part{index}" for index in range(600))
    text = f"(float[1,8] x) => (float[1,1] part0) {{ wide = MatMul(x, w) {parts} = Split<axis=1>(wide, sizes) }}"
    path = source(tmp_path / "m.onnx", text, w=weights(8, 602), sizes=np.int64([1] * 599 + [3]))
    product, split = Contents(path).operations()
    assert (product.macs, product.weight_bytes, split.outputs[-1].shape) == (8 * 602, 4 * 8 * 602, (1, 3))
