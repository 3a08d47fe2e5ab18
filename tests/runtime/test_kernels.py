import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.runtime.kernels import activations, convolution, pooling, resampling
from tests.support.graphs import graph_of, run_graph, weights

X = weights(2, 9, 8, 3)
WINDOW = {"strides": (2, 1), "dilations": (1, 2), "pads": (1, 0, 2, 1)}


def by_onnxruntime(body):
    planar = X.transpose(0, 3, 1, 2)
    return run_graph(graph_of(body, x=planar.shape), {"x": planar})["y"].transpose(0, 2, 3, 1)


def test_convolution_is_the_same_however_many_bands_it_is_unfolded_in(monkeypatch):
    filters = weights(5, 3, 3, 2)
    wanted = by_onnxruntime(lambda g, x: g.Conv(x, filters, np.zeros(5), **WINDOW))
    for elements in (1, 500, 10**6):
        monkeypatch.setattr(convolution, "_PATCH_ELEMENTS", elements)
        np.testing.assert_allclose(convolution.conv2d(X, filters.transpose(2, 3, 1, 0), **WINDOW), wanted, atol=1e-5)


def test_depthwise_outputs_are_grouped_by_input_channel():
    filters = weights(6, 1, 3, 2)
    wanted = by_onnxruntime(lambda g, x: g.Conv(x, filters, np.zeros(6), group=3, **WINDOW))
    got = convolution.depthwise_conv2d(X, filters.reshape(3, 2, 3, 2).transpose(2, 3, 0, 1), **WINDOW)
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_negative_crop_extends_a_transposed_convolution():
    filters, window = weights(3, 4, 3, 2), {"strides": (2, 3), "dilations": (1, 2)}
    wanted = by_onnxruntime(
        lambda g, x: g.ConvTranspose(x, filters, np.zeros(4), pads=(1, 0, 2, 0), output_padding=(0, 1), **window)
    )
    got = convolution.conv_transpose2d(X, filters.transpose(2, 3, 0, 1), crops=(1, 0, 2, -1), **window)
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_integer_sums_are_exact_past_float32():
    codes = np.full((1, 3, 3, 1001), 255, np.uint8)
    assert convolution.conv2d(codes, codes[0, ..., None]).item() == 9 * 1001 * 255**2


@pytest.mark.parametrize("kernel", [(3, 2), (9, 4)])
@pytest.mark.parametrize(("op", "pool"), [("MaxPool", pooling.max_pool), ("AveragePool", pooling.average_pool)])
def test_pools_leave_padding_out(op, pool, kernel):
    wanted = by_onnxruntime(lambda g, x: g.apply(op, x, kernel_shape=kernel, **WINDOW)[0])
    np.testing.assert_allclose(pool(X, kernel, **WINDOW), wanted, atol=1e-6)


def test_a_window_larger_than_its_input_is_refused():
    with pytest.raises(ModelError, match="does not fit"):
        pooling.max_pool(X, (10, 1))


def test_bilinear_clamps_to_the_edges():
    wanted = by_onnxruntime(lambda g, x: g.Resize(x, size=(18, 16), mode="linear"))
    np.testing.assert_allclose(
        resampling.bilinear(X, np.arange(18) / 2 - 0.25, np.arange(16) / 2 - 0.25), wanted, atol=1e-6
    )


def test_activations_do_not_overflow():
    wide = np.array([-500, 0, 500], np.float32)
    with np.errstate(over="raise"):
        assert activations.sigmoid(wide).tolist() == [0, 0.5, 1]
        assert activations.log_softmax(wide, 0).tolist() == [-1000, -500, 0]


def test_a_convolution_is_the_same_whichever_operand_is_reordered():
    random = np.random.default_rng(0)
    x, filters = random.integers(-9, 9, (2, 3, 4, 5)), random.integers(-9, 9, (40, 5, 3, 2))
    weights = filters.transpose(2, 3, 1, 0)  # more of them than of patches, in the order that MACE stores them
    np.testing.assert_array_equal(convolution.conv2d(x, weights), convolution.conv2d(x, weights.copy()))
