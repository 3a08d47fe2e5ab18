import numpy as np
import pytest

from tests.support.graphs import assert_close, ops, run_graph, weights
from tests.support.sources import caffe_files, case, read, refusal

INPUT = 'input: "x" input_shape { dim: [1, 2] }\n'
IN_PLACE = """
    layer { name: "shift" type: "Power" bottom: "x" top: "x" power_param { shift: 1 } }
    layer { name: "double" type: "Power" bottom: "x" top: "y" power_param { scale: 2 } }
    layer { name: "relu" type: "ReLU" bottom: "y" top: "y" }
"""
FC = 'layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 3 } }'


def test_blob_means_its_last_content_and_a_layer_its_result(tmp_path):
    sources = caffe_files(tmp_path, INPUT + IN_PLACE)
    assert [value.label for value in read(sources).fetches] == ["y"]
    got = run_graph(read(sources, outputs=["y", "double", "x@shift"]), {"x": np.float32([[-3, 1]])})
    assert {name: array.tolist() for name, array in got.items()} == {
        "y": [[0, 4]],
        "double": [[-4, 4]],
        "x@shift": [[-2, 2]],
    }


def test_phases_levels_and_stages_choose_the_layers(tmp_path):
    text = """
        state { stage: "deploy" level: 1 }
        layer { name: "feed" type: "Data" top: "x" top: "label" include { phase: TEST } data_param { source: "db" } }
        layer { name: "a" type: "TanH" bottom: "x" top: "y" include { stage: "deploy" min_level: 1 } }
        layer { name: "b" type: "ReLU" bottom: "y" top: "y" include { not_stage: "deploy" } include { phase: TRAIN } }
        layer { name: "c" type: "AbsVal" bottom: "y" top: "y" exclude { max_level: 0 } }"""
    sources = caffe_files(tmp_path, text)
    assert ops(read(sources, inputs={"x": [1, 2]})) == ["Tanh", "Abs"]
    assert "Input 'x': the model gives no shape" in refusal(sources)


@pytest.mark.parametrize(
    "retyped",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: b"# caf\xe9 {\n" + text.replace(b"\n", b' # "}\n'),
        lambda text: text.replace(b" {", b": <").replace(b"}", b">,").replace(b'"', b"'"),
    ],
)
def test_prototxt_reads_however_it_was_typed(tmp_path, retyped):
    prototxt, caffemodel = case("caffe_priorbox")[0]
    (tmp_path / "typed").write_bytes(retyped(prototxt.read_bytes()))
    read([prototxt, caffemodel], tmp_path), read([tmp_path / "typed", caffemodel])
    assert (tmp_path / "model0.graph").read_bytes() == (tmp_path / "model1.graph").read_bytes()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('layer { name: "a"\n type "ReLU" }', "line 3"),
        ('layer { name: "a"', "ends before a }"),
        ("layer: 3", "wrong kind"),
        ("", "holds no layer"),
        ('layers { layer { name: "a" } }', "upgrade_net_proto_text"),
        ("layer {" + "a {" * 100, "nesting goes past the limit"),
        (FC.replace("3", "3 sparsity: 1"), "InnerProduct 'fc': the attribute 'sparsity'"),
        (FC.replace("top", "quantization_param { bits: 4 } top"), "the attribute 'quantization_param'"),
    ],
)
def test_faulty_prototxt(tmp_path, text, reason):
    assert reason in refusal(caffe_files(tmp_path, INPUT + text))


def test_every_misfit_and_unknown_layer_is_named_at_once(tmp_path):
    unknown = 'layer { name: "odd" type: "Frob" bottom: "fc" top: "odd" frob_param { how: HARD } }'
    text = INPUT + FC + unknown + FC.replace('"fc"', '"second"')
    message = refusal(caffe_files(tmp_path, text, fc=[weights(2, 3), weights(3)]))
    assert "'fc': the caffemodel's weights are [2, 3] and [3], which do not fit: the prototxt implies [3, 2]" in message
    assert "Frob 'odd'" in message
    assert "'second': the caffemodel has no weights" in message


