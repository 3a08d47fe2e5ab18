"""`inspect` answers for any source model, with no wrong figure, and its `env.Model` line builds."""

import io
import json
import shutil
import zipfile

import numpy as np
import onnx
import pytest

from modelbuild.formats.tflite.model import Signature
from modelbuild.graph.copying import copied
from tests.support import graphdefs, tflite_files
from tests.support.checking import cnn, command, convert, source
from tests.support.graphdefs import const, node, placeholder, written
from tests.support.graphs import graph_of, weights
from tests.support.project import Project
from tests.support.sources import caffe_files, case

RELEASED_KEYS = {
    *("description", "inputs", "outputs", "memories", "bytes", "macs", "peak_memory", "weight_bytes", "estimate"),
    *("operators", "falls_back", "operations"),
}


def inspected(*words):
    """The JSON, and the text."""
    document, text = command("inspect", *words, "--json"), command("inspect", *words, "--layers")
    assert (document.status, text.status) == (0, 0), document.err
    assert document.json.keys() >= RELEASED_KEYS
    assert "\ufdd0" not in text.out + json.dumps(document.json, ensure_ascii=False)
    return document.json, text.out


def onnx_chain(folder):
    text = "(float[1,4] x) => (float[1,2] y) { a = MatMul(x, u) b = Ours(a) y = MatMul(b, v) }"
    return [source(folder / "m.onnx", text, u=weights(4, 3), v=weights(3, 2))]


def kaldi_chain(folder):
    model = onnx.load(onnx_chain(folder)[0])
    model.opset_import[0].domain = "ai.kaldi.dnn"
    for product in model.graph.node[::2]:
        product.op_type = "Gemm"
    for tensor in model.graph.initializer:
        tensor.dims.reverse()
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim.insert(0, onnx.TensorShapeProto.Dimension(dim_value=1))
    onnx.save(model, folder / "m.onnx")
    return [folder / "m.onnx"]


def tensorflow_chain(folder):
    nodes = node("a", "MatMul", "x", "u"), node("b", "Ours", "a"), node("y", "MatMul", "b", "v")
    return [written(folder, placeholder("x", [1, 4]), const("u", weights(4, 3)), const("v", weights(3, 2)), *nodes)]


def caffe_chain(folder):
    dense = 'layer {{ name: "{0}" type: "InnerProduct" bottom: "{1}" top: "{0}" inner_product_param {{ {2} }} }}'
    text = [
        'input: "x" input_shape { dim: 1 dim: 4 }',
        dense.format("a", "x", "num_output: 3 bias_term: false"),
        'layer { name: "b" type: "Ours" bottom: "a" top: "b" }',
        dense.format("y", "b", "num_output: 2 bias_term: false"),
    ]
    return caffe_files(folder, "\n".join(text), a=[weights(3, 4)], y=[weights(2, 3)])


def tflite_chain(folder):
    net, fed = tflite_files.Net(), tflite_files.fed
    first = net.op("FULLY_CONNECTED", fed(1, 4), weights(3, 4), gives=[fed(1, 3)])
    ours = net.op("Ours", first, gives=[fed(1, 3)], custom=b"")
    return [tflite_files.saved(folder, net.giving(net.op("FULLY_CONNECTED", ours, weights(2, 3), gives=[fed(1, 2)])))]


@pytest.mark.parametrize(
    ("chain", "counted"),
    [(onnx_chain, 12), (kaldi_chain, 12), (tensorflow_chain, 12), (caffe_chain, 12), (tflite_chain, 18)],
)
def test_an_unknown_operator_leaves_the_rest_to_be_seen(tmp_path, chain, counted):
    files = chain(tmp_path)
    found, text = inspected(*files)
    assert (found["parameters"], found["macs"], found["counted_macs"]) == (18, None, counted)
    assert (found["operators"]["Ours"], sum(found["operators"].values())) == (1, 3)
    assert (found["inputs"][0]["shape"][-1], len(found["outputs"])) == (4, 1)
    assert [obstacle["operator"] for obstacle in found["obstacles"]] == ["Ours"]
    assert not any(target["supported"] for target in found["targets"])
    assert f"at least {counted} multiply-adds" in text
    (cut,) = json.loads(found["model_call"].rpartition("outputs=")[2][:-1])
    assert inspected(*files, "--outputs", cut)[0]["macs"] == 12


def test_a_refused_attribute_is_named_and_counting_goes_on_from_the_inferred_shape(tmp_path):
    text = "(float[N,4] x) => (float[N,2] y) { a = Relu<odd=1>(x) y = MatMul(a, w) }"
    found, shown = inspected(source(tmp_path / "m.onnx", text, w=weights(4, 2)))
    assert (found["macs"], found["counted_macs"], "'odd'" in shown) == (None, 8, True)
    assert found["model_call"].endswith('inputs={"a": [1, 4]}, outputs=["y"])')


