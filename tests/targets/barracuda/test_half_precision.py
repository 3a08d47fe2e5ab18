import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from tests.support.barracuda import Converted, assert_converts
from tests.support.graphs import graph_of, weights


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x: g.Gemm(x, weights(500, 100), weights(500)),
        lambda g, x: g.Gather(weights(500, 100), g.ArgMax(x, axis=1), axis=0),
    ],
    ids=["dense", "embedding"],
)
def test_weights_take_half_the_room(body):
    single, half = (assert_converts(graph_of(body, x=(-1, 100)), precision=kind) for kind in ("fp32", "fp16"))
    assert (half.model.version, half.model.half) == (20, True)
    assert len(half.content) < 0.51 * len(single.content)


@pytest.mark.parametrize("constant", [[1e-12], [-1e9], [3e-11, 7e-12], [-1e9, 0.5], [-np.inf, 0.1], [70001, 3]])
def test_constants_outside_half_range_survive(constant):
    converted = Converted(graph_of(lambda g, x: g.Mul(x, np.float32(constant)), x=(1, 2)), precision="fp16")
    got = converted.run({"x": np.ones((1, 2), np.float32)})["y"]
    np.testing.assert_allclose(got[0], np.broadcast_to(constant, 2), rtol=1e-3)
    assert converted.hazards == []


def test_indices_stay_exact():
    indices = np.random.default_rng(0).integers(0, 3_000_000, 5000)
    converted = Converted(graph_of(lambda g, x: g.Gather(x, indices, axis=1), x=(1, 3_000_000)), precision="fp16")
    np.testing.assert_equal(converted.run({"x": np.arange(3e6, dtype=np.float32)[None]})["y"][0], indices)


def test_a_weight_that_would_become_infinite_is_refused():
    with pytest.raises(ModelError, match=r"Gemm 'y': a weight of 1e\+06 is too large"):
        Converted(graph_of(lambda g, x: g.Gemm(x, [[1e6, 1.0]], [0.0]), x=(1, 2)), precision="fp16")