def dense_layer(name, parameters):
    return FC.replace('"fc"', f'"{name}"').replace("inner_product_param", f"{parameters} inner_product_param")


@pytest.mark.parametrize(
    ("order", "winner"), [(["left", "right"], "right"), (["right", "left"], "left"), (["left"], "left")]
)
@pytest.mark.parametrize("parameters", ['param { name: "w" } param { name: "b" }', 'param: "w" param: "b"'])
def test_shared_parameters_take_their_last_copy_in_the_caffemodel(tmp_path, parameters, order, winner):
    blobs = {name: [weights(3, 2, seed=seed), weights(3, seed=seed)] for seed, name in enumerate(order)}
    text = INPUT + dense_layer("left", parameters) + dense_layer("right", parameters)
    x, (weight, bias) = weights(1, 2), blobs[winner]
    got = run_graph(read(caffe_files(tmp_path, text, **blobs)), {"x": x})
    assert_close(got, dict.fromkeys(["left", "right"], x @ weight.T + bias))


def test_a_parameter_without_a_name_is_not_shared(tmp_path):
    parameters = 'param { name: "w" } param { lr_mult: 2 }'
    text = INPUT + dense_layer("left", parameters) + dense_layer("right", parameters)
    left, right = ([weights(3, 2, seed=seed), weights(3, seed=seed)] for seed in (0, 1))
    x = weights(1, 2)
    got = run_graph(read(caffe_files(tmp_path, text, left=left, right=right)), {"x": x})
    assert_close(got, {"left": x @ right[0].T + left[1], "right": x @ right[0].T + right[1]})
    assert "InnerProduct 'right'" in refusal(caffe_files(tmp_path, text, left=left))
    assert "shared parameter 'w'" in refusal(caffe_files(tmp_path, text, left=left, right=[weights(3, 3), right[1]]))


def plus_dummy(fields, first="x"):
    return f"""
        layer {{ name: "dummy" type: "DummyData" top: "a" top: "b" dummy_data_param {{ {fields} }} }}
        layer {{ name: "y" type: "Concat" bottom: "{first}" bottom: "a" bottom: "b" top: "y" }}"""


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ("shape { dim: [1, 1, 1, 1] }", [0, 0]),
        ("shape { dim: [1, 1, 1, 1] } shape { dim: [1, 2, 1, 1] } data_filler { value: 3 }", [3, 3, 3]),
        ("num: 1 channels: [2, 1] height: 1 width: 1 data_filler { value: 1 } data_filler { value: -2 }", [1, 1, -2]),
    ],
)
def test_dummy_data_is_what_its_filler_gives(tmp_path, fields, wanted):
    graph = read(caffe_files(tmp_path, INPUT.replace("1, 2", "1, 1, 1, 1") + plus_dummy(fields)))
    assert run_graph(graph, {"x": np.float32([[[[7]]]])})["y"].ravel().tolist() == [7, *wanted]


def test_dummy_data_draws_random_numbers_or_is_refused(tmp_path):
    fillers = 'data_filler { type: "gaussian" mean: 5 std: 2 } data_filler { type: "uniform" min: -4 max: -3 }'
    graph = read(caffe_files(tmp_path, INPUT + plus_dummy(f"shape {{ dim: [1, 2000] }} {fillers}")))
    normal, uniform = run_graph(graph, {"x": weights(1, 2)})["y"][0, 2:].reshape(2, -1)
    assert [normal.mean(), normal.std(), uniform.min(), uniform.max()] == pytest.approx([5, 2, -4, -3], abs=0.4)
    for filler, reason in [('type: "xavier"', "'xavier'"), ('type: "gaussian" sparse: 1', "sparse")]:
        message = refusal(
            caffe_files(tmp_path, INPUT + plus_dummy(f"shape {{ dim: [1, 2] }} data_filler {{ {filler} }}"))
        )
        assert "DummyData 'dummy'" in message
        assert reason in message