def test_a_loop_of_unknown_length_and_an_old_opset_are_obstacles(tmp_path):
    body = "body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) { d = Identity(c) w = Neg(v) }"
    text = f'(float[2] x) => (float[2] y) {{ s = ReduceSum(x) n = Cast<to=7>(s) y = Loop<{body}>(n, "", x) }}'
    assert [one["operator"] for one in inspected(source(tmp_path / "m.onnx", text))[0]["obstacles"]] == ["Loop"]
    found, shown = inspected(source(tmp_path / "m.onnx", "(float[2] x) => (float[2] y) { y = Relu(x) }", opset=6))
    assert (found["operators"], found["macs"], found["model_call"], "opset 6" in shown) == (
        {"Relu": 1},
        None,
        None,
        True,
    )


def test_open_sizes_keep_their_names_and_the_costs_say_what_they_assume(tmp_path):
    text = "(float[batch,4,height,8] x) => (float[batch,4,height,8] y) { y = Conv(x, w) }"
    model = source(tmp_path / "m.onnx", text, w=weights(4, 4, 1, 1))
    found, shown = inspected(model)
    assert (found["inputs"][0]["shape"], found["inputs"][0]["size_names"][2]) == ([-1, 4, -1, 8], "height")
    assert (found["assumed"], found["macs"]) == ({"inputs": {"x": [1, 4, 224, 8]}}, 16 * 224 * 8)
    assert ("float32[batch, 4, height, 8]" in shown, "assumes --inputs x=1,4,224,8" in shown) == (True, True)
    found, _ = inspected(model, "--inputs", "x=1,4,2,8")
    assert (found["assumed"], found["macs"], found["outputs"][0]["shape"]) == ({}, 256, [1, 4, 2, 8])


def test_sizes_that_no_guess_fits_are_not_blamed_on_a_node(tmp_path):
    model = source(tmp_path / "m.onnx", "(float[1,K] x) => (float[1,2] y) { y = MatMul(x, w) }", w=weights(77, 2))
    found, shown = inspected(model)
    assert (found["assumed"], found["macs"], found["parameters"], found["operators"]) == ({}, None, 154, {"MatMul": 1})
    assert ("--inputs 'x=1,<K>'" in shown, "cannot be counted" in shown) == (True, True)


def test_a_flag_that_steers_control_flow_is_assumed_off(tmp_path):
    nodes = node("s", "Switch", "x", "training"), node("y", "Relu", "s")
    found, shown = inspected(written(tmp_path, placeholder("x", [1, 4]), placeholder("training", [], "bool"), *nodes))
    assert (found["assumed"], found["obstacles"]) == ({"constants": {"training": False}}, [])
    assert "--constants training=false" in shown


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,4] x) => (float[1,1] y) { y = Multinomial<sample_size=2>(x) }",
        "(int64[1,2] x) => (int64[1,2] y) { p = Mul(x, x) y = Mod(p, two) }",
    ],
)
def test_the_targets_that_take_a_model_are_those_that_build_it(tmp_path, text):
    model = source(tmp_path / "m.onnx", text, two=[2])
    targets = [target for target in inspected(model)[0]["targets"] if not target["needs_calibration"]]
    assert {target["supported"] for target in targets} == {True, False}
    for target in targets:
        flags = [f"--{name}={value}" for name, value in target["options"].items()]
        done = command("convert", model, "--to", target["target"], "-o", tmp_path / "out", "--no-check", *flags)
        assert (done.status == 0) == target["supported"], target
        assert all(obstacle["reason"] in done.err for obstacle in target["obstacles"])


def test_the_line_builds_when_pasted_whatever_the_names(tmp_path):
    project, name = Project(tmp_path), "a\"'$b\\\n\x1b数"
    model = onnx.load(source(project / "m.onnx", "(float[1,T] x) => (float[1,T] y) { t = Relu(x) y = Ours(t) }"))
    first, second = model.graph.node
    model.graph.input[0].name, first.input[0], first.output[0], second.input[0] = name, name, name * 2, name * 2
    onnx.save(model, project / '#$m "1".onnx')
    line = project.modelbuild("inspect", '#$m "1".onnx', PYTHONIOENCODING="ascii").log.splitlines()[-1]
    project.declare(f"{line.strip()}\nenv.Onnx('out', model)")
    project.build()
    manifest = json.loads((project / "out.onnx.json").read_text())
    assert [port["name"] for port in (*manifest["inputs"], *manifest["outputs"])] == [name, name * 2]


