"""A uint8 file keeps to the forms that the HTP gets right. tests/targets/qnn runs the same forms on its emulation."""

import numpy as np
import onnx
import pytest
from onnx import helper

from modelbuild.graph.files import serialized
from modelbuild.spec.precision import UINT8
from modelbuild.targets.onnx import htp
from modelbuild.targets.onnx.loader import LOADER
from modelbuild.targets.onnx.spec import Options
from tests.support.graphs import feeds_for, graph_of, run_graph
from tests.support.htp_forms import FORMS, HAZARDS, IMAGE, OTHERS, after_a_layer, wide
from tests.support.quantizing import Bench, sqnr


def built(folder, body):
    """The uint8 file of a form, once it has been seen to compute the form."""
    graph = after_a_layer(body)
    feeds = feeds_for(graph, seed=1)
    bench = Bench(folder, graph).calibrate(2, method="minmax")
    bench.quantize("onnx")
    got, wanted = bench.run("onnx", feeds)["y0"], run_graph(graph, feeds)["y0"]
    assert sqnr(got, wanted) > 20 if wanted.dtype.kind == "f" else np.array_equal(got, wanted)
    return folder / "onnx.onnx"


def hazards(path):
    return LOADER.hazards(path, Options(UINT8))


def attributes(path, op):
    nodes = [node for node in onnx.load(path).graph.node if node.op_type == op]
    return [{each.name: helper.get_attribute_value(each) for each in node.attribute} for node in nodes]


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_rewritten_to_the_same_numbers(tmp_path, name):
    path = built(tmp_path, FORMS[name])
    graph = onnx.load(path).graph
    assert hazards(path) == []
    assert OTHERS.get(name, [None])[0] not in {node.op_type for node in graph.node}
    assert max(len(info.type.tensor_type.shape.dim) for info in graph.value_info) <= 5


@pytest.mark.parametrize("name", HAZARDS)
def test_a_wrong_form_is_a_hazard(tmp_path, name):
    path = tmp_path / "m.onnx"
    graph = graph_of(lambda g, x: HAZARDS[name](g, wide(g, x)), x=IMAGE)
    if name == "computed weights":
        graph = graph_of(lambda g, x, w: g.Conv(wide(g, x), wide(g, w), np.ones(4)), x=IMAGE, w=(4, 4, 3, 3))
    path.write_bytes(b"".join(serialized(graph)))
    assert [fault.reason for fault in hazards(path) if "the HTP" in fault.reason]


def test_a_softmax_whose_zero_point_is_not_0_is_a_hazard(tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(b"".join(serialized(graph_of(lambda g, x: wide(g, g.Softmax(wide(g, x), axis=1)), x=IMAGE))))
    assert [fault.reason for fault in hazards(path)] == ["the result's zero point is 128, and the HTP takes it for 0"]


def test_a_softmax_that_is_left_in_float_between_layers_starts_from_0(tmp_path):
    graph = after_a_layer(lambda g, x: g.MatMul(g.Concat(g.name(g.Softmax(x, axis=1), "p"), x, axis=1), np.eye(6)))
    bench = Bench(tmp_path, graph).calibrate(2)
    bench.quantize("onnx", float_layers=["p"])
    bench.run("onnx", feeds_for(graph))
    assert hazards(tmp_path / "onnx.onnx") == []


def test_a_resize_keeps_its_kernel_where_other_attributes_read_the_same_cells(tmp_path):
    path = built(tmp_path, lambda g, x: g.Resize(x, size=(12, 12), mode="nearest", rounding="round_prefer_floor"))
    wanted = {"mode": b"nearest", "coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"floor"}
    assert attributes(path, "Resize") == [wanted]


def test_gelu_is_quantized_as_a_whole_below_its_opset(tmp_path):
    nodes = onnx.load(built(tmp_path, FORMS["gelu"])).graph.node
    (erf,) = [node for node in nodes if node.op_type == "Erf"]
    assert [node.op_type for node in nodes if {*erf.input, *erf.output} & {*node.input, *node.output}] == [
        "Div",
        "Erf",
        "Add",
    ]


def test_a_gather_is_given_no_negative_index(tmp_path):
    path = built(tmp_path, FORMS["negative indices"])
    (indices,) = [node.input[1] for node in onnx.load(path).graph.node if node.op_type == "Gather"]
    assert LOADER.load(path).trace({"x": np.zeros(IMAGE)})[indices].min() == 0


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x: g.AveragePool(x, kernel_shape=(3, 3), pads=(1, 1, 1, 1)),
        lambda g, x: g.AveragePool(x, kernel_shape=(3, 3), strides=(2, 2), pads=(0, 0, 1, 1)),
        lambda g, x: g.Resize(x, size=(9, 9), mode="linear", coordinates="align_corners"),
        lambda g, x: g.CumSum(x, axis=3),
    ],
)
def test_a_right_form_is_left_alone(body):
    (node,) = graph_of(body, x=IMAGE)
    assert htp.action_for(node) is None
