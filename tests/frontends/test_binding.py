import numpy as np
import pytest

from tests.support.sources import assert_as_onnxruntime, onnx_file, read, refusal


def relu(folder, shape):
    return onnx_file(folder, f"(float{shape} x) => (float{shape} y) {{ y = Relu(x) }}")


@pytest.mark.parametrize(
    ("declared", "given", "dims"),
    [
        ("[N, 3]", None, (-1, 3)),
        ("[?, 3]", None, (-1, 3)),
        ("[N, 3]", [4, 3], (4, 3)),
        ("[1, 3]", [None, 5], (-1, 5)),
        ("[5, batch_size, 3]", None, (5, 1, 3)),
    ],
)
def test_sizes_are_bound(tmp_path, declared, given, dims):
    assert read(relu(tmp_path, declared), inputs=given and {"x": given}).feeds[0].dims == dims


@pytest.mark.parametrize(
    ("declared", "advice"),
    [("[N, 3, h, 4]", "[1, 3, <h>, 4]"), ("[frames, 3]", "[<frames>, 3]"), ("[any, any]", "[1, <size>]")],
)
def test_free_size_other_than_the_batch_shows_what_to_write(tmp_path, declared, advice):
    assert f"inputs={{'x': {advice}}}" in refusal(relu(tmp_path, declared))


def test_symbols_bound_for_one_input_hold_for_the_others(tmp_path):
    model = onnx_file(tmp_path, "(float[N, W] a, float[M, W] b) => (float[N, W] y) { y = Add(a, b) }")
    assert read(model, inputs={"a": [4, 6]}).feeds[1].dims == (4, 6)


def test_wrong_shape_is_shown_beside_the_declared_one(tmp_path):
    model = onnx_file(tmp_path, "(float[1, 3] x) => (float[1, 2] y) { y = MatMul(x, w) }", w=np.ones((3, 2), "f"))
    for shape in ([3, 1], [1, 1, 3]):
        assert f"gives 'x' the shape {shape}, but the model declares [1, 3]" in refusal(model, inputs={"x": shape})


def test_batch_stays_free_through_shape_arithmetic(tmp_path):
    text = """(float[N, 2, 3] x) => (float[N, 12] y) {
        batch = Shape<end = 1>(x)
        times = Concat<axis = 0>(batch, ones)
        tokens = Tile(token, times)
        joined = Concat<axis = 1>(tokens, x)
        shape = Concat<axis = 0>(batch, rest)
        y = Reshape(joined, shape)
    }"""
    graph = assert_as_onnxruntime(onnx_file(tmp_path, text, ones=[1, 1], rest=[-1], token=np.ones((1, 2, 3), "f")))
    assert graph.fetches[0].dims == (-1, 12)
    assert not graph.metadata.batch_fixed


def test_batch_becomes_one_where_the_model_needs_that(tmp_path):
    model = onnx_file(tmp_path, "(float[N, 6] x) => (float[2, 3] y) { y = Reshape(x, shape) }", shape=[2, 3])
    implied, asked = read(model), read(model, inputs={"x": [None, 6]})
    assert implied.feeds[0].dims == asked.feeds[0].dims == (1, 6)
    assert implied.metadata.batch_fixed.startswith("Reshape 'y'")
    assert not implied.metadata.batch_required
    assert asked.metadata.batch_required


@pytest.mark.parametrize(("kind", "element"), [("float16", "float32"), ("double", "float32"), ("uint8", "uint8")])
def test_real_inputs_of_every_width_are_float32(tmp_path, kind, element):
    model = onnx_file(tmp_path, f"({kind}[2] x) => ({kind}[2] y) {{ y = Add(x, x) }}")
    assert read(model).feeds[0].element == element