def test_the_first_of_several_signatures_is_shown_and_goes_into_the_line(tmp_path):
    nets = [tflite_files.Net(), tflite_files.Net()]
    nets = [net.giving(net.op("RELU", tflite_files.fed(1, 2), gives=[tflite_files.fed(1, 2)])) for net in nets]
    signatures = [Signature(key, index, {"x": 0}, {"y": 1}) for index, key in enumerate("ab")]
    model = tflite_files.saved(tmp_path, *nets, signatures=signatures)
    found, shown = inspected(model)
    assert (found["model_call"].endswith('signature="a")'), "'a', 'b'" in shown) == (True, True)
    assert command("inspect", model, "--signature", "c").status == 1


def test_a_keras_file_that_holds_code_is_outlined_without_being_loaded(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(stored := io.BytesIO(), "w") as file:
        file["layers/dense/vars/0"], file["optimizer/vars/0"] = weights(4, 3), weights(4, 3)
    layers = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, 4], "dtype": "float32"}},
        {"class_name": "Dense", "config": {"name": "dense"}},
        {"class_name": "Lambda", "config": {"name": "ours"}},
    ]
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("metadata.json", '{"keras_version": "3.0.0"}')
        archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {"layers": layers}}))
        archive.writestr("model.weights.h5", stored.getvalue())
    found, shown = inspected(tmp_path / "m.keras")
    assert (found["operators"], found["parameters"], found["macs"]) == ({"Dense": 1, "Lambda": 1}, 12, None)
    assert (found["inputs"][0]["shape"], found["outputs"][0]["name"], "Python code" in shown) == ([-1, 4], "ours", True)
    assert (found["model_call"], "export the model as a SavedModel" in shown) == (None, True)


def test_a_saved_model_without_its_checkpoint_is_outlined(tmp_path):
    shutil.copy(graphdefs.CASES / "saved_model/saved_model/saved_model.pb", tmp_path)
    found, shown = inspected(tmp_path)
    inputs, outputs = graphdefs.case_arrays(graphdefs.CASES / "saved_model")
    assert {port["name"] for port in (*found["inputs"], *found["outputs"])} == {*inputs, *outputs}
    assert (found["parameters"] > 0, found["macs"], "weights are missing" in shown) == (True, None, True)


def test_scales_shapes_and_scalars_are_no_parameters(tmp_path):
    text = """(float[1,4] x) => (float[2] y) {
        w = DequantizeLinear(q, scales) b = DequantizeLinear<axis=0>(bias, scales)
        p = Gemm(x, w, b) h = Mul(p, half) y = Reshape(h, shape)
    }"""
    stored = {"q": np.ones((4, 2), np.int8), "bias": np.int32([1, 2]), "scales": [1.0, 2.0], "half": 0.5, "shape": [2]}
    assert inspected(source(tmp_path / "m.onnx", text, **stored))[0]["parameters"] == 10
    assert inspected(case("caffe_add")[0][0])[0]["parameters"] is None  # the prototxt alone


def test_a_manifest_tells_an_artifact_from_a_source_and_other_files_are_errors(tmp_path):
    assert "targets" not in command("inspect", convert(cnn(tmp_path / "m.onnx")), "--json").json
    assert command("inspect", tmp_path / "m.onnx", "--outputs", "absent").status == 1
    for name in ("notes.onnx", "notes.keras"):
        (tmp_path / name).write_bytes(b"PK\x03\x04 no model")
        done = command("inspect", tmp_path / name)
        assert (done.status, name in done.err, done.out) == (1, True, "")


def test_a_copy_of_a_graph_shares_no_node_or_value():
    graph = graph_of(lambda g, x: g.Add(g.Relu(x), weights(4)), x=(1, 4))
    before, twin = repr(graph), copied(graph)
    assert repr(twin) == before
    relu, add = twin
    twin.replace(relu.result, twin.feeds[0])
    twin.prune()
    assert (repr(graph), len(twin), len(add.operands[1].consumers)) == (before, 1, 1)


def test_a_batch_that_cannot_stay_dynamic_keeps_its_name(tmp_path):
    model = source(tmp_path / "m.onnx", "(float[rows,4] x) => (float[1,4] y) { y = Reshape(x, to) }", to=[1, 4])
    assert "float32[rows, 4]  [1, 4]" in inspected(model)[1]


def test_the_size_includes_external_weights(tmp_path):
    model = source(tmp_path / "m.onnx", "(float[1,64] x) => (float[1,32] y) { y = MatMul(x, w) }", w=weights(64, 32))
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="m.onnx.data")
    found, _ = inspected(model)
    assert found["bytes"] == model.stat().st_size + 64 * 32 * 4
