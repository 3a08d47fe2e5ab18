"""At opset 15 a file holds nothing that Sentis drops or misreads. At opset 17 the same graph shows the hazard."""

import numpy as np
import onnx
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph import sampling, selection
from modelbuild.graph.quant_params import QuantParams
from modelbuild.targets.onnx.portability import find_hazards
from tests.support.checking import command, convert, source
from tests.support.graphs import graph_of, weights
from tests.support.unusual_graphs import EXAMPLES, NARROW, in_numpy, random_integer_graph, typed_graph
from tests.targets.onnx.test_target import assert_right, emitted, run

IMAGE, VOLUME = (-1, 6, 5, 7), (-1, 6, 5, 5, 6)


def transposed(g, x, group=1, dilation=1, kernel=None):
    count = x.rank - 2
    window = {"strides": [2] * count, "pads": [1] * 2 * count, "output_padding": [1] * count}
    kernel = weights(6, 2, *[3] * count) if kernel is None else kernel
    return g.ConvTranspose(x, kernel, weights(2 * group), group=group, dilations=[dilation] * count, **window)


def dilated_pool(g, x):
    count = x.rank - 2
    return g.MaxPool(x, kernel_shape=[2] * count, dilations=[2] * count, pads=[1] * 2 * count)


def whole(g, x):
    return g.Cast(g.Clip(g.Mul(x, 5.0), low=-9, high=9), to="int32")


def unpooled(g, x):
    return sampling.max_unpool(g, *sampling.max_pool_with_indices(g, x, kernel_shape=(2, 2)), x.dims[2:])


def suppressed(g, x):
    return selection.non_max_suppression(g, x, g.Round(x), max_boxes=3, iou_threshold=0.5, score_threshold=0)


def quantized_weight(g, x):
    quant_params = QuantParams(np.float32(0.5), np.uint8(3))
    return g.Mul(x, g.constant(np.arange(7) / 2, quant_params=quant_params))


HAZARDS = {
    "cast to bool": (lambda g, x: g.Cast(g.Relu(x), to="bool"), IMAGE),
    "dilated pool": (dilated_pool, IMAGE),
    "dilated pool of a volume": (dilated_pool, VOLUME),
    "two groups": (lambda g, x: transposed(g, x, group=2), IMAGE),
    "depthwise": (lambda g, x: transposed(g, x, group=6), IMAGE),
    "dilated": (lambda g, x: transposed(g, x, dilation=2), IMAGE),
    "dilated groups in a volume": (lambda g, x: transposed(g, x, group=3, dilation=2), VOLUME),
    "computed depthwise": (
        lambda g, x: transposed(g, x, group=6, kernel=g.Reshape(x, shape=(6, 2, 2, 2))),
        (1, 6, 2, 4),
    ),
    "computed and dilated": (
        lambda g, x: transposed(g, x, dilation=2, kernel=g.Reshape(x, shape=(6, 2, 2, 2))),
        (1, 6, 2, 4),
    ),
    "unpooling": (unpooled, (2, 3, 4, 6)),
    "ranked bytes": (lambda g, x: selection.top_k(g, g.Cast(g.Abs(whole(g, x)), to="uint8"), 3), IMAGE),
    "scores at the threshold": (suppressed, (1, 4, 4)),
    "quantized activation": (lambda g, x: g.FakeQuantize(x, scale=0.01, zero_point=100), IMAGE),
    "quantized weight": (quantized_weight, IMAGE),
    "cubic": (lambda g, x: g.Resize(x, size=(9, 12), mode="cubic"), IMAGE),
    "integer product": (lambda g, x: g.MatMul(whole(g, x), np.arange(14, dtype=np.int32).reshape(7, 2)), IMAGE),
    "int16 table": (lambda g, x: g.Gather(np.arange(20, dtype=np.int16), whole(g, x), axis=0), IMAGE),
    "integer mean": (lambda g, x: g.ReduceMean(whole(g, x), axes=[2, 3]), IMAGE),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_a_hazard_is_found_and_is_rewritten(name):
    body, dims = HAZARDS[name]
    assert find_hazards(emitted(graph_of(body, x=dims), 17))
    assert find_hazards(assert_right(graph_of(body, x=dims), 15)) == []


def test_what_has_no_form_is_refused_by_name():
    with pytest.raises(ModelError, match=r"Tanh.*rank 9"):
        emitted(graph_of(lambda g, x: g.Tanh(x), x=(2,) * 9), 15)
    with pytest.raises(ModelError, match=r"TopK.*ranks only floats"):
        emitted(graph_of(lambda g, x: selection.top_k(g, whole(g, x), 2), x=IMAGE), 15)


def test_the_check_fails_a_file_for_sentis_that_holds_a_hazard(tmp_path):
    model = source(tmp_path / "m.onnx", "(float[1,4] x) => (bool[1,4] y) { y = Cast<to=9>(x) }")
    artifact = convert(model, "--opset", "15")
    assert command("check", artifact, model).status == 0
    written = onnx.load(artifact)
    del written.graph.node[:], written.graph.value_info[:]
    written.graph.node.append(onnx.helper.make_node("Cast", ["x"], ["y"], name="y", to=onnx.TensorProto.BOOL))
    artifact.unlink()
    onnx.save(written, artifact)
    result = command("check", artifact, model)
    assert (result.status, "Sentis casts to an integer" in result.out + result.err) == (1, True)


def as_sentis_runs(graph, feeds):
    """The outputs when every Cast to an integer, every integer input and every integer constant is int32."""
    model = emitted(graph, 15)
    assert find_hazards(model) == []
    integers = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in [*NARROW, "int64"]}
    with_parameters = [node for node in model.graph.node if node.op_type in ("ReduceSum", "Reshape", "Slice", "Pad")]
    parameters = {name for node in with_parameters for name in node.input[1:]}  # ONNX wants these in int64
    for tensor in model.graph.initializer:
        if tensor.data_type in integers and tensor.name not in parameters:
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("i4"), tensor.name))
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "to" and attribute.i in integers:
            attribute.i = onnx.TensorProto.INT32
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.elem_type = onnx.TensorProto.INT32
    del model.graph.value_info[:]
    return run(model, {name: value.astype(np.int32) for name, value in feeds.items()})


@pytest.mark.parametrize("name", ["low_byte", "signed_byte", "frame_difference", "int16_product"])
def test_narrow_integers_wrap_although_sentis_holds_them_as_int32(name):
    graph, feeds, wanted = EXAMPLES[name]()
    np.testing.assert_equal(as_sentis_runs(graph, feeds), wanted)


def test_random_integer_graphs_mean_the_same_in_int32():
    for seed in range(40):
        graph, feeds = random_integer_graph(seed, length=4)
        wanted = in_numpy(graph, feeds)
        np.testing.assert_equal(as_sentis_runs(graph, feeds), wanted, err_msg=str(seed))


def test_int64_that_passes_int32_is_refused_by_name():
    def squared(largest):
        graph = typed_graph(lambda g, x: g.Mul(x, x), x=np.int64([1, 2]))
        graph.metadata.input_ranges = {"x": [0, largest]}
        return graph

    assert emitted(squared(40_000), 15)
    assert emitted(squared(50_000), 17)
    with pytest.raises(ModelError, match=r"Mul.*2,500,000,000, but Sentis holds int64 as int32"):
        emitted(squared(50_000), 15)