def test_dummy_data_is_an_input_where_it_is_named_or_the_net_has_no_other(tmp_path):
    def inputs(text, **options):
        return {value.label: value.dims for value in read(caffe_files(tmp_path, text), **options).feeds}

    crop = """
        layer { name: "size" type: "DummyData" top: "size" dummy_data_param { shape { dim: [1, 3] } } }
        layer { name: "crop" type: "Crop" bottom: "y" bottom: "size" top: "z" crop_param { axis: 1 } }"""
    shape = "shape { dim: [1, 2] }"
    assert inputs(INPUT + plus_dummy(shape), inputs={"a": [1, 2]}) == {"a": (1, 2), "x": (1, 2)}
    assert inputs(plus_dummy(shape, first="a") + crop) == {"a": (1, 2), "b": (1, 2)}


def absent_layer(folder, kind, parameters):
    text = f'layer {{ name: "y" type: "{kind}" bottom: "x" top: "y" {parameters} }}'
    return caffe_files(folder, 'input: "x" input_shape { dim: [1, 1, 1, 1] }' + text)


def upsampling(size, filler):
    return f"convolution_param {{ num_output: 1 kernel_size: {size} stride: 2 {filler} }}"


@pytest.mark.parametrize(
    ("kind", "parameters", "wanted"),
    [
        ("Scale", "scale_param { filler { value: 0.5 } bias_term: true bias_filler { value: 3 } }", -5),
        ("Scale", "scale_param { bias_term: true }", -16),
        ("Bias", "bias_param { filler { value: 2 } }", -14),
        ("PReLU", "", -4),
        ("InnerProduct", "inner_product_param { num_output: 1 weight_filler { value: 2 } }", -32),
        ("Deconvolution", upsampling(4, 'weight_filler { type: "bilinear" }'), -np.outer([1, 3, 3, 1], [1, 3, 3, 1])),
    ],
)
def test_a_layer_that_the_caffemodel_lacks_is_filled(tmp_path, kind, parameters, wanted):
    got = run_graph(read(absent_layer(tmp_path, kind, parameters)), {"x": np.float32([[[[-16]]]])})
    np.testing.assert_array_equal(got["y"].squeeze(), wanted)


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        (upsampling(4, 'weight_filler { type: "xavier" }'), "its 'xavier' filler is random"),
        (upsampling(3, 'weight_filler { type: "bilinear" }'), "versions of Caffe differ"),
    ],
)
def test_a_filler_with_no_one_result_is_refused(tmp_path, parameters, reason):
    assert reason in refusal(absent_layer(tmp_path, "Deconvolution", parameters))


def test_a_shared_parameter_comes_before_a_filler_and_its_owners_filler_before_others(tmp_path):
    def filled(name, value, parameters):
        return dense_layer(name, parameters).replace("3 }", f"3 weight_filler {{ value: {value} }} }}")

    text = INPUT + dense_layer("stored", 'param: "" param: "b"')
    text += filled("owner", 2, 'param: "w" param: "b"') + filled("sharer", 5, 'param: "w"')
    graph = read(caffe_files(tmp_path, text, stored=[weights(3, 2), np.float32([1, 2, 3])]))
    got = run_graph(graph, {"x": np.float32([[1, 1]])})
    assert (got["owner"].tolist(), got["sharer"].tolist()) == ([[5, 6, 7]], [[4, 4, 4]])


def test_layers_of_one_name_keep_their_own_fillers(tmp_path):
    scale = 'layer {{ type: "Scale" bottom: "{}" top: "y" scale_param {{ filler {{ value: {} }} }} }}'
    graph = read(caffe_files(tmp_path, INPUT + scale.format("x", 2) + scale.format("y", 3)))
    assert run_graph(graph, {"x": np.float32([[1, 2]])})["y"].tolist() == [[6, 12]]
