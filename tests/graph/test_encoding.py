"""An encoding follows its constant through folding for as long as it still holds the constant's numbers."""

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder, Encoding
from modelbuild.graph.files import read_graph, write_graph
from tests.support.graphs import graph_of, weights

DIMS = (6, 20)
STORED = np.random.default_rng(0).integers(-8, 8, DIMS).astype(np.int8)
ENCODINGS = {
    "tensor": Encoding.of("int8", DIMS, 0.3, -2),
    "rows": Encoding.of("int8", DIMS, weights(6, 1), STORED[:, :1], dynamic=True),
    "blocks": Encoding.of("int4", DIMS, weights(6, 3), STORED[:, :3], blocks=(1, 8)),
    "half": Encoding.of("float16", DIMS),
}
ALL = " ".join(ENCODINGS)
FOLDS = {
    "transpose": (lambda g, w: g.Transpose(w, perm=(1, 0)), ALL),
    "unsqueeze": (lambda g, w: g.Reshape(w, shape=(1, 6, 20, 1)), ALL),
    "split the columns": (lambda g, w: g.Reshape(w, shape=(6, 4, 5)), "tensor rows half"),
    "flatten": (lambda g, w: g.Reshape(w, shape=(120,)), "tensor half"),
    "every other row": (lambda g, w: g.Slice(w, axes=[0], starts=[1], ends=[6], steps=[2]), ALL),
    "whole blocks": (lambda g, w: g.apply("Split", w, axis=1, sizes=[8, 12])[1], ALL),
    "broken blocks": (lambda g, w: g.apply("Split", w, axis=1, sizes=[4, 16])[1], "tensor rows half"),
    "gather": (lambda g, w: g.Gather(w, np.array([-1, 0, 3]), axis=0), ALL),
    "join rows": (lambda g, w: g.Concat(w, g.Mul(w, 3.0), axis=0), ALL),
    "join columns": (lambda g, w: g.Concat(w, g.Mul(w, 3.0), axis=1), "tensor half"),
    "join with floats": (lambda g, w: g.Concat(w, weights(2, 20), axis=0), ""),
    "scale rows": (lambda g, w: g.Mul(np.float32([[0], [1], [-2], [0.1], [7], [3]]), w), ALL),
    "scale columns": (lambda g, w: g.Div(w, weights(20)), "tensor half"),
    "overflow": (lambda g, w: g.Mul(w, np.inf), ""),
    "shift": (lambda g, w: g.Sub(w, 0.5), ""),
}


def constant(name):
    return Builder.decoded(STORED.astype(ENCODINGS[name].zero_point.dtype), ENCODINGS[name])


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("fold", FOLDS)
def test_folding(fold, name):
    function, kept = FOLDS[fold]
    result = function(Builder(), constant(name))
    assert bool(result.encoding) == (name in kept.split())
    if encoding := result.encoding:
        assert (encoding.element, encoding.dynamic) == (ENCODINGS[name].element, ENCODINGS[name].dynamic)
        np.testing.assert_allclose(encoding.decode(encoding.encode(result.array)), result.array, rtol=3e-7)


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_graph_s_file_keeps_it(tmp_path, name):
    write_graph(graph_of(lambda g, x: g.MatMul(x, constant(name)), x=(1, 6)), tmp_path / "graph")
    (node,) = read_graph(tmp_path / "graph")
    np.testing.assert_equal(vars(node.operands[1].encoding), vars(ENCODINGS[name]))
    np.testing.assert_array_equal(node.operands[1].array, constant(name).array)


def test_scales_that_do_not_fit_the_blocks_are_refused():
    with pytest.raises(ModelError, match=r"the scales have shape \[6, 2\], expected \[6, 3\]"):
        Encoding.of("int4", DIMS, weights(6, 2), blocks=(1, 8))
